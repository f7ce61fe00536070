package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/disk"
	"github.com/crossmq/crossmq/conformance/faults/judge"
)

// losePower first has a backlog build up in any store, every other time, since what was delivered cannot be lost.
func (t *trial) losePower(ctx context.Context) error {
	if !t.store || t.struck["power-loss"]%2 == 1 {
		return t.cutPower(ctx)
	}
	open, err := t.buildBacklog(ctx)
	if err != nil {
		return err
	}
	return errors.Join(t.cutPower(ctx), open())
}

// crashOnSlowDisk ends the bridge as a backlog drains, by a loss of power and by a kill in turn.
func (t *trial) crashOnSlowDisk(ctx context.Context) error {
	open, err := t.buildBacklog(ctx)
	if err != nil {
		return err
	}
	before := t.judge.Progress()
	err = errors.Join(sleep(ctx, t.millis(50, 200)), t.disk.SetSlow(true), open())
	err = errors.Join(err, t.until(ctx, "the backlog did not drain", func() bool { return t.judge.Progress() > before }), sleep(ctx, t.millis(0, 500)))
	if t.turn%2 == 0 {
		return errors.Join(err, t.cutPower(ctx), t.disk.SetSlow(false))
	}
	return errors.Join(err, t.kill(ctx), t.disk.SetSlow(false))
}

// buildBacklog has the source take messages that the first target cannot, until open is called.
func (t *trial) buildBacklog(ctx context.Context) (open func() error, err error) {
	if open, err = t.shutTarget(); err != nil {
		return nil, err
	}
	backlog := t.judge.Tally().Sent + 100
	t.feed.burst(300)
	return open, t.until(ctx, "no backlog was taken", func() bool { return t.judge.Tally().Acked >= backlog })
}

// shutTarget has the first target take nothing until open is called.
func (t *trial) shutTarget() (open func() error, err error) {
	e := t.ends[1]
	if e.link != nil {
		e.link.shut()
		return e.link.open, nil
	}
	lock, err := e.client.(*fileClient).lock()
	t.atEnd(func() { _ = lock.Close() }) // in case the fault fails
	return lock.Close, err
}

func (t *trial) cutPower(ctx context.Context) error {
	reloadErr := t.beginReload(ctx)
	t.bridge.kill()
	changed, err := t.disk.PowerLoss(t.random.Uint64())
	if t.note("  changed %d files", changed); changed > 0 {
		t.discards.Add(1)
	}
	return errors.Join(reloadErr, err, t.startAgain(ctx))
}

func (t *trial) refuseWrites(ctx context.Context, set func(bool) error) error {
	before := t.disk.Refusals()
	err := set(true)
	err = errors.Join(err, t.until(ctx, "the disk refused nothing", func() bool { return t.disk.Refusals() > before }))
	return errors.Join(err, t.linger(ctx, 100, 1000), set(false))
}

// failSync ends with a loss of power, since only that shows whether the bridge trusted the sync.
func (t *trial) failSync(ctx context.Context) error {
	if err := t.refuseWrites(ctx, t.disk.SetSyncFailing); err != nil {
		return err
	}
	if err := t.recover(ctx, "failed-sync"); err != nil {
		return err
	}
	return t.cutPower(ctx)
}

// damage harms a backlog at rest. The bridge must name the place, and lose no other message after a salvage.
func (t *trial) damage(ctx context.Context, harm func(seed uint64) (disk.Damage, error)) error {
	open, err := t.shutTarget()
	if err != nil {
		return err
	}
	t.feed.burst(300)
	backlog := t.judge.Tally().Sent + 300
	err = t.until(ctx, "no backlog was stored", func() bool {
		return t.judge.Tally().Acked >= backlog && t.stored(backlog)
	})
	t.bridge.kill()
	if err != nil {
		return err
	}
	// A clean stop makes it known that the backlog was synced. Without that, damage at its end passes for a torn write.
	if err := errors.Join(t.bridge.start(), t.bridge.awaitLog(ctx, "source connected", 1)); err != nil {
		return err
	}
	t.bridge.stop()
	damage, err := harm(t.random.Uint64())
	if err != nil {
		return err
	}
	t.note("  %s at %d, %d messages", damage.File, damage.Offset, damage.Records)
	for _, n := range t.judge.NumbersIn(damage.Bytes) {
		t.judge.Excuse(n, n)
	}
	if err := errors.Join(open(), t.bridge.start()); err != nil {
		return err
	}
	if t.until(ctx, "", func() bool { return damage.Reported(t.bridge.log()) }) != nil {
		t.judge.Violate(judge.Misbehaved, "the log does not name the damage in %s at %d", damage.File, damage.Offset)
	}
	if err := t.reloadThrough(ctx); err != nil {
		return err
	}
	if err := damage.Salvage(t.binary, t.bridge.base+".yaml"); err != nil {
		t.judge.Violate(judge.Misbehaved, "salvage: %v", err)
	}
	return nil
}

// stored reports whether a segment holds message n or a later one.
func (t *trial) stored(n uint64) bool {
	time.Sleep(5 * tick) // they are large
	segments, _ := filepath.Glob(t.bridge.base + ".data/queues/*/*.seg")
	return slices.ContainsFunc(segments, func(path string) bool {
		data, _ := os.ReadFile(path)
		return slices.ContainsFunc(t.judge.NumbersIn(data), func(found uint64) bool { return found >= n })
	})
}
