package store_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

// history is what a log's user has been promised. Record n has the id n.
type history struct {
	acked, seen  int
	gone, mayGo  map[int]bool
	goneIfKilled int // the cursor was written past this one
}

func (h *history) work(t *testing.T, disk *storetest.Disk, chance *rand.Rand) {
	s, err := store.Open("var/data", store.Options{FS: disk, Quota: smallQuota})
	if err != nil {
		return
	}
	defer s.Close()
	l := must(s.Log("q"))
	for range 14 {
		if disk.Counts().Struck && chance.IntN(3) == 0 {
			disk.Heal() // it does not undo a crash
		}
		failed := s.Err() != nil
		first := int(l.Stats().End.Seq)
		err := appendIDs(l, first, 3)
		if chance.IntN(4) > 0 {
			if err = cmp.Or(err, l.Sync()); err == nil {
				h.acked = first + 2
			}
		}
		if failed && err == nil {
			t.Fatal("an append went through after a failure")
		}
		records, _ := readAll(l)
		if len(records) == 0 {
			continue
		}
		h.seen = max(h.seen, int(records[len(records)-1].From.Seq))
		i := chance.IntN(len(records))
		switch chance.IntN(5) {
		case 0:
			h.leave(records[i:i+1], l.Drop([]store.Span{records[i].Span}) == nil)
		case 1:
			h.leave(records, cmp.Or(l.Advance(records[len(records)-1].To), l.SyncCursor()) == nil)
		case 2:
			h.leave(records[:i+1], false)
			if l.Advance(records[i].To) == nil {
				h.goneIfKilled = int(records[i].From.Seq)
			}
		}
	}
}

func (h *history) leave(records []store.Record, durably bool) {
	for _, r := range records {
		h.mayGo[int(r.From.Seq)], h.gone[int(r.From.Seq)] = true, durably
	}
}

func (h *history) verify(t *testing.T, disk *storetest.Disk, trial string) {
	s, l := open(t, "var/data", store.Options{FS: disk, Quota: smallQuota})
	records, err := readAll(l)
	stats := l.Stats()
	if err != nil || stats.Damage != nil {
		t.Fatalf("%s: a crash is taken for damage: %v, %v", trial, err, stats.Damage)
	}
	got, last := ids(t, records), int(stats.End.Seq)-1
	if last < max(h.acked, h.seen) || last%3 != 0 || last != lastNote(l) || int(stats.Records) != len(got) {
		t.Fatalf("%s: the log ends at %d with the note %d, and counts %d of %d records; %+v", trial, last, lastNote(l), stats.Records, len(got), h)
	}
	for i, id := range got {
		if int(records[i].From.Seq) != id || h.gone[id] || id <= h.goneIfKilled {
			t.Fatalf("%s: record %d has the id %d; %+v", trial, records[i].From.Seq, id, h)
		}
	}
	for id := 1; id <= last; id++ {
		if !h.mayGo[id] && !slices.Contains(got, id) {
			t.Fatalf("%s: record %d is lost", trial, id)
		}
	}
	h.seen = last
	disk.Inject(storetest.Crash, 0)
	_ = s.Close()
}

func TestLogKeepsItsPromisesThroughAFaultAtEveryStep(t *testing.T) {
	for seed := range uint64(4) {
		storetest.EveryStep(func(fault storetest.Fault, step int, chance *rand.Rand) bool {
			h := history{gone: map[int]bool{}, mayGo: map[int]bool{}}
			disk := storetest.NewDisk()
			disk.Inject(fault, step)
			h.work(t, disk, rand.New(rand.NewPCG(seed, 0)))
			struck := disk.Counts().Struck
			// A second life fails too, perhaps while it recovers from the first.
			for life := range 2 {
				if chance.IntN(3) > 0 {
					disk, h.goneIfKilled = disk.Restart(chance), 0
				} else {
					disk = disk.Restart(nil)
				}
				if life == 1 || chance.IntN(2) == 0 {
					h.verify(t, disk, fmt.Sprintf("seed %d, fault %d, step %d, life %d", seed, fault, step, life))
					disk = disk.Restart(nil)
				}
				disk.Inject(storetest.Crash, chance.IntN(40))
				h.work(t, disk, chance)
			}
			return struck
		})
	}
}

