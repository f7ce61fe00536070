package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/internal/clock"
)

// refusal returns the error of a response's code, with the broker's own words if it gave any. It is nil for code 0.
func refusal(code int16, words string) error {
	switch {
	case code == 0:
		return nil
	case words == "":
		return kerr.ErrorForCode(code)
	default:
		return fmt.Errorf("%w: %.300q", kerr.ErrorForCode(code), words)
	}
}

// final is an error that must not be followed by another try.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// passing reports whether trying again may cure an error: any of the network's, and those that Kafka calls retriable.
func passing(err error) bool {
	if _, ok := errors.AsType[final](err); ok {
		return false
	}
	code, refused := errors.AsType[*kerr.Error](err)
	return !refused || code.Retriable || code.Code == kerr.ConcurrentTransactions.Code
}

// retry runs try until it succeeds, fails for good, or has kept failing for as long as patience.
func retry(ctx context.Context, patience time.Duration, try func() error) error {
	var pauses pacer
	for {
		err := try()
		if err == nil || !passing(err) || !pauses.pause(ctx, patience) {
			return err
		}
	}
}

// rideOut is retry for a sink, which reports a failure that lasts. explain puts each failure in words.
func (c *cluster) rideOut(ctx context.Context, explain func(error) error, try func() error) error {
	began := time.Now()
	return retry(ctx, c.Timeout, func() error {
		err := try()
		if err == nil {
			return nil
		}
		if err = explain(err); passing(err) && time.Since(began) >= passingTime {
			c.report(ctx, err)
		}
		return err
	})
}

func (c *cluster) report(ctx context.Context, cause error) {
	if c.retrying != nil && ctx.Err() == nil {
		c.retrying(cause)
	}
}

// pacer spaces out tries. The zero pacer is ready.
type pacer struct {
	since time.Time
	steps backoff.ExponentialBackOff
}

// lasted reports whether the first pause was at least d ago.
func (p *pacer) lasted(d time.Duration) bool { return !p.since.IsZero() && time.Since(p.since) >= d }

// pause waits before another try. It reports false if ctx ends, or if the first pause was patience ago.
func (p *pacer) pause(ctx context.Context, patience time.Duration) bool {
	if p.since.IsZero() {
		p.since = time.Now()
		p.steps = backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, RandomizationFactor: 0.2, Multiplier: 2, MaxInterval: 500 * time.Millisecond}
	}
	return !p.lasted(patience) && clock.Sleep(ctx, p.steps.NextBackOff())
}
