package store_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

func TestDamageIsReportedAndSalvaged(t *testing.T) {
	const total = 100
	type spoil func(t *testing.T, segments []string) (named string)
	last := func(segments []string) string { return segments[len(segments)-1] }
	cases := map[string]struct {
		spoil   spoil
		maxLost int
	}{
		"flipped payload":     {func(t *testing.T, s []string) string { flip(t, s[1], 22); return s[1] }, 1},
		"flipped length":      {func(t *testing.T, s []string) string { flip(t, s[1], 10); return s[1] }, 1},
		"flipped commit":      {func(t *testing.T, s []string) string { flip(t, s[1], -1); return s[1] }, 0},
		"flipped last record": {func(t *testing.T, s []string) string { flip(t, last(s), -42); return last(s) }, 1},
		"flipped last byte":   {func(t *testing.T, s []string) string { flip(t, last(s), -1); return last(s) }, 0},
		"first segment gone":  {func(t *testing.T, s []string) string { check(t, os.Remove(s[0])); return filepath.Dir(s[0]) }, 20},
		"middle segment gone": {func(t *testing.T, s []string) string { check(t, os.Remove(s[2])); return s[1] }, 20},
		"last segment gone":   {func(t *testing.T, s []string) string { check(t, os.Remove(last(s))); return s[len(s)-2] }, 20},
		"middle segment cut":  {func(t *testing.T, s []string) string { check(t, os.Truncate(s[1], 2000)); return s[1] }, 15},
		"last segment cut":    {func(t *testing.T, s []string) string { check(t, os.Truncate(last(s), 100)); return last(s) }, 20},
		"head gone": {func(t *testing.T, s []string) string {
			head := filepath.Join(filepath.Dir(s[0]), "head")
			check(t, os.Remove(head))
			return head
		}, 0},
		"notes gone": {func(t *testing.T, s []string) string {
			notes := filepath.Join(filepath.Dir(s[0]), "notes")
			check(t, os.Remove(notes))
			return notes
		}, 0},
		"flipped notes": {func(t *testing.T, s []string) string {
			notes := filepath.Join(filepath.Dir(s[0]), "notes")
			flip(t, notes, 52)
			return notes
		}, 0},
	}
	for name, c := range cases {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", killed ", killed), func(t *testing.T) {
				dir, o := t.TempDir(), store.Options{Quota: smallQuota}
				s, l := open(t, dir, o)
				fill(t, l, total)
				if killed {
					copied := t.TempDir()
					check(t, os.CopyFS(copied, os.DirFS(dir)))
					dir = copied
				}
				check(t, s.Close())
				named := c.spoil(t, files(dir, "*/*.seg"))

				s, l = open(t, dir, o)
				before, err := readAll(l)
				if damage, ok := errors.AsType[*store.Damage](err); !ok || damage.File != named || l.Stats().Damage == nil {
					t.Fatalf("got %v, want damage in %s", err, named)
				}
				for i, id := range ids(t, before) {
					if id != i+1 {
						t.Fatalf("record %d was skipped in silence", i+1)
					}
				}
				losses, lost := must(l.Salvage()), 0
				for _, loss := range losses {
					if lost += int(loss.Records); loss.Copy != "" && len(must(os.ReadFile(loss.Copy))) == 0 {
						t.Errorf("%s is empty", loss.Copy)
					}
				}
				if len(losses) == 0 || lost > c.maxLost {
					t.Fatalf("lost %d records: %+v", lost, losses)
				}
				check(t, errors.Join(appendIDs(l, total+1, 1), s.Close()))

				s, l = open(t, dir, o)
				after := must(readAll(l))
				got := ids(t, after)
				if stats := l.Stats(); len(got) != total+1-lost || !slices.IsSorted(got) || stats.Damage != nil || int(stats.Records) != len(got) {
					t.Fatalf("%d lost, and left are %v; %+v", lost, got, stats)
				}
				if seq := after[len(after)-1].From.Seq; seq <= total {
					t.Fatalf("the number %d was given again", seq)
				}
				if again := must(l.Salvage()); len(again) > 0 {
					t.Fatalf("a second salvage lost %+v", again)
				}
				check(t, errors.Join(l.Advance(after[len(after)-1].To), s.Close()))
				if left := files(dir, "*/*.seg"); len(left) > 0 {
					t.Fatalf("a drained log keeps %v", left)
				}
			})
		}
	}
}

// After a loss of power the head may be old, and only later batches show that a place had been synced.
func TestLaterBatchTellsDamageFromATornTail(t *testing.T) {
	for _, c := range []struct {
		offset  int
		damaged bool
	}{{-42, false}, {1000, true}} {
		dir, copied := t.TempDir(), t.TempDir()
		_, l := open(t, dir, store.Options{})
		check(t, appendIDs(l, 1, 1))
		oldHead := must(os.ReadFile(files(dir, "*/head")[0]))
		fill(t, l, 20)
		check(t, os.CopyFS(copied, os.DirFS(dir)))
		check(t, os.WriteFile(files(copied, "*/head")[0], oldHead, 0o600))
		flip(t, files(copied, "*/*.seg")[0], c.offset)
		_, l = open(t, copied, store.Options{})
		if stats := l.Stats(); (stats.Damage != nil) != c.damaged || !c.damaged && stats.Records != 16 {
			t.Errorf("offset %d: %+v", c.offset, stats)
		}
	}
}

