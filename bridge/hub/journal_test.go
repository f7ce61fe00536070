package hub

import (
	"math/rand/v2"
	"testing"
	"time"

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

		setup.Store = storeOn(disk.Restart(rand.New(rand.NewPCG(1, 1))))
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
	left := outstanding([]change{
		{key: "s/n", value: []byte("old")},
		{key: "m/1"},
		{key: "m/2", value: []byte("gone"), synced: answer},
		{key: "m/3", value: []byte("waits"), synced: answer},
		{result: make(chan error)},
		{key: "m/2"},
		{key: "s/n", value: []byte("new")},
	})
	var text string
	for _, c := range left {
		text += c.key + "=" + string(c.value) + " "
	}
	equal(t, text, "m/1= m/3=waits s/n=new ")
	equal(t, answers, 1)
}
