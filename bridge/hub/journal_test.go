package hub

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

func TestMessagesWaitForADiskThatTakesNoWrites(t *testing.T) {
	for _, fault := range []storetest.Fault{storetest.Full, storetest.FailedSync} {
		disk, setup := storetest.NewDisk(), Local("app")
		setup.Store = storeOn(disk)
		r := start(t, setup)
		c, o := r.client(""), r.sink(true)
		s := Subscription{Address: "topic://t", Name: "n", Durable: true, Window: 9}
		subscribe(c, s).Close()
		ok(t, c.Sync())
		disk.Inject(fault, 0)
		o.offer("topic://t", "1 2")
		for !disk.Counts().Struck {
			time.Sleep(time.Millisecond)
		}
		if fault == storetest.Full {
			equal(t, o.settled(), "")
		}
		disk.Heal()
		equal(t, o.settled(), "AA")

		setup.Store = storeOn(disk.Synced())
		equal(t, subscribe(start(t, setup).client(""), s).words(), "1 2")
	}
}

func storeOn(disk store.FS) func() (*store.Store, error) {
	s := must(store.Open("data", store.Options{FS: disk}))
	return func() (*store.Store, error) { return s, nil }
}

func TestWhatCameAndWentOnAFullDiskIsForgotten(t *testing.T) {
	answers := 0
	answer := func() { answers++ }
	changes := []change{
		{key: "s/n", value: []byte("old")},
		{key: "m/1"},
		{key: "m/2", value: []byte("gone"), synced: answer},
		{key: "m/3", value: []byte("waits"), synced: answer},
		{attempted: func(error) {}},
		{key: "m/2"},
		{key: "s/n", value: []byte("new")},
	}
	equal(t, len(outstanding(slices.Clone(changes), false)), 5) // on a disk that fails otherwise, m/2 waits
	left := outstanding(changes, true)
	var text string
	for _, c := range left {
		text += c.key + "=" + string(c.value) + " "
	}
	equal(t, text, "m/1= m/3=waits s/n=new ")
	equal(t, answers, 1)
}

// backlogged returns a durable subscriber that has taken "1 2" from disk, and "3" straight from its route.
func backlogged(t *testing.T, disk *storetest.Disk) (Subscription, *Consumer, *outlet) {
	setup := Local("app")
	setup.Store = storeOn(disk)
	r := start(t, setup)
	c, o := r.client(""), r.sink(false)
	s := Subscription{Address: "topic://t", Name: "n", Durable: true, Window: 9}
	subscribe(c, s).Close()
	o.offer("topic://t", "1 2")
	equal(t, o.settled(), "AA")
	consumer := subscribe(c, s)
	o.offer("topic://t", "3")
	equal(t, consumer.words(), "1 2 3")
	ok(t, c.Sync())
	return s, consumer, o
}

// accepted waits for the next outcome. Unlike settled, it causes no sync.
func (o *outlet) accepted(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	equal(t, must(o.Outcomes(ctx))[0].Status, bridge.Accepted)
}

func afterPowerLoss(t *testing.T, disk *storetest.Disk, s Subscription) string {
	setup := Local("app")
	setup.Store = storeOn(disk.Synced())
	return subscribe(start(t, setup).client(""), s).words()
}

func TestACrashBringsNoMessageBackWithoutTheLaterOnes(t *testing.T) {
	for name, acks := range map[string][]uint64{"at once": {3}, "in turn": {1, 2, 3}} {
		t.Run(name, func(t *testing.T) {
			var slow sync.Mutex
			disk := storetest.NewDisk()
			disk.BeforeSync = func(string) {
				slow.Lock()
				defer slow.Unlock()
			}
			s, consumer, o := backlogged(t, disk)
			slow.Lock()
			for _, last := range acks {
				consumer.Settle(1, last, Ack)
			}
			err, early := o.collect(), len(o.outcomes)
			slow.Unlock()
			ok(t, err)
			equal(t, early, 0)
			o.accepted(t)
			equal(t, afterPowerLoss(t, disk, s), "")
		})
	}
}

func drainsAndThenWaitsForNoDisk(t *testing.T, consumer *Consumer, o *outlet) {
	t.Helper()
	consumer.ackAll()
	o.accepted(t)
	o.offer("topic://t", "4")
	equal(t, consumer.words(), "4")
	consumer.ackAll()
	ok(t, o.collect())
	equal(t, len(o.outcomes), 1)
}

func TestALiveSubscriberWaitsForNoDiskOnceItsBacklogIsGone(t *testing.T) {
	_, consumer, o := backlogged(t, storetest.NewDisk())
	drainsAndThenWaitsForNoDisk(t, consumer, o)
}

