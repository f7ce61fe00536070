package store_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

func TestDirectoryIsPrivateAndLocked(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	check(t, os.Mkdir(dir, 0o755))
	s, l := open(t, dir, store.Options{})
	fill(t, l, 5)
	check(t, must(s.Table("t")).Put("k", nil))
	if _, err := store.Open(dir, store.Options{}); !errors.Is(err, store.ErrLocked) {
		t.Fatalf("got %v", err)
	}
	check(t, s.Close())
	check(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if mode := must(d.Info()).Mode(); mode&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has the mode %v", path, mode)
		}
		return err
	}))
	if err := appendIDs(l, 6, 1); !errors.Is(err, store.ErrClosed) {
		t.Fatalf("got %v", err)
	}
	open(t, dir, store.Options{})
}

func TestFormatVersion(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{
		"crossmq data format 2\n":         "format 2, from a newer release",
		"hello":                           "does not hold a line",
		"\ufeffcrossmq data format 1\r\n": "",
	} {
		check(t, os.WriteFile(filepath.Join(dir, "FORMAT"), []byte(text), 0o600))
		s, err := store.Open(dir, store.Options{})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
		if err == nil {
			check(t, s.Close())
		}
	}
}

func TestAnyNameIsSafe(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir, store.Options{})
	names := []string{"orders", "ORDERS", "../../x", "CON", "a\x00\n\xff", ".", strings.Repeat("é", 127) + "x"}
	for i, name := range names {
		check(t, appendIDs(must(s.Log(name)), i, 1))
	}
	for _, name := range []string{"", strings.Repeat("x", 256)} {
		if _, err := s.Log(name); err == nil {
			t.Errorf("a name of %d bytes was taken", len(name))
		}
	}
	check(t, s.Close())
	s, _ = open(t, dir, store.Options{})
	if n := len(s.Logs()); n != len(names) || len(files(dir, "*")) != n {
		t.Fatalf("%d logs in %v", n, files(dir, "*"))
	}
	for _, l := range s.Logs() {
		if id := ids(t, must(readAll(l)))[0]; names[id] != l.Name() {
			t.Errorf("%q holds the record of %q", l.Name(), names[id])
		}
	}
}

func TestConcurrentAppendersShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := storetest.NewDisk()
		var syncs atomic.Int32
		disk.BeforeSync = func(path string) {
			if strings.HasSuffix(path, ".seg") {
				syncs.Add(1)
				time.Sleep(time.Millisecond)
			}
		}
		_, l := open(t, "data", store.Options{FS: disk})
		var appenders sync.WaitGroup
		for i := range 50 {
			appenders.Go(func() {
				if err := errors.Join(appendIDs(l, i, 1), l.Sync()); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if early := must(readAll(l)); len(early) > 0 {
			t.Errorf("%d records were read before their sync", len(early))
		}
		appenders.Wait()
		if n := len(must(readAll(l))); n != 50 || syncs.Load() > 2 {
			t.Errorf("%d records took %d syncs", n, syncs.Load())
		}
	})
}

func TestQuotaHoldsBackManyAppendersWithoutWedging(t *testing.T) {
	const appenders, each = 4, 300
	s, l := open(t, t.TempDir(), store.Options{Quota: 8 << 10})
	var all sync.WaitGroup
	defer all.Wait()
	for a := range appenders {
		all.Go(func() {
			for i := 0; i < each; {
				switch err := appendIDs(l, a*each+i, 3); {
				case err == nil:
					i += 3
				case errors.Is(err, store.ErrFull):
					time.Sleep(100 * time.Microsecond)
				default:
					t.Error(err)
					return
				}
			}
		})
	}
	var next store.Position
	var counts [appenders]int
	for got := 0; got < appenders*each; {
		check(t, l.Wait(context.Background(), next))
		records, to, err := l.Read(nil, next, 7)
		check(t, errors.Join(err, l.Advance(to)))
		for _, id := range ids(t, records) {
			if id%each != counts[id/each] {
				t.Fatalf("record %d is out of order", id)
			}
			counts[id/each]++
		}
		if used, quota := s.Usage(); used > quota+2<<10 {
			t.Fatalf("%d bytes are used", used)
		}
		got, next = got+len(records), to
	}
}

func TestIdleLogKeepsOnlyItsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := storetest.NewDisk()
		s, l := open(t, "data", store.Options{FS: disk})
		if names := must(disk.List("data")); len(names) != 1 {
			t.Fatalf("an unused log has files: %v", names)
		}
		fill(t, l, 10)
		incarnation := l.Incarnation()
		check(t, l.Advance(must(readAll(l))[9].To))
		time.Sleep(2 * time.Second)
		if used, _ := s.Usage(); used != 0 || lastNote(l) != 10 || disk.Counts().OpenFiles != 0 {
			t.Fatalf("%d bytes are used; %+v", used, disk.Counts())
		}
		_, l = open(t, "data", store.Options{FS: disk.Restart(nil)})
		if l.Stats().End.Seq != 11 || lastNote(l) != 10 || l.Incarnation() != incarnation {
			t.Fatalf("after a restart: %+v", l.Stats())
		}
	})
}

func TestOpeningReadsAtMostTheLastSegment(t *testing.T) {
	disk := storetest.NewDisk()
	_, l := open(t, "data", store.Options{FS: disk, Quota: smallQuota})
	fill(t, l, 150)
	disk = disk.Restart(nil)
	_, l = open(t, "data", store.Options{FS: disk, Quota: smallQuota})
	if read := disk.Counts().BytesRead; read > 12<<10 || l.Stats().Records != 150 {
		t.Fatalf("read %d bytes to find %+v", read, l.Stats())
	}
}

func TestTableCompactsItselfUnderConcurrentUse(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir, store.Options{})
	table := must(s.Table("t"))
	var all sync.WaitGroup
	for _, key := range []string{"a", "b", "c"} {
		all.Go(func() {
			for i := range 50 {
				err := errors.Join(table.Put(key, make([]byte, 50000+i)), table.Sync())
				if value := must(table.Get(key)); err != nil || len(value) != 50000+i {
					t.Errorf("%d bytes, %v", len(value), err)
				}
			}
		})
	}
	all.Wait()
	if size := must(os.Stat(files(dir, "t-*")[0])).Size(); size > 1<<20 {
		t.Fatalf("the file has %d bytes", size)
	}
}

func TestADrainedLogFreesItsSegmentsOnceTheDiskIsWell(t *testing.T) {
	for _, fault := range []storetest.Fault{storetest.Full, storetest.FailedSync} {
		for step := range 8 {
			synctest.Test(t, func(t *testing.T) {
				disk := storetest.NewDisk()
				s, l := open(t, "data", store.Options{FS: disk, Quota: smallQuota})
				for id := 1; appendIDs(l, id, 5) == nil; id += 5 {
					check(t, l.Sync())
				}
				disk.Inject(fault, step)
				_ = l.Advance(l.Stats().End)
				disk.Heal()
				time.Sleep(2 * time.Second)
				if used, _ := s.Usage(); used != 0 {
					t.Errorf("fault %d, step %d: %d bytes are used, and an append gives %v", fault, step, used, appendIDs(l, 1, 1))
				}
			})
		}
	}
}
