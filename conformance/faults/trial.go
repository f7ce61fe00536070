package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/disk"
	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

const (
	// recoveryBound is how long traffic may stand still once a fault has ended.
	recoveryBound = 10 * time.Second
	// hopeless is how long it may before the trial ends.
	hopeless = 45 * time.Second
	// faultPace is about how long a fault and its recovery take.
	faultPace = 2500 * time.Millisecond
)

// The names of the bridge's endpoints.
const (
	source      = "source"
	target      = "target"
	second      = "second" // target
	deadLetters = "dead"
)

var errStuck = errors.New("traffic did not flow again")

// trial takes one scenario through its faults. One goroutine drives it, beside those of its clients.
type trial struct {
	*suite
	*assignment
	dir, binary string
	expected    string // the violation that a planted bug must cause

	judge     *judge.Panel
	feed      *feed
	bridge    *bridge
	disk      *disk.Disk // if modelled
	ends      []*end     // the source, the targets and any for dead letters
	reloading reloading
	edition   int // of the configuration
	turn      int // picks the end that a fault strikes, so that each kind takes them in turn
	undo      []func()

	history *os.File
	began   time.Time
	result
}

// result is what a trial reports.
type result struct {
	struck      map[string]int
	withReload  map[string]int // those of them that met one
	worst       time.Duration
	peak        judge.Usage
	samples     []judge.Usage
	early, late judge.Usage
	err         error // the suite's own failure
}

func (t *trial) atEnd(f func()) { t.undo = append(t.undo, f) }

