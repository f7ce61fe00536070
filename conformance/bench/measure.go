package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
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

// entry is a bridge's part in a cell, in rounds of n messages.
type entry struct {
	bridge
	cell cell
	n    int
}

// rounds starts the bridge, warms it up, and times rounds for as long as they are wanted, up to most. Between them the
// bridge is left idle. With a folder for profiles, it leaves one there. done is given what went wrong, or nil.
func (e entry) rounds(ctx context.Context, l *lab.Lab, most int, profiles string, done func(error)) iter.Seq[result] {
	return func(yield func(result) bool) {
		warm := e.warmUp(e.cell)
		done(withTrial(ctx, l, e.bridge, e.cell, warm+most*e.n, func(ctx context.Context, t *trial) (err error) {
			if err := t.connect(ctx); err != nil {
				return err
			}
			if warm > 0 {
				if err := t.warmUp(ctx, warm); err != nil {
					return err
				}
			}
			if profiles != "" {
				stop, startErr := t.profile(ctx, filepath.Join(profiles, e.cell.name+".perf"))
				if startErr != nil {
					return startErr
				}
				defer func() { err = errors.Join(err, stop()) }()
			}
			for i := range most {
				r, err := t.round(ctx, warm+i*e.n+1, warm+(i+1)*e.n, e.cell.live)
				if t.timeout.Stop(); err != nil || !yield(r) {
					return err
				}
				t.timeout.Reset(patience(e.n))
			}
			return nil
		}))
	}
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
	release := func() error { return t.load(ctx) }
	if !live {
		if err := t.pileUp(ctx); err != nil {
			return result{}, err
		}
		release = t.resume
	}
	if err := t.touchPageCache(2 * (last - first + 1) * t.cell.size); err != nil {
		return result{}, errors.Join(err, release())
	}
	return t.drain(ctx, release)
}

// touchPageCache uses pages and frees them, for a broker to take next. A virtual machine's host may take idle pages
// away, and the first write to one of those is ten times slower.
func (t *trial) touchPageCache(size int) (err error) {
	file, err := os.Create(filepath.Join(t.dir, "pages"))
	if err != nil {
		return err
	}
	for block := make([]byte, 1<<20); size > 0 && err == nil; size -= len(block) {
		_, err = file.Write(block)
	}
	return errors.Join(err, os.Remove(file.Name()), file.Close())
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