func TestASubscriberDrainsItsRouteOnAFullDisk(t *testing.T) {
	disk := storetest.NewDisk()
	_, consumer, o := backlogged(t, disk)
	disk.Inject(storetest.Full, 0)
	defer disk.Heal()
	drainsAndThenWaitsForNoDisk(t, consumer, o)
}

func TestDeletionsAreSyncedOnceTheDiskHasRoom(t *testing.T) {
	disk := storetest.NewDisk()
	s, consumer, o := backlogged(t, disk)
	disk.Inject(storetest.Full, 0)
	consumer.ackAll()
	o.accepted(t)
	equal(t, disk.Counts().Struck, true)
	disk.Heal()
	o.hub.journal.working.Wait()
	equal(t, afterPowerLoss(t, disk, s), "")
}

func TestLaterMessagesWaitThroughAFailedSync(t *testing.T) {
	disk := storetest.NewDisk()
	s, consumer, o := backlogged(t, disk)
	disk.Inject(storetest.FailedSync, 0)
	consumer.ackAll()
	o.accepted(t)
	equal(t, disk.Counts().Struck, true)
	equal(t, afterPowerLoss(t, disk, s), "")
}

func TestADeletionDuringASyncNeedsItsOwn(t *testing.T) {
	disk := storetest.NewDisk()
	s, consumer, o := backlogged(t, disk)
	disk.BeforeSync = func(string) { consumer.Settle(2, 2, Ack) }
	consumer.Settle(1, 1, Ack)
	consumer.Settle(3, 3, Ack)
	o.accepted(t)
	o.offer("topic://t", "4")
	equal(t, consumer.words(), "4")
	consumer.ackAll()
	o.accepted(t)
	equal(t, afterPowerLoss(t, disk, s), "")
}

func TestAMessageThroughTheBrokerTakesOneSync(t *testing.T) {
	disk, setup := storetest.NewDisk(), Local("app")
	setup.Store = storeOn(disk)
	r := start(t, setup)
	c, o := r.client(""), r.sink(true)
	consumer := subscribe(c, Subscription{Address: "topic://t", Name: "n", Durable: true, Window: 9})
	ok(t, c.Sync())
	syncs := 0
	disk.BeforeSync = func(string) {
		syncs++
		consumer.words()
		consumer.ackAll()
		if err := o.collect(); err != nil || len(o.outcomes) > 0 {
			t.Errorf("before the sync: %v, %v", o.outcomes, err)
		}
	}
	o.offer("topic://t", "1")
	r.journal.working.Wait()
	disk.BeforeSync = nil
	equal(t, syncs, 1)
	o.accepted(t)
}

func TestADeletionDuringTheRetryThatFindsRoomIsSynced(t *testing.T) {
	disk := storetest.NewDisk()
	s, consumer, o := backlogged(t, disk)
	disk.BeforeSync = func(string) { consumer.Settle(2, 3, Ack) }
	disk.Inject(storetest.Full, 0)
	consumer.Settle(1, 1, Ack)
	for !disk.Counts().Struck {
		time.Sleep(time.Millisecond)
	}
	disk.Heal()
	o.accepted(t)
	o.hub.journal.working.Wait()
	equal(t, afterPowerLoss(t, disk, s), "")
}

func TestAStoredMessagesSyncDoesNotStandForItsDeletion(t *testing.T) {
	disk := storetest.NewDisk()
	s, consumer, o := backlogged(t, disk)
	consumer.ackAll()
	o.accepted(t)
	disk.BeforeSync = func(string) {
		consumer.words()
		consumer.ackAll()
	}
	o.reflected = true // so that the next is stored
	o.offer("topic://t", "4")
	o.accepted(t)
	o.hub.journal.working.Wait()
	o.reflected, disk.BeforeSync = false, nil
	o.offer("topic://t", "5")
	equal(t, consumer.words(), "5")
	consumer.ackAll()
	o.accepted(t)
	equal(t, afterPowerLoss(t, disk, s), "")
}

func TestTheEndOfADurableSubscriptionIsSynced(t *testing.T) {
	disk := storetest.NewDisk()
	s, consumer, o := backlogged(t, disk)
	ok(t, consumer.SetDurable(false, 0))
	o.hub.journal.working.Wait()
	equal(t, afterPowerLoss(t, disk, s), "")
}

func TestCopiesOfRetainedMessagesAreStoredWithinMaxQueued(t *testing.T) {
	disk, setup := storetest.NewDisk(), Local("app")
	setup.Store, setup.MaxQueued = storeOn(disk), 3
	r := start(t, setup)
	c, s := r.client(""), Subscription{Name: "n", Durable: true, Window: 9}
	r.sink(true).offer("topic://t", "r", retain)
	for range 9 {
		consumer := subscribe(c, s)
		ok(t, consumer.AddFilterWithRetained("t", false))
		consumer.Close()
	}
	ok(t, c.Sync())
	equal(t, afterPowerLoss(t, disk, s), "r* r*")
}
