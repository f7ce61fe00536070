package main

import (
	"context"
	"errors"
	"strconv"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

// kill first has the target's answers go missing if there is to be a reload, so that this is still draining the route.
func (t *trial) kill(ctx context.Context) error {
	e := t.ends[1]
	if !t.reloading.wanted || e.link == nil {
		err := t.beginReload(ctx)
		t.bridge.kill()
		return errors.Join(err, t.startAgain(ctx))
	}
	err := errors.Join(t.afflict(ctx, e.link, e.unanswered()), t.beginReload(ctx))
	t.bridge.kill()
	return errors.Join(err, e.link.reset(), t.startAgain(ctx))
}

func (t *trial) killInRecovery(ctx context.Context) error {
	err := t.kill(ctx)
	for range t.between(1, 4) {
		err = errors.Join(err, sleep(ctx, t.millis(1, 300)))
		t.bridge.kill()
		err = errors.Join(err, t.startAgain(ctx))
	}
	return err
}

func (t *trial) stop(ctx context.Context) error {
	err := t.beginReload(ctx)
	t.bridge.stop()
	return errors.Join(err, t.startAgain(ctx))
}

// pauseAndReplace wakes a bridge after its replacement has started. That one must refuse to run if the first holds a
// port or a data directory; else the two contend until the first is killed. Any reload is the first one's, as it wakes.
func (t *trial) pauseAndReplace(ctx context.Context) error {
	old, replacement := t.bridge.process, new(process)
	old.mayExit.Store(true) // it may learn that it has been replaced
	old.signal(syscall.SIGSTOP)
	replacement.mayExit.Store(true)
	var err error
	if t.reloading.wanted {
		err = t.reload()
	}
	t.bridge.admin = t.ports.take()
	err = errors.Join(err, t.bridge.startAs(replacement), sleep(ctx, t.millis(1000, 2500)))
	old.signal(syscall.SIGCONT)
	err = errors.Join(err, t.until(ctx, errNotRestarted.Error(), t.reloaded), sleep(ctx, t.millis(200, 1200)))
	if t.hasDataDir() || t.ends[0].listens() || t.ends[1].listens() {
		if t.hasDataDir() && !eventually(ctx, hopeless, func() bool { return !replacement.running() }) {
			t.judge.Violate(judge.Misbehaved, "two bridges ran on one data directory")
		}
		t.bridge.kill()
	}
	old.end(syscall.SIGKILL, lab.Patience)
	if replacement.mayExit.Store(false); !replacement.running() {
		err = errors.Join(err, t.bridge.start())
	}
	return err
}

// jumpClock sets the bridge's wall clock wrong by up to two days, and then right again.
func (t *trial) jumpClock(ctx context.Context) error {
	skew := time.Duration(t.between(-48*3600, 48*3600)) * time.Second
	t.note("  by %s", skew)
	return errors.Join(t.skewClock(skew), t.linger(ctx, 500, 1500), t.skewClock(0))
}

func (t *trial) skewClock(by time.Duration) error {
	return replaceFile(t.bridge.base+".clock", strconv.Itoa(int(by.Seconds())))
}
