package local

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store/storetest"
	"github.com/crossmq/crossmq/message"
)

// throughEveryFault runs work with a fault at each of its steps, then again after a restart or once the disk
// is well, and then verify.
func throughEveryFault(t *testing.T, prepare, work func(*Endpoint) error, verify func(e *Endpoint, trial string)) {
	storetest.EveryStep(func(fault storetest.Fault, step int, chance *rand.Rand) bool {
		disk := storetest.NewDisk()
		e := open(t, small("data"), disk)
		check(t, prepare(e))
		disk.Inject(fault, step)
		_ = work(e)
		if fault != storetest.Crash && chance.IntN(2) == 0 {
			disk.Heal()
			check(t, work(e))
			verify(e, fmt.Sprintf("fault %d, step %d, without a restart", fault, step))
		}
		_ = e.Close()
		struck := disk.Counts().Struck
		if chance.IntN(4) == 0 {
			chance = nil
		}
		e = open(t, small("data"), disk.Restart(chance))
		check(t, work(e))
		verify(e, fmt.Sprintf("fault %d, step %d", fault, step))
		check(t, e.Close())
		return struck
	})
}

func TestMarkedMessagesAreStoredOnceThroughEveryFault(t *testing.T) {
	acked := 0
	throughEveryFault(t, func(*Endpoint) error { acked = 0; return nil }, func(e *Endpoint) error {
		s := sinkOf(e, bridge.Publication{ID: "route", ExactlyOnce: true})
		committed, err := s.Resume(ctx, "s")
		if err == nil && int(committed) < acked {
			t.Fatalf("%d were accepted, and %d committed", acked, committed)
		}
		for n := int(committed); n < 60 && err == nil; n += 6 {
			batch := marked(numbered("a", n+1, min(n+6, 60)))
			for i := range batch {
				if batch[i].Mark.Seq%3 == 0 {
					batch[i].Address = "b"
				}
			}
			err = s.Send(ctx, batch)
			if acked = n + accepted(batch); accepted(batch) < len(batch) {
				break
			}
		}
		return err
	}, func(e *Endpoint, trial string) {
		equal(t, trial, contents(t, e, "b"), series(3, 60, 3))
		equal(t, trial, contents(t, e, "a"), slices.DeleteFunc(series(1, 60, 1), func(n int) bool { return n%3 == 0 }))
	})
}

func TestKeyedMessagesAreStoredOnceThroughEveryFault(t *testing.T) {
	throughEveryFault(t, func(*Endpoint) error { return nil }, func(e *Endpoint) (err error) {
		s := sinkOf(e, bridge.Publication{ID: "route", ExactlyOnce: true})
		for n := 0; n < 90 && err == nil; n += 10 {
			batch := keyed(numbered("q", n+1, n+10))
			if err = s.Send(ctx, batch); accepted(batch) < len(batch) {
				break
			}
		}
		return err
	}, func(e *Endpoint, trial string) { equal(t, trial, contents(t, e, "q"), series(1, 90, 1)) })
}

func TestMoveLosesAndRepeatsNothingThroughEveryFault(t *testing.T) {
	throughEveryFault(t, func(e *Endpoint) (err error) {
		for n := 0; n < 60 && err == nil; n += 10 {
			err = sinkOf(e, bridge.Publication{}).Send(ctx, numbered("q", n+1, n+10))
		}
		return err
	}, func(e *Endpoint) error {
		_, err := e.Move(ctx, "q", 0, func(m *message.Message) (string, error) { return []string{"", "a", "b"}[number(m)%3], nil })
		return err
	}, func(e *Endpoint, trial string) {
		equal(t, trial, contents(t, e, "a"), series(1, 60, 3))
		equal(t, trial, contents(t, e, "b"), series(2, 60, 3))
		equal(t, trial, contents(t, e, "q"), series(3, 60, 3))
	})
}

func TestAMoveThatFillsTheDiskLeavesQueuesThatOpenAndDrain(t *testing.T) {
	for step, struck := 0, true; struck; step++ {
		disk := storetest.NewDisk()
		e := open(t, small("data"), disk)
		send(t, sinkOf(e, bridge.Publication{}), numbered("q", 1, 6))
		inOneQueue := func(when string) {
			all := slices.Sorted(slices.Values(append(contents(t, e, "q"), contents(t, e, "to")...)))
			equal(t, fmt.Sprintf("step %d, %s", step, when), all, series(1, 6, 1))
		}
		disk.Inject(storetest.Full, step)
		_, _ = e.Move(ctx, "q", 0, func(m *message.Message) (string, error) { return []string{"to", ""}[number(m)%2], nil })
		struck = disk.Counts().Struck
		inOneQueue("before a restart")

		disk = disk.Restart(nil)
		disk.Inject(storetest.Full, 0)
		e = open(t, small("data"), disk)
		inOneQueue("on the full disk")

		// The next move replaces the note of the first.
		disk.Heal()
		must(e.Move(ctx, "q", 1, func(m *message.Message) (string, error) { return map[int]string{5: "to"}[number(m)], nil }))
		e = open(t, small("data"), disk.Synced())
		inOneQueue("after another move")
	}
}

func TestFailingSyncsCostAnAtMostOnceConsumerOneRead(t *testing.T) {
	disk := storetest.NewDisk()
	e := open(t, small("data"), disk)
	send(t, sinkOf(e, bridge.Publication{}), numbered("q", 1, 10))
	for range 4 {
		if source, err := e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 2, AtMostOnce: true}); err == nil {
			disk.BeforeSync = func(string) { disk.Inject(storetest.FailedSync, 0) }
			if got, err := source.Receive(ctx); err == nil {
				t.Fatalf("got %+v", got)
			}
			_ = source.Close(ctx)
		}
	}
	equal(t, "left", contents(t, e, "q"), series(3, 10, 1))
}
