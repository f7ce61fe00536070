package bridge

import (
	"context"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
)

// Holder is an endpoint of disk queues that can say whether one has messages, settled ones aside.
type Holder interface {
	Holds(queue string) bool
}

// deliverBacklogs sends on what the consumer's routes stored before they ceased to store, so that nothing overtakes it.
// It reports false if ctx ended first.
func (c *consumer) deliverBacklogs(ctx context.Context) bool {
	const poll = 50 * time.Millisecond
	for _, l := range c.lanes {
		if l.backlog == nil {
			continue
		}
		queue := l.backlog.consumer
		disk, ok := queue.from.Endpoint.(Holder)
		if !ok || !disk.Holds(queue.from.Address) {
			continue
		}
		l.log.Info("the route no longer stores, and reads its source once it has delivered what it had stored", "queue", queue.from.Address)
		l.backlog.monitor, l.backlog.loop, queue.tracer = l.monitor, l.loop, c.tracer
		queue.plan.Store(c.plan.Load())
		c.backlog.Store(queue)
		delivery := startJob(ctx, queue.run, func() {})
		for disk.Holds(queue.from.Address) && clock.Sleep(ctx, poll) {
		}
		c.backlog.Store(nil)
		delivery.stop()
		<-delivery.done
	}
	return ctx.Err() == nil
}