func TestDamagedTableIsRefusedUntilSalvaged(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir, store.Options{})
	table := must(s.Table("Sessions"))
	check(t, errors.Join(table.Put("a", payload(1)), table.Put("b", payload(2)), table.Put("c", nil), s.Close()))
	flip(t, files(dir, "sessions-*")[0], 60)

	s, _ = open(t, dir, store.Options{})
	if _, err := s.Table("Sessions"); !errors.As(err, new(*store.Damage)) {
		t.Fatalf("got %v", err)
	}
	if losses := must(s.SalvageTables()); len(losses) != 1 || losses[0].Offset != 29 {
		t.Fatalf("lost %+v", losses)
	}
	table = must(s.Table("Sessions"))
	if keys := table.Keys(""); !slices.Equal(keys, []string{"b", "c"}) || must(table.Get("c")) == nil || must(table.Get("a")) != nil {
		t.Fatalf("left are %v", keys)
	}
}

// FuzzFiles overwrites part of one file. Whatever is then read must be what was written, and salvage must mend the rest.
func FuzzFiles(f *testing.F) {
	for i := range uint16(150) {
		f.Add(uint8(i), i*131, payload(int(i))[:min(40, len(payload(int(i))))], i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, which uint8, offset uint16, junk []byte, killed bool) {
		disk := storetest.NewDisk()
		s, l := open(t, "data", store.Options{FS: disk, Quota: smallQuota})
		fill(t, l, 40)
		records := must(readAll(l))
		check(t, errors.Join(l.Advance(records[2].To), l.Drop([]store.Span{records[20].Span, records[37].Span})))
		if !killed {
			check(t, s.Close())
		}
		disk = disk.Restart(nil)
		dir := filepath.Join("data", "queues", slices.Collect(maps.Keys(must(disk.List(filepath.Join("data", "queues")))))[0])
		sizes := must(disk.List(dir))
		name := slices.Sorted(maps.Keys(sizes))[int(which)%len(sizes)]
		at := int64(offset) % sizes[name]
		must(must(disk.Open(filepath.Join(dir, name), false)).WriteAt(junk[:min(int64(len(junk)), sizes[name]-at)], at))

		_, l = open(t, "data", store.Options{FS: disk, Quota: smallQuota})
		records, err := readAll(l)
		if got := ids(t, records); err == nil && len(got) < 35 {
			t.Fatalf("no error, and only %v", got)
		}
		must(l.Salvage())
		check(t, errors.Join(appendIDs(l, 41, 1), l.Sync()))
		if got := ids(t, must(readAll(l))); !slices.IsSorted(got) || got[len(got)-1] != 41 || int(l.Stats().Records) != len(got) {
			t.Fatalf("after salvage: %v, %+v", got, l.Stats())
		}
	})
}

// FuzzTable overwrites part of a table's file. The table must then be refused, or be as it was after one of its changes.
// Salvage must make it usable, with no value that was never put.
func FuzzTable(f *testing.F) {
	f.Add("k", "value", uint16(0), []byte{}, false)
	for i := range uint16(30) {
		f.Add("a", "", i*9, payload(int(i))[:4], i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, key, value string, offset uint16, junk []byte, killed bool) {
		content := func(table *store.Table) map[string]string {
			all := map[string]string{}
			check(t, table.Each("", func(k string, v []byte) error { all[k] = string(v); return nil }))
			return all
		}
		disk := storetest.NewDisk()
		s, _ := open(t, "data", store.Options{FS: disk})
		table, states := must(s.Table("t")), []map[string]string{{}}
		changed := func(err error) {
			check(t, errors.Join(err, table.Sync()))
			states = append(states, content(table))
		}
		changed(table.Put("a", []byte("1")))
		changed(table.Put("b", []byte("2")))
		changed(table.Delete("a"))
		changed(table.Put(key, []byte(value)))
		if got, present := content(table)[key]; !present || got != value {
			t.Fatalf("%q came back as %q", value, got)
		}
		if !killed {
			check(t, s.Close())
		}
		disk = disk.Restart(nil)
		dir := filepath.Join("data", "tables")
		for name, size := range must(disk.List(dir)) {
			at := int64(offset) % size
			must(must(disk.Open(filepath.Join(dir, name), false)).WriteAt(junk[:min(int64(len(junk)), size-at)], at))
		}

		s, _ = open(t, "data", store.Options{FS: disk})
		if len(junk) == 0 {
			states = states[len(states)-1:]
		}
		if table, err := s.Table("t"); len(junk) == 0 || !errors.As(err, new(*store.Damage)) {
			check(t, err)
			if got := content(table); !slices.ContainsFunc(states, func(state map[string]string) bool { return maps.Equal(state, got) }) {
				t.Fatalf("no error, and the table holds %q", got)
			}
		}
		must(s.SalvageTables())
		table = must(s.Table("t"))
		for k, v := range content(table) {
			if !slices.Contains([][2]string{{"a", "1"}, {"b", "2"}, {key, value}}, [2]string{k, v}) {
				t.Fatalf("after salvage, %q is %q", k, v)
			}
		}
		check(t, errors.Join(table.Put("c", nil), table.Sync()))
	})
}
