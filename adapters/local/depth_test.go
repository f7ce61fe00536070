package local

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

// watchedDisk counts the files that are opened.
type watchedDisk struct {
	store.FS
	opened atomic.Int64
	hangs  chan struct{} // Open waits for it, unless it is nil
}

func (d *watchedDisk) Open(path string, write bool) (store.File, error) {
	if d.opened.Add(1); d.hangs != nil {
		<-d.hangs
	}
	return d.FS.Open(path, write)
}

func TestDepthsFollowTheQueueAndSpareTheDisk(t *testing.T) {
	disk := &watchedDisk{FS: storetest.NewDisk()}
	e := open(t, small("data"), disk)
	agree := func() Status {
		t.Helper()
		got, want := must(e.Depths()), must(e.List(ctx, false))
		if !slices.Equal(got, want) {
			t.Fatalf("Depths gives %v, and List %v", got, want)
		}
		return got[0]
	}
	out := sinkOf(e, bridge.Publication{})
	send(t, out, numbered("q", 1, 3))
	time.Sleep(2 * time.Millisecond) // records are stamped in milliseconds
	send(t, out, numbered("q", 4, 5))
	first := agree()

	before := disk.opened.Load()
	if must(e.Depths()); disk.opened.Load() != before {
		t.Error("a queue that stands still was read again")
	}

	in := must(e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 3}))
	receive(in, 3)
	if lag := in.(bridge.Lagger).Lag(); lag != 2 {
		t.Errorf("with 3 of 5 handed out the lag is %d", lag)
	}
	in.Settle(3)
	if later := agree(); later.Messages != 2 || !later.Oldest.After(first.Oldest) {
		t.Errorf("%v became %v", first, later)
	}
	must(e.Purge("q"))
	if empty := agree(); !empty.Oldest.IsZero() {
		t.Errorf("an empty queue has an age: %v", empty)
	}
}

func TestDepthsGiveUpOnADiskThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &watchedDisk{FS: storetest.NewDisk()}
		e := open(t, small("data"), disk)
		send(t, sinkOf(e, bridge.Publication{}), numbered("q", 1, 1))
		before := disk.opened.Load()
		disk.hangs = make(chan struct{})
		for range 3 {
			if _, err := e.Depths(); err == nil {
				t.Error("a disk that hangs gave an answer")
			}
		}
		if readings := disk.opened.Load() - before; readings != 1 {
			t.Errorf("%d readings have piled up", readings)
		}
		if close(disk.hangs); len(must(e.Depths())) != 1 {
			t.Error("the mended disk shows no queue")
		}
	})
}
