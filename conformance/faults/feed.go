package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

const (
	tick       = 20 * time.Millisecond
	maxBacklog = 20_000 // messages that are sent and not yet seen
	trickle    = 50     // messages a second, which are enough for a fault to meet
)

// feed paces the sender.
type feed struct {
	*judge.Panel
	// enough, unless 0, is the number past which the rate is a trickle at most. On a slow machine faults take longer,
	// and more messages would make them slower still.
	enough uint64
	// window, unless 0, lowers the sender's own.
	window int

	mu      sync.Mutex
	rate    float64 // messages a second
	allowed float64 // the last number that may be sent
	updated time.Time
}

func (f *feed) setRate(rate float64) {
	f.limit()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rate = rate
}

// burst lets n more messages go at once.
func (f *feed) burst(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.allowed += float64(n)
}

// limit returns the last number that may be sent now.
func (f *feed) limit() uint64 {
	t := f.Tally()
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	passed := t.Delivered + t.Excused + t.Missing + t.Sent/judge.Period*4 // four in a period may go elsewhere
	rate := f.rate
	if f.enough > 0 && f.allowed >= float64(f.enough) {
		rate = min(rate, trickle)
	}
	if room := float64(min(passed, t.Acked)+maxBacklog) - f.allowed; room > 0 {
		f.allowed += min(room, rate*now.Sub(f.updated).Seconds())
	}
	f.updated = now
	return uint64(f.allowed)
}

// sender starts one message on its way. The function that it returns blocks until the message is acknowledged.
type sender func(ctx context.Context, n uint64, m judge.Message) (acked func() error, err error)

// resume sends from the first message that is not acknowledged, as a careful application does.
func (f *feed) resume(ctx context.Context, window int, send sender) error {
	return f.sendFrom(ctx, f.Tally().Acked+1, window, send)
}

// sendFrom keeps up to window messages in flight, until one fails or ctx ends.
func (f *feed) sendFrom(ctx context.Context, first uint64, window int, send sender) error {
	group, ctx := errgroup.WithContext(ctx)
	pending := make(chan func() error, min(window, cmp.Or(f.window, window)))
	group.Go(func() error {
		defer close(pending)
		for n, limit := first, f.limit(); ctx.Err() == nil; n++ {
			for n > limit {
				if err := sleep(ctx, tick); err != nil {
					return err
				}
				limit = f.limit()
			}
			f.Sent(n)
			acked, err := send(ctx, n, f.Message(n))
			if err != nil {
				return err
			}
			select {
			case pending <- acked:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	group.Go(func() error {
		n := first
		for acked := range pending {
			if err := acked(); err != nil {
				return err
			}
			f.Acked(n)
			n++
		}
		return nil
	})
	return group.Wait()
}
