package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// trial is one bridge at work on a cell, between new addresses, with a verifier at the target.
type trial struct {
	lab      *lab.Lab
	cell     cell
	from, to place
	in, out  string
	verifier *verifier
	dir      string
	config   string // the file's path
	process         // 0 if nothing is measured
	bridged  bool   // the process is ours, and stands between in and out
	started  time.Time
	timeout  *time.Timer // fails the trial

	log     *os.File
	running sync.WaitGroup
	undo    []func() error // run last to first, once the processes are gone
}

// withTrial sets up a trial of n messages, runs act, and removes all that it made.
// act's context ends if the bridge or the verifier fails.
func withTrial(ctx context.Context, l *lab.Lab, b bridge, c cell, n int, act func(context.Context, *trial) error) (err error) {
	t := &trial{lab: l, cell: c, in: lab.Name("bench"), out: lab.Name("bench"), bridged: b.command != nil}
	if t.dir, err = os.MkdirTemp("", "crossmq-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(t.dir)
	if t.log, err = os.Create(filepath.Join(t.dir, "log")); err != nil {
		return err
	}
	defer t.log.Close()
	ctx, fail := context.WithCancelCause(ctx)
	t.timeout = time.AfterFunc(patience(n), func() { fail(errors.New("not every message arrived in time")) })
	defer t.timeout.Stop()
	defer func() {
		fail(err)
		t.running.Wait()
		if err != nil {
			log, _ := os.ReadFile(t.log.Name())
			err = fmt.Errorf("%w\n%s", context.Cause(ctx), log[max(0, len(log)-2000):])
		}
		for _, undo := range slices.Backward(t.undo) {
			err = errors.Join(err, undo())
		}
	}()
	t.verifier = newVerifier(newWorkload(c.shape, b.warmUp(c), n), n, fail)
	if err := t.setUp(ctx, b); err != nil {
		return err
	}
	return act(ctx, t)
}

func patience(messages int) time.Duration {
	return 2*time.Minute + time.Duration(messages)*time.Millisecond
}

func (t *trial) setUp(ctx context.Context, b bridge) (err error) {
	if t.from, err = t.open(ctx, t.cell.from, t.in); err != nil {
		return err
	}
	if !t.bridged {
		t.to, t.out, t.process = t.from, t.in, b.broker
		return t.watch(ctx)
	}
	if t.to, err = t.open(ctx, t.cell.to, t.out); err != nil {
		return err
	}
	if !t.to.listener {
		err = t.watch(ctx)
	}
	if err == nil && b.prepare != nil {
		err = b.prepare(ctx, t)
	}
	if err != nil {
		return err
	}
	if t.config, err = t.write("config.yaml", b.config(t)); err != nil {
		return err
	}
	t.started = time.Now()
	if t.process, err = t.start(ctx, b.env, slices.Concat(b.command, []string{t.config})...); err != nil || !t.to.listener {
		return err
	}
	if err := awaitListener(ctx, t.to.url); err != nil {
		return err
	}
	return t.watch(ctx)
}

func (t *trial) watch(ctx context.Context) error {
	subscribed, to := make(chan struct{}), t.to.client
	t.running.Go(func() { t.verifier.fail(to.watch(ctx, t.out, t.verifier, func() { close(subscribed) })) })
	return await(ctx, subscribed)
}

// write makes a file in the trial's folder, and returns its path.
func (t *trial) write(name, text string) (string, error) {
	path := filepath.Join(t.dir, name)
	return path, os.WriteFile(path, []byte(text), 0o600)
}

// start runs a program in the trial's folder. Its process group is killed when the trial ends, which its own end causes.
func (t *trial) start(ctx context.Context, env []string, command ...string) (process, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = t.dir, append(os.Environ(), env...), t.log, t.log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	t.running.Go(func() {
		t.verifier.fail(errors.Join(fmt.Errorf("%s ended", filepath.Base(command[0])), cmd.Wait()))
		_ = cmd.Cancel() // for children that outlive it, if there are any
	})
	return process(cmd.Process.Pid), nil
}

func await[T any](ctx context.Context, event <-chan T) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// connect sends probes until one has crossed in each stream.
func (t *trial) connect(ctx context.Context) error {
	if err := awaitListener(ctx, t.from.url); err != nil {
		return err
	}
	for {
		if err := t.send(ctx, probe+1-t.cell.streams(), probe); err != nil {
			return err
		}
		select {
		case <-t.verifier.probed:
			return nil
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func (t *trial) send(ctx context.Context, first, last int) error {
	return t.from.load(ctx, t.from.inlet+t.in, first, last)
}

// load sends the messages of the current round.
func (t *trial) load(ctx context.Context) error {
	return t.send(ctx, t.verifier.first, t.verifier.last)
}

// pause stops the bridge, or with none the verifier.
func (t *trial) pause() error {
	if !t.bridged {
		t.verifier.Lock()
		return nil
	}
	return syscall.Kill(-int(t.process), syscall.SIGSTOP)
}

func (t *trial) resume() error {
	if !t.bridged {
		t.verifier.Unlock()
		return nil
	}
	return syscall.Kill(-int(t.process), syscall.SIGCONT)
}

// pileUp pauses, and loads the round's messages. Unless it fails, resume must follow.
func (t *trial) pileUp(ctx context.Context) error {
	if err := errors.Join(t.pause(), t.load(ctx)); err != nil {
		return errors.Join(err, t.resume())
	}
	return nil
}
