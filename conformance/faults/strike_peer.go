package main

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

func restartOf(p peer, signals ...syscall.Signal) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		name, signal := p.brokers()[t.random.IntN(len(p.brokers()))], signals[t.random.IntN(len(signals))]
		o := t.outages[p]
		o.turn.Lock()
		defer o.turn.Unlock()
		o.set(true)
		defer o.set(false)
		t.note("  %s %s", name, signal)
		return errors.Join(t.rig.Stop(name, signal), t.linger(ctx, 100, 500), t.rig.Start(ctx, name))
	}
}

func (t *trial) killFarBridge(ctx context.Context) error {
	far := t.endOf(farBridge).far
	far.kill()
	return errors.Join(t.linger(ctx, 10, 500), far.start())
}

func (t *trial) moveLeaders(ctx context.Context) error {
	c := t.endOf(kafka).client.(*kafkaClient)
	return errors.Join(t.insist(ctx, func() error { return c.moveLeaders(ctx) }), t.linger(ctx, 10, 100))
}

func (t *trial) kafkaSource() *kafkaClient { return t.ends[0].client.(*kafkaClient) }

func (t *trial) rebalance(ctx context.Context) error {
	return t.kafkaSource().intrude(ctx, func() error { return t.linger(ctx, 100, 1500) })
}

func (t *trial) abortTransaction(ctx context.Context) error {
	open := func() error { return t.linger(ctx, 50, 500) }
	return t.insist(ctx, func() error { return t.kafkaSource().abort(ctx, t.judge.Aborted(), open) })
}

// outrunRetention deletes records while the bridge is down. It must say so, and go on. The route drains first, so that
// only the records which it never read are excused.
func (t *trial) outrunRetention(ctx context.Context) error {
	if err := t.drain(ctx, "a burst"); err != nil {
		return err
	}
	t.bridge.kill()
	read := t.judge.Tally().Sent
	unread := read + 100
	t.feed.burst(100)
	excuse := func(last uint64) { t.judge.Excuse(read+1, last) }
	if err := errors.Join(
		t.until(ctx, "nothing was sent", func() bool { return t.judge.Tally().Acked >= unread }),
		t.insist(ctx, func() error { return t.kafkaSource().trim(ctx, excuse) }),
		t.startAgain(ctx),
	); err != nil {
		return err
	}
	t.feed.setRate(t.rate())
	if err := t.recover(ctx, "retention"); err != nil {
		return err
	}
	if !strings.Contains(t.bridge.log(), "records were deleted before they were read") {
		t.judge.Violate(judge.Uncounted, "the log does not say that records were deleted unread")
	}
	return nil
}

// takeSessionOver usurps the bridge's client id at its broker, or an application's at the bridge.
func (t *trial) takeSessionOver(ctx context.Context) error {
	e := t.endOf(mosquitto, mqttApp)
	id := e.address
	if e.listens() && e.name == source {
		id = e.mqtt.writerID()
	} else if e.listens() {
		id = e.mqtt.readerID()
	}
	held := func() error { return t.linger(ctx, 10, 500) }
	return t.insist(ctx, func() error { return e.mqtt.usurp(ctx, id, held) })
}
