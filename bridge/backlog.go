package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
)

// Holder is an endpoint of disk queues.
type Holder interface {
	// Holds reports whether a queue has unsettled messages, or damage that may hide some.
	Holds(queue string) bool
}

// backlog is the delivery of what a route stored for one target before it ceased to store. The lane to that target
// waits for its end, so that nothing overtakes it.
type backlog struct {
	since time.Time
	done  chan struct{}
}

// deliverBacklogs starts on those of the consumer's lanes. wait returns once they are delivered, or ctx has ended.
func (c *consumer) deliverBacklogs(ctx context.Context) (wait func()) {
	var all sync.WaitGroup
	for _, l := range c.lanes {
		if l.former == nil {
			continue
		}
		queue := l.former.consumer
		if disk, ok := queue.from.Endpoint.(Holder); ok && disk.Holds(queue.from.Address) {
			l.log.Info("the route no longer stores, and first delivers what it had stored", "queue", queue.from.Address)
			l.former.monitor, l.former.loop, queue.tracer = l.monitor, l.loop, c.tracer
			queue.plan.Store(c.plan.Load())
			l.backlog.Store(&backlog{time.Now(), make(chan struct{})})
			all.Go(func() { l.deliverBacklog(ctx, disk) })
		}
	}
	return all.Wait
}

func (l *lane) deliverBacklog(ctx context.Context, disk Holder) {
	const poll = 50 * time.Millisecond
	queue := l.former.consumer
	delivery := startJob(ctx, queue.run, func() {})
	for disk.Holds(queue.from.Address) && clock.Sleep(ctx, poll) {
	}
	delivery.stop()
	if <-delivery.done; ctx.Err() == nil {
		close(l.backlog.Swap(nil).done)
	}
}

// waitForBacklog reports false if ctx ended first.
func (l *lane) waitForBacklog(ctx context.Context) bool {
	if b := l.backlog.Load(); b != nil {
		select {
		case <-b.done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
