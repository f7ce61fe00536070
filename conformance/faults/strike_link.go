package main

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

func (t *trial) anyDirection() stream.Direction {
	d := stream.Direction(t.random.IntN(int(stream.NumDirections)))
	t.note("  %s", d)
	return d
}

func (t *trial) cutInMidFrame(ctx context.Context) error {
	var w weather
	e, d := t.anyEnd(), t.anyDirection()
	if w.cut[d] = t.between(1, 1<<t.between(6, 16)); d == e.answers() {
		w.cut[d] = 1 + w.cut[d]%64 // little goes that way
	}
	return errors.Join(t.afflict(ctx, e.link, w), t.linger(ctx, 100, 700), e.link.reset())
}

// afflict sets a link's weather, and sends messages until that has met some traffic.
func (t *trial) afflict(ctx context.Context, l *link, w weather) error {
	before := l.harmed.Load()
	l.set(w)
	t.feed.burst(200)
	return t.until(ctx, "the fault met no traffic", func() bool { return l.harmed.Load() > before })
}

// leaveHalfOpen kills the link's connections and tells neither end. New ones work, but the old stay dead and open until
// traffic has found its own way.
func (t *trial) leaveHalfOpen(ctx context.Context) error {
	link := t.anyEnd().link
	err := errors.Join(t.afflict(ctx, link, weather{deadBefore: time.Now().Add(time.Hour)}), t.linger(ctx, 1000, 2000))
	link.set(weather{deadBefore: time.Now()})
	defer link.set(weather{})
	if err != nil {
		return err
	}
	return t.recover(ctx, "half-open")
}

// silence holds one direction back, for less than the ends' timeouts or for more.
func (t *trial) silence(ctx context.Context) error {
	var w weather
	link := t.anyEnd().link
	w.hold[t.anyDirection()] = true
	defer link.set(weather{})
	return errors.Join(t.afflict(ctx, link, w), t.linger(ctx, 300, 10_000))
}

func (e *end) unanswered() (w weather) {
	w.drop[e.answers()] = true
	return w
}

func (t *trial) loseAcks(ctx context.Context) error {
	e := t.anyEnd()
	return errors.Join(t.afflict(ctx, e.link, e.unanswered()), t.linger(ctx, 200, 900), e.link.reset())
}

func (t *trial) slowDown(ctx context.Context) error {
	link := t.anyEnd().link
	defer link.set(weather{})
	return errors.Join(t.afflict(ctx, link, weather{delay: t.millis(5, 80)}), t.linger(ctx, 1000, 2500))
}

var targetDownPattern = regexp.MustCompile(`(?m)^crossmq_route_state\{.*route="main".*state="target_down".*\} 1$`)

// shutDeadLetters lasts until a letter has made its way through any backlog, and holds the route up.
func (t *trial) shutDeadLetters(ctx context.Context) error {
	link := t.ends[2].link
	link.shut()
	t.feed.burst(judge.Period)
	return errors.Join(t.until(ctx, "no dead letter had to wait", func() bool {
		time.Sleep(10 * tick) // a scrape takes its toll
		metrics, _ := t.bridge.metrics()
		return targetDownPattern.Match(metrics)
	}), t.linger(ctx, 500, 2000), link.open())
}
