package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// result is one round.
type result struct {
	tally
	cpu, elapsed time.Duration
	peakMiB      float64
	p99          float64 // in milliseconds, if paced
}

func (r result) rate() float64 { return float64(r.messages) / r.elapsed.Seconds() }

// cost is the CPU time of one message, in microseconds.
func (r result) cost() float64 { return float64(r.cpu.Nanoseconds()) / 1e3 / float64(r.messages) }

// measure starts a bridge, warms it up, and times rounds of n messages. With a folder for profiles, it leaves one there.
func measure(ctx context.Context, l *lab.Lab, b bridge, c cell, n, rounds int, profiles string) (results []result, err error) {
	warm := b.warmUp(c)
	err = withTrial(ctx, l, b, c, warm+rounds*n, func(ctx context.Context, t *trial) (err error) {
		if err := t.connect(ctx); err != nil {
			return err
		}
		if warm > 0 {
			if err := t.warmUp(ctx, warm); err != nil {
				return err
			}
		}
		if profiles != "" {
			stop, startErr := t.profile(ctx, filepath.Join(profiles, c.name+".perf"))
			if startErr != nil {
				return startErr
			}
			defer func() { err = errors.Join(err, stop()) }()
		}
		for i := range rounds {
			r, err := t.round(ctx, warm+i*n+1, warm+(i+1)*n, c.live)
			if err != nil {
				return err
			}
			results = append(results, r)
		}
		return nil
	})
	return results, err
}

// warmUp carries n messages, and then gives a compiler up to 10 s to finish what they set off.
func (t *trial) warmUp(ctx context.Context, n int) error {
	const step = 200 * time.Millisecond
	r, err := t.round(ctx, 1, n, true)
	for i := 0; i < 50 && err == nil && r.cpu > step/10; i++ {
		r, err = t.drain(ctx, func() error { return await(ctx, time.After(step)) })
	}
	return err
}

func (t *trial) round(ctx context.Context, first, last int, live bool) (result, error) {
	t.verifier.expect(first, last)
	if live {
		return t.drain(ctx, func() error { return t.load(ctx) })
	}
	if err := t.pileUp(ctx); err != nil {
		return result{}, err
	}
	return t.drain(ctx, t.resume)
}

// drain calls release, and measures until the round's last message is verified.
func (t *trial) drain(ctx context.Context, release func() error) (r result, err error) {
	var pids []int
	if t.process != 0 {
		pids = t.family()
	}
	before, err := cpu(pids)
	start := time.Now()
	if err := errors.Join(err, release()); err != nil {
		return r, err
	}
	if err := await(ctx, t.verifier.complete); err != nil {
		return r, err
	}
	r.elapsed = time.Since(start)
	after, err := cpu(pids)
	if r.cpu = after - before; err == nil && t.bridged {
		r.peakMiB, err = t.peakMiB()
	}
	t.verifier.Lock()
	defer t.verifier.Unlock()
	if waits := slices.Sorted(slices.Values(t.verifier.waits)); len(waits) > 0 {
		r.p99 = waits[len(waits)*99/100]
	}
	r.tally = t.verifier.tally
	return r, err
}

// measureBacklog lets n messages pile up while the target is down, and then brings the target back.
func measureBacklog(ctx context.Context, l *lab.Lab, b bridge, c cell, n int) error {
	var up atomic.Bool
	b.prepare = func(_ context.Context, t *trial) (err error) {
		t.to.url, err = t.link(t.to.url, 0, up.Load)
		return err
	}
	return withTrial(ctx, l, b, c, n, func(ctx context.Context, t *trial) error {
		const settle = 3 * time.Second // to subscribe, and later to read ahead as far as it will
		if err := errors.Join(await(ctx, time.After(settle)), t.load(ctx), await(ctx, time.After(settle))); err != nil {
			return err
		}
		down, err := t.peakMiB()
		if err != nil {
			return err
		}
		r, err := t.drain(ctx, func() error { up.Store(true); return nil })
		if err != nil {
			return err
		}
		fmt.Printf("\n| Cell | Backlog | Peak RSS MiB, target down | Peak RSS MiB, drained | Late | Headers of %d | Duplicates |\n|---|---|---|---|---|---|---|\n"+
			"| `%s` | %d | %.0f | %.0f | %d | %d | %d |\n", c.properties, c.name, r.messages, down, r.peakMiB, r.late, r.headers, r.duplicates)
		return nil
	})
}

func sorted[Run any](runs []Run, figure func(Run) float64) []float64 {
	var figures []float64
	for _, r := range runs {
		figures = append(figures, figure(r))
	}
	slices.Sort(figures)
	return figures
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
