package hub

import (
	"testing"

	"github.com/crossmq/crossmq/internal/store/storetest"
)

func TestMessagesWaitUntilTheOldWillIsOffTheDisk(t *testing.T) {
	disk, setup := storetest.NewDisk(), Local("app")
	setup.Store = storeOn(disk)
	r, client := start(t, setup, read("t")), Client{ID: "c", Takeover: true}
	s, old := r.source(read("t")), must(r.admit("", client))
	old.SetWill(&Will{Address: "t", Content: []byte("gone")}, false)
	ok(t, old.Sync())

	disk.Inject(storetest.Full, 0)
	back := must(r.admit("", client))
	back.SetWill(nil, true)
	back.End(ErrStalled) // so that it does not wait
	is(t, back.NewPublisher(nothing).Publish(texts("t", "early")), ErrStalled)
	ok(t, r.client("").NewPublisher(nothing).Publish(texts("t", "other")))
	equal(t, bodies(received(s)), "other")

	disk.Heal()
	ok(t, must(r.admit("", client)).NewPublisher(nothing).Publish(texts("t", "back")))
	equal(t, bodies(received(s)), "back")
	setup.Store = storeOn(disk.Synced())
	equal(t, bodies(received(start(t, setup, read("t")).source(read("t")))), "")
}

func TestWillIsWrittenWithoutASync(t *testing.T) {
	disk, setup := storetest.NewDisk(), Local("app")
	setup.Store = storeOn(disk)
	r := start(t, setup)
	lodge := func(id string) {
		c := must(r.admit("", Client{ID: id, Takeover: true}))
		c.SetWill(&Will{Address: "t"}, false)
		c.AwaitWill()
	}
	lodge("a") // this makes the table's file
	disk.Inject(storetest.FailedSync, 0)
	defer disk.Heal()
	lodge("b")
	equal(t, len(r.journal.table.Keys(willPrefix)), 2)
	equal(t, disk.Counts().Struck, false)
}
