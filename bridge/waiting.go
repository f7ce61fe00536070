package bridge

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/crossmq/crossmq/internal/clock"
)

const (
	openTimeout  = 2 * time.Minute // long enough to join a consumer group that is rebalancing
	closeTimeout = 5 * time.Second
	firstPause   = 50 * time.Millisecond
)

// drainable is the life of one source connection's work, which ends in two steps.
type drainable struct {
	// patient ends when the drain begins: from then on nobody waits for a target that is down.
	patient context.Context
	// alive ends when the drain's time is up: sends in progress are abandoned.
	alive context.Context
}

// newDrainable also returns the function that drains: it calls wait, which must return once the work has ended.
func newDrainable(parent context.Context) (drainable, func(timeout time.Duration, wait func())) {
	alive, abandon := context.WithCancel(parent)
	patient, hurry := context.WithCancel(alive)
	return drainable{patient, alive}, func(timeout time.Duration, wait func()) {
		defer abandon()
		defer time.AfterFunc(timeout, abandon).Stop()
		hurry()
		wait()
	}
}

// pause is a wait that grows with each failure.
type pause struct{ *backoff.ExponentialBackOff }

func newPause(longest time.Duration) pause {
	const jitter = 0.2
	mean := time.Duration(float64(longest) / (1 + jitter))
	return pause{&backoff.ExponentialBackOff{
		InitialInterval: min(firstPause, mean), MaxInterval: mean, Multiplier: 2, RandomizationFactor: jitter,
	}}
}

func (p pause) wait(ctx context.Context) bool { return clock.Sleep(ctx, p.NextBackOff()) }

// CloseSoon closes a source or a sink, and gives it a few seconds for that.
func CloseSoon(c interface{ Close(context.Context) error }) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return c.Close(ctx)
}
