package servers

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
)

const openTimeout = 2 * time.Minute // as the engine's own

// crew owns a connection's goroutines.
type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newCrew() *crew {
	c := new(crew)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// retry calls try after each interval until it succeeds, which it reports, or the crew is dismissed.
func (c *crew) retry(interval time.Duration, try func(context.Context) error) bool {
	for clock.Sleep(c.ctx, interval) {
		ctx, cancel := context.WithTimeout(c.ctx, openTimeout)
		err := try(ctx)
		if cancel(); err == nil {
			return true
		}
	}
	return false
}

func (c *crew) dismiss() {
	c.cancel()
	c.running.Wait()
}

// allot gives an attempt half of the time that is left, unless it is the last, so that the next server gets some too.
func allot(ctx context.Context, last bool) (context.Context, context.CancelFunc) {
	if deadline, limited := ctx.Deadline(); limited && !last {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return ctx, func() {}
}

// each calls do for 0 to n-1, all at once, and waits.
func each(n int, do func(i int) error) error {
	if n == 1 {
		return do(0)
	}
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = do(i) })
	}
	running.Wait()
	return errors.Join(errs...)
}
