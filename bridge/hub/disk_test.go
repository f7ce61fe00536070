package hub

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

func onDisk(t *testing.T, dir string) (Setup, *store.Store) {
	disk := must(store.Open(dir, store.Options{}))
	t.Cleanup(func() { disk.Close() })
	setup := Local("app")
	setup.Store = func() (*store.Store, error) { return disk, nil }
	return setup, disk
}

// killed returns a copy of the files as they are while the hub runs, which is what kill -9 would leave.
func killed(t *testing.T, dir string) string {
	remains := filepath.Join(t.TempDir(), "data")
	ok(t, os.CopyFS(remains, os.DirFS(dir)))
	return remains
}

func TestDurableStateSurvivesAKill(t *testing.T) {
	dir := t.TempDir()
	setup, _ := onDisk(t, dir)
	r := start(t, setup)
	c, o, reflected := r.client(""), r.sink(false), r.sink(true)
	s := Subscription{Address: "topic://t/#", Name: "n", Durable: true, Window: 9}
	consumer := subscribe(c, s)
	subscribe(c, Subscription{Address: "topic://t/#", Name: "ended", Durable: true}).Close()
	ok(t, consumer.SetState([]byte("state")))
	o.offer("topic://t/a", "1 2")
	reflected.offer("topic://t/a", "3")
	equal(t, o.settled()+"|"+reflected.settled(), "|A")
	before := consumer.all()
	consumer.Settle(1, 1, Ack)
	consumer.Close()
	o.offer("topic://t/b", "4 unwanted", retain)
	ok(t, c.Unsubscribe("ended"))
	ok(t, c.Sync())
	equal(t, o.settled(), "AAAA")

	dir = killed(t, dir)
	setup, _ = onDisk(t, dir)
	r = start(t, setup)
	c, o = r.client(""), r.sink(false)
	o.offer("topic://t/a", "5")
	equal(t, o.settled(), "A")
	is(t, c.Unsubscribe("ended"), ErrNotFound)
	s.Select = oneOf("1", "2", "3", "4", "5")
	consumer = subscribe(c, s)
	equal(t, string(consumer.State()), "state")
	first := consumer.Take(nil, 1, 1)[0]
	equal(t, first.ID, before[1].ID)
	equal(t, first.Address, "t/a")
	equal(t, consumer.words(), "3 4 5")
	consumer.ackAll()
	ok(t, c.Sync())

	setup, _ = onDisk(t, killed(t, dir))
	consumer = subscribe(start(t, setup).client(""), Subscription{Name: "n", MustExist: true, Window: 9})
	ok(t, consumer.AddFilterWithRetained("#", false))
	equal(t, consumer.words(), "unwanted*")
}

func TestARetainedMessageThatWasNotAcknowledgedSurvivesARestart(t *testing.T) {
	setup, _ := onDisk(t, t.TempDir())
	r := start(t, setup)
	o, s := r.sink(true), Subscription{Name: "n", Durable: true, Window: 9}
	o.offer("topic://t", "kept", retain)
	consumer := subscribe(r.client(""), s)
	ok(t, consumer.AddFilterWithRetained("t", false))
	equal(t, consumer.words(), "kept*")
	consumer.Close()
	o.offer("topic://t", "later")
	equal(t, o.settled(), "AA")
	r.stop()
	equal(t, subscribe(start(t, setup).client(""), s).words(), "kept* later")
}

func TestASubscriptionThatBecomesDurableStoresWhatItHasAccepted(t *testing.T) {
	setup, _ := onDisk(t, t.TempDir())
	setup.MaxQueued = 2
	r := start(t, setup)
	o, s := r.sink(true), Subscription{Address: "topic://t", Name: "n", Window: 9}
	consumer := subscribe(r.client(""), s)
	o.offer("topic://t", "1 2")
	equal(t, o.settled(), "AA")
	ok(t, consumer.SetDurable(true, 0))
	r.stop()
	equal(t, subscribe(start(t, setup).client(""), s).words(), "1 2")
}

func TestFullOfflineSubscriptionHoldsItsRoute(t *testing.T) {
	setup, _ := onDisk(t, t.TempDir())
	setup.MaxQueued = 2
	r := start(t, setup)
	c, o := r.client(""), r.sink(false)
	s := Subscription{Address: "topic://t", Name: "n", Durable: true, Window: 9}
	subscribe(c, s).Close()
	o.offer("topic://t", "1 2 3")
	equal(t, o.settled(), "AA")
	equal(t, subscribe(c, s).words(), "1 2 3")
}

func TestNothingIsAcceptedAfterTheDiskFails(t *testing.T) {
	setup, disk := onDisk(t, t.TempDir())
	r := start(t, setup)
	c, o := r.client(""), r.sink(true)
	subscribe(c, Subscription{Address: "topic://t", Name: "n", Durable: true}).Close()
	ok(t, c.Sync())
	ok(t, disk.Close())
	o.offer("topic://t", "1")
	equal(t, o.settled(), "")
	is(t, c.Sync(), store.ErrClosed)
}

func TestExpiryAndQoSSurviveAKill(t *testing.T) {
	dir := t.TempDir()
	setup, _ := onDisk(t, dir)
	r := start(t, setup)
	s := Subscription{Address: "topic://t", Name: "n", Durable: true, Window: 9}
	subscribe(r.client(""), s).Close()
	o, batch := r.sink(true), expiring("topic://t", time.Hour)
	QoS1.Mark(&batch[0])
	o.offerAll(batch, retain)
	equal(t, o.settled(), "A")

	setup, _ = onDisk(t, killed(t, dir))
	consumer := subscribe(start(t, setup).client(""), s)
	ok(t, consumer.AddFilterWithRetained("t", false))
	equal(t, len(consumer.all()), 2)
	expires, _ := batch[0].Headers.Get(message.Expiration).Int()
	for _, d := range consumer.taken.items() {
		equal(t, d.item.handling, handling{expires, QoS1, d.tag == 2})
	}
}