func (t *trial) note(format string, args ...any) {
	fmt.Fprintf(t.history, "%s %s\n", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (t *trial) run(ctx context.Context) {
	t.began, t.struck, t.withReload = time.Now(), map[string]int{}, map[string]int{}
	script := judge.Script{Tag: lab.Name("f"), Streams: 1, Once: t.once, Bare: t.mqtt311, Exit: t.exit, Oversize: t.dead, Expiry: t.expiry || t.from == kafka}
	if t.bulky {
		script.Padding = 8 << 10
	}
	if t.from == kafka || t.to == kafka {
		script.Streams = partitions
	}
	t.judge = judge.NewPanel(script, len(t.targets()))
	t.feed = &feed{Panel: t.judge}
	if t.order != "" {
		t.feed.window = 32 // each takes a round trip, so on a busy machine a long resend would pass for a standstill
	}
	if t.soak == 0 {
		t.feed.enough = t.messages
	}
	defer func() {
		for _, f := range slices.Backward(t.undo) {
			f()
		}
	}()
	if t.err = t.prepare(ctx); t.err != nil {
		return
	}
	err := t.endure(ctx)
	if err == nil {
		err = t.conclude(ctx)
	}
	if err != nil && !errors.Is(err, errStuck) {
		t.err = err
		return
	}
	t.judge.Close()
	t.judge.Bounded(t.peak)
	if t.soak > 0 {
		t.early, t.late = t.judge.Flat(t.samples)
	}
}

func (t *trial) prepare(ctx context.Context) (err error) {
	if err := os.MkdirAll(t.dir, 0o755); err != nil {
		return err
	}
	if t.history, err = os.Create(filepath.Join(t.dir, "history")); err != nil {
		return err
	}
	t.atEnd(func() { _ = t.history.Close() })
	names := append([]string{source, target, second}[:1+len(t.targets())], deadLetters)
	for i, p := range t.peers() {
		e, err := t.newEnd(ctx, names[i], p)
		if err != nil {
			return err
		}
		t.ends = append(t.ends, e)
	}
	if t.modelled {
		if t.disk, err = disk.New(filepath.Join(t.dir, "bridge.data")); err != nil {
			return err
		}
	}
	t.bridge = &bridge{binary: t.binary, base: filepath.Join(t.dir, "bridge"), admin: t.ports.take(), judge: t.judge.Judge}
	t.atEnd(t.bridge.kill)
	if err := errors.Join(t.configure(), t.bridge.start()); err != nil {
		return err
	}
	if err := t.bridge.awaitLog(ctx, `"source connected" from=`+source, 1); err != nil {
		return err
	}
	return t.startClients(ctx)
}

// startClients blocks until the readers have subscribed. The clients run until the trial ends.
func (t *trial) startClients(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var clients sync.WaitGroup
	t.atEnd(func() {
		cancel()
		clients.Wait()
	})
	keep := func(who string, connection func(context.Context) error) {
		clients.Go(func() {
			for said := ""; ; {
				once, hangUp := context.WithCancel(ctx)
				err := connection(once)
				if hangUp(); sleep(ctx, 100*time.Millisecond) != nil {
					return
				}
				if text := fmt.Sprint(err); text != said {
					said = text
					t.note("  %s: %s", who, text)
				}
			}
		})
	}
	for i, e := range t.ends[1:] {
		ready := make(chan error)
		subscribed := sync.OnceFunc(func() { close(ready) })
		keep("reader of "+e.name, func(ctx context.Context) error {
			if e.name == deadLetters {
				return e.consume(ctx, subscribed, t.judge.DeadLetter)
			}
			if e.peer == artemis { // which has no positions to tell a redelivery by
				t.judge.Targets[i].Rereading()
			}
			return e.consume(ctx, subscribed, t.judge.Targets[i].Delivered)
		})
		waiting, giveUp := context.WithTimeoutCause(ctx, 4*time.Minute, errors.New("the reader could not subscribe"))
		err := outcome(waiting, ready)
		if giveUp(); err != nil {
			return err
		}
	}
	keep("writer", func(ctx context.Context) error { return t.ends[0].produce(ctx, t.feed) })
	return nil
}

// endure strikes one fault after another, until there have been enough of them, of messages and of time.
func (t *trial) endure(ctx context.Context) error {
	t.feed.setRate(t.rate())
	err := t.recover(ctx, "the start")
	for i := 0; err == nil; i++ {
		switch {
		case t.expected != "" && t.shows(t.expected):
			return nil
		case i < len(t.faults):
			err = t.strike(ctx, t.faults[i])
		case t.judge.Tally().Acked >= t.messages && time.Since(t.began) >= t.soak:
			return nil
		case len(t.deck) > 0:
			err = t.strike(ctx, t.draw())
		default:
			err = errors.Join(sleep(ctx, faultPace), t.recover(ctx, "no fault"))
		}
		if err == nil && t.soak > 0 {
			err = sleep(ctx, 2*faultPace)
		}
	}
	return err
}

// rate spreads the messages over the faults.
func (t *trial) rate() float64 {
	lasts := max(t.soak, time.Duration(max(1, len(t.faults)))*faultPace)
	return max(trickle, float64(t.messages)/lasts.Seconds())
}

func (t *trial) shows(kind string) bool {
	return kind == judge.Lost && t.judge.Tally().Missing > 0 ||
		slices.ContainsFunc(t.judge.Violations(), func(v judge.Violation) bool { return v.Kind == kind })
}

func (t *trial) strike(ctx context.Context, f *fault) error {
	// A burst that has begun to arrive has messages at every stage.
	before := t.judge.Tally()
	t.feed.burst(t.between(100, 100+300*min(t.share(), 5)))
	eventually(ctx, 100*time.Millisecond, func() bool { return t.judge.Tally().Sent > before.Sent+50 })
	time.Sleep(t.millis(0, 20))
	t.note("%s", f.name)
	t.turn = t.firstTurn + t.struck[f.name]
	t.reloading = reloading{wanted: t.reloads > 0 && t.random.IntN(t.reloads) == 0}
	if err := f.strike(t, ctx); err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	t.struck[f.name]++
	err := t.recover(ctx, f.name)
	if t.reloading.seen {
		t.withReload[f.name]++
	}
	if f.has(straggles) {
		t.judge.Straggled()
	}
	return err
}

// drain stops the feed, and waits until all that it sent has met its fate.
func (t *trial) drain(ctx context.Context, cause string) error {
	t.feed.setRate(0)
	last := t.feed.limit()
	return t.await(ctx, cause, func() bool { return t.judge.Tally().Sent >= last && t.judge.Settled() })
}

// conclude drains the route, and then has a fresh bridge count one of each fate. Those messages also bring out any
// repeat that hid behind the last one.
func (t *trial) conclude(ctx context.Context) error {
	settle := func(cause string) error {
		err := t.drain(ctx, cause)
		if err == nil {
			t.bridge.stop()
		}
		return err
	}
	if err := settle("the last fault"); err != nil {
		return err
	}
	first := t.judge.Tally().Sent + 1
	if err := t.bridge.start(); err != nil {
		return err
	}
	// The last must be one that arrives, to show that the others have been dealt with.
	last := first + judge.Period
	for last%judge.Period%200 < 2*partitions {
		last++
	}
	t.feed.burst(int(last - first + 1))
	if err := settle("a clean restart"); err != nil {
		return err
	}
	t.judge.Counted(first, last, t.bridge.counts("main"))
	return nil
}

func (t *trial) between(low, high int) int { return low + t.random.IntN(high-low+1) }

func (t *trial) millis(low, high int) time.Duration {
	return time.Duration(t.between(low, high)) * time.Millisecond
}
