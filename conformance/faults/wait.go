package main

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

// recover waits for the end of any reload and for the messages that are sent after that. It then takes the bridge's measure.
func (t *trial) recover(ctx context.Context, cause string) error {
	var mark uint64
	began := time.Now()
	err := t.await(ctx, cause, func() bool {
		if mark == 0 && t.reloaded() {
			mark = t.judge.Tally().Sent + 2*t.judge.Streams
			t.feed.burst(2 * partitions) // the feed waits for its backlog, which the fault may have destroyed
		}
		if mark == 0 { // traffic that flows would keep this waiting for ever
			return time.Since(began) > 2*hopeless
		}
		return t.judge.Reached(mark)
	})
	if err != nil {
		return err
	}
	if mark == 0 {
		return errNotRestarted
	}
	if usage, ok := t.measure("after " + cause); ok {
		t.samples = append(t.samples, usage)
	}
	return nil
}

// measure returns what the bridge holds now, and counts that toward its peak.
func (t *trial) measure(when string) (_ judge.Usage, ok bool) {
	usage, peak, err := t.bridge.usage()
	if err != nil {
		t.judge.Violate(judge.Misbehaved, "%s the bridge cannot be measured: %v", when, err)
		return usage, false
	}
	t.note("  %+v", usage)
	t.peak = t.peak.Max(usage).Max(judge.Usage{MemoryKiB: peak})
	return usage, true
}

// await blocks until done, and judges the longest time in which the last stream stood still. Time does not count while
// a broker of this trial is being restarted, for whichever trial.
func (t *trial) await(ctx context.Context, cause string, done func() bool) error {
	var longest time.Duration
	moved, seen := time.Now(), t.judge.Progress()
	for longest < hopeless && !done() && t.bridge.running() {
		if err := sleep(ctx, tick); err != nil {
			return err
		}
		if down := t.lastOutage(); down.After(moved) {
			moved = down
		}
		longest = max(longest, time.Since(moved))
		if progress := t.judge.Progress(); progress > seen {
			moved, seen = time.Now(), progress
		}
	}
	t.worst = max(t.worst, longest)
	t.note("  stood still for %s; %+v%s", longest.Round(time.Millisecond), t.judge.Tally(), briefly(t.judge.Violations()))
	if longest > recoveryBound {
		load, _ := os.ReadFile("/proc/loadavg")
		t.judge.Violate(judge.Stalled, "%s after %s, at %s (load %.5s)", longest.Round(time.Second/10), cause, time.Now().Format(time.TimeOnly), load)
	}
	if !done() {
		t.judge.Violate(judge.Stalled, "%v after %s", errStuck, cause)
		t.bridge.end(syscall.SIGQUIT, recoveryBound) // its log gets the stack of each goroutine
		return errStuck
	}
	return nil
}

// until waits for a sign that a fault has struck. It waits afresh if a broker was down meanwhile.
func (t *trial) until(ctx context.Context, otherwise string, done func() bool) error {
	for began := time.Now(); !eventually(ctx, lab.Patience, done); began = time.Now() {
		if ctx.Err() != nil || t.lastOutage().Before(began) {
			return errors.New(otherwise)
		}
	}
	return nil
}

// insist tries a request again while its broker restarts.
func (t *trial) insist(ctx context.Context, request func() error) (err error) {
	for deadline := time.Now().Add(4 * time.Minute); time.Now().Before(deadline); {
		if err = request(); err == nil || sleep(ctx, 500*time.Millisecond) != nil {
			break
		}
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// outcome blocks until a result comes or ctx ends.
func outcome(ctx context.Context, results <-chan error) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-results:
		return err
	}
}

// eventually polls until done, and reports whether that came in time.
func eventually(ctx context.Context, within time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(within); !done(); {
		if time.Now().After(deadline) || sleep(ctx, 5*time.Millisecond) != nil {
			return false
		}
	}
	return true
}
