package main

import (
	"context"
	"errors"
	"regexp"
	"syscall"
)

var (
	errNotRestarted = errors.New("a reload did not restart the route")
	restartPattern  = regexp.MustCompile(`restarted=\[main`)
)

// reloading is what a trial knows of reloads during its present fault.
type reloading struct {
	wanted bool // one is to come in the middle of the fault
	seen   bool // one has restarted the route

	// The last one, until it is seen to have ended:
	in   *process
	done func() bool
}

// reload changes the route and signals the bridge, which must be far enough along to take that. It does not wait.
func (t *trial) reload() error {
	t.note("  with a reload")
	t.edition++
	t.reloading.in, t.reloading.done = t.bridge.process, t.bridge.expect(restartPattern)
	err := t.configure()
	t.bridge.signal(syscall.SIGHUP)
	return err
}

// reloaded reports whether no reload is under way.
func (t *trial) reloaded() bool {
	r := &t.reloading
	if r.in != nil && r.in.running() {
		if !r.done() {
			return false
		}
		r.seen = true
	}
	r.in = nil
	return true
}

// linger lets a fault last for so many milliseconds, with any reload in the middle. It then takes the bridge's measure.
func (t *trial) linger(ctx context.Context, low, high int) error {
	half := t.millis(low, high) / 2
	err := sleep(ctx, half)
	if t.reloading.wanted {
		err = errors.Join(err, t.reload())
	}
	if err = errors.Join(err, sleep(ctx, half)); err == nil {
		t.measure("during a fault")
	}
	return err
}

// reloadThrough waits for the end of any reload.
func (t *trial) reloadThrough(ctx context.Context) error {
	if !t.reloading.wanted {
		return nil
	}
	return errors.Join(t.reload(), t.until(ctx, errNotRestarted.Error(), t.reloaded))
}

// beginReload gives any reload a few milliseconds, after which the caller ends the bridge. A route with messages that
// it cannot deliver is then still draining.
func (t *trial) beginReload(ctx context.Context) error {
	if !t.reloading.wanted {
		return nil
	}
	err := errors.Join(t.reload(), sleep(ctx, t.millis(1, 1<<t.between(2, 8))))
	if !t.reloaded() {
		t.note("  which is cut short")
		t.cutShort.Add(1)
	}
	return err
}

// startAgain starts the bridge, and has any reload meet its recovery.
func (t *trial) startAgain(ctx context.Context) error {
	if err := t.bridge.start(); err != nil || !t.reloading.wanted {
		return err
	}
	if err := t.bridge.awaitLog(ctx, "admin address is open", 1); err != nil { // any earlier, SIGHUP could end it
		return err
	}
	return t.reload()
}
