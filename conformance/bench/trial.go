package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crossmq/crossmq/conformance/lab"
)

// trial is one bridge process between two new addresses, with a verifier at the target.
type trial struct {
	pair
	in, out  string
	verifier *verifier
	config   string // the file's path
	process  *os.Process
	started  time.Time
}

// withTrial sets up a trial of n messages, runs act, and removes all that it
// made. The bridge is told of the brokers in seen, which may be stand-ins for
// those of p. act's context ends if the bridge or the verifier fails.
func withTrial(ctx context.Context, b bridge, p, seen pair, n int, act func(context.Context, *trial) error) (err error) {
	t := &trial{pair: p, in: lab.Name("bench"), out: lab.Name("bench")}
	for address, broker := range map[string]broker{t.in: p.from, t.out: p.to} {
		if broker.create == nil {
			continue
		}
		if err := broker.create(ctx, address); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, broker.remove(context.Background(), address)) }()
	}
	dir, err := os.MkdirTemp("", "crossmq-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t.config = filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(t.config, []byte(b.config(seen, t.in, t.out)), 0o600); err != nil {
		return err
	}

	limit := time.Minute + time.Duration(n)*time.Millisecond
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not every message arrived within %v", limit))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	var log bytes.Buffer
	var running sync.WaitGroup
	defer func() {
		fail(err)
		running.Wait()
		if err != nil {
			err = fmt.Errorf("%w\n%s", context.Cause(ctx), log.Bytes()[max(0, log.Len()-2000):])
		}
	}()

	t.verifier = newVerifier(n, fail)
	subscribed := make(chan struct{})
	running.Go(func() { fail(p.to.watch(ctx, t.out, t.verifier, func() { close(subscribed) })) })
	if err := await(ctx, subscribed); err != nil {
		return err
	}
	if b.prepare != nil {
		if err := b.prepare(ctx, t); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(ctx, b.command[0], slices.Concat(b.command[1:], []string{t.config})...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), b.env...), &log, &log
	t.started = time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	running.Go(func() { fail(errors.Join(errors.New("the bridge ended"), cmd.Wait())) })
	t.process = cmd.Process
	return act(ctx, t)
}

func await[T any](ctx context.Context, event <-chan T) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// connect sends probes until one has crossed the bridge.
func (t *trial) connect(ctx context.Context) error {
	for {
		if err := t.from.load(ctx, t.in, probe, probe); err != nil {
			return err
		}
		select {
		case <-t.verifier.probed:
			return nil
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// cpu returns the user and system time that the bridge has used.
func (t *trial) cpu() (time.Duration, error) {
	const scheduledTime = 2 // as clock_getcpuclockid(3) makes a clock's id on Linux
	var now unix.Timespec
	err := unix.ClockGettime(int32(^t.process.Pid<<3|scheduledTime), &now)
	return time.Duration(now.Nano()), err
}

// peakMiB returns the most resident memory that the bridge has had.
func (t *trial) peakMiB() (float64, error) { return t.statusMiB("VmHWM:") }

func (t *trial) statusMiB(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", t.process.Pid))
	if err != nil {
		return 0, err
	}
	_, figure, _ := strings.Cut(string(status), field)
	var kib float64
	_, err = fmt.Sscan(figure, &kib)
	return kib / 1024, err
}