func TestTableHoldsAPrefixOfItsChangesThroughAFaultAtEveryStep(t *testing.T) {
	storetest.EveryStep(func(fault storetest.Fault, step int, chance *rand.Rand) bool {
		disk := storetest.NewDisk()
		disk.Inject(fault, step)
		state := map[string][]byte{}
		possible := []map[string][]byte{{}}
		if s, err := store.Open("data", store.Options{FS: disk}); err == nil {
			table := must(s.Table("t"))
			for i := range 24 {
				next, key := maps.Clone(state), fmt.Sprint(i%3)
				if delete(next, key); i%5 == 4 {
					err = table.Delete(key)
				} else {
					next[key] = bytes.Repeat([]byte{byte(i)}, i%4*20000)
					err = table.Put(key, next[key])
				}
				if err == nil {
					state, possible = next, append(possible, next)
				}
				if i%3 == 0 && table.Sync() == nil {
					possible = possible[len(possible)-1:]
				}
				if value, err := table.Get(key); fault != storetest.Crash && (err != nil || !bytes.Equal(value, state[key])) {
					t.Fatalf("fault %d, step %d: change %d is read back wrong: %v", fault, step, i, err)
				}
				if disk.Counts().Struck && chance.IntN(3) == 0 {
					disk.Heal()
				}
			}
		}
		struck := disk.Counts().Struck
		s, _ := open(t, "data", store.Options{FS: disk.Restart(chance)})
		table, err := s.Table("t")
		check(t, err)
		got := map[string][]byte{}
		check(t, table.Each("", func(key string, value []byte) error { got[key] = value; return nil }))
		if !slices.ContainsFunc(possible, func(m map[string][]byte) bool { return maps.EqualFunc(m, got, bytes.Equal) }) {
			t.Fatalf("fault %d, step %d: the table holds a state that it should not", fault, step)
		}
		check(t, s.Close())
		return struck
	})
}

func TestFullDiskOpensAndDrains(t *testing.T) {
	disk := storetest.NewDisk()
	_, l := open(t, "data", store.Options{FS: disk, Quota: smallQuota})
	fill(t, l, 100)
	disk = disk.Restart(nil)
	disk.Inject(storetest.Full, 0)
	s, l := open(t, "data", store.Options{FS: disk, Quota: smallQuota})
	if appendIDs(l, 101, 1) == nil || s.Trouble() == nil {
		t.Fatal("a full disk took a record, or does not say why not")
	}
	records := must(readAll(l))
	check(t, l.Advance(records[99].To))
	if used, _ := s.Usage(); used > 8<<10 {
		t.Fatalf("%d bytes are still used", used)
	}
}

func TestWritingGoesOnOnceTheDiskIsWell(t *testing.T) {
	for _, fault := range []storetest.Fault{storetest.Full, storetest.FailedSync} {
		for step := range 60 {
			disk := storetest.NewDisk()
			s, l := open(t, "data", store.Options{FS: disk, Quota: smallQuota})
			disk.Inject(fault, step)
			for id := 1; id <= 100; id += 5 {
				for _, call := range []func() error{func() error { return appendIDs(l, id, 5) }, l.Sync} {
					if call() != nil {
						disk.Heal()
						check(t, call())
					}
				}
			}
			_, l = open(t, "data", store.Options{FS: disk.Restart(rand.New(rand.NewPCG(1, uint64(step))))})
			if got := ids(t, must(readAll(l))); len(got) != 100 || !slices.IsSorted(got) || lastNote(l) != 100 || s.Trouble() != nil {
				t.Fatalf("fault %d, step %d: %v, %v", fault, step, got, s.Trouble())
			}
		}
	}
}

// overQuota is a disk whose user has no room for a new name.
type overQuota struct {
	store.FS
	refuses bool
}

func (d *overQuota) Rename(from, to string) error {
	if d.refuses {
		return syscall.EDQUOT
	}
	return d.FS.Rename(from, to)
}

func TestARenameWithoutRoomMayBeTriedAgain(t *testing.T) {
	disk := &overQuota{FS: storetest.NewDisk()}
	_, l := open(t, "data", store.Options{FS: disk})
	disk.refuses = true
	if err := appendIDs(l, 1, 1); !store.NoRoom(err) {
		t.Fatalf("got %v", err)
	}
	disk.refuses = false
	fill(t, l, 5)
}

func TestWhatAStartFindsOutlastsAFailedSyncAtTheStartBefore(t *testing.T) {
	for step, struck := 0, true; struck; step++ {
		disk := storetest.NewDisk()
		s, l := open(t, "data", store.Options{FS: disk})
		check(t, errors.Join(appendIDs(l, 1, 5), must(s.Table("t")).Put("k", payload(1))))
		disk = disk.Restart(nil)
		disk.Inject(storetest.FailedSync, step)
		if s, err := store.Open("data", store.Options{FS: disk}); err == nil {
			_, _ = s.Table("t")
		}
		struck = disk.Counts().Struck

		found := func(disk *storetest.Disk) string {
			s, l := open(t, "data", store.Options{FS: disk})
			return fmt.Sprint(ids(t, must(readAll(l))), lastNote(l), must(s.Table("t")).Keys(""))
		}
		disk = disk.Restart(nil)
		if before, after := found(disk), found(disk.Synced()); before != after {
			t.Errorf("step %d: %s before a loss of power, and %s after", step, before, after)
		}
	}
}
