package bridge_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
)

// persistent is a target whose every Send rides out a failure for 90 seconds, and says so after a silence.
type persistent struct {
	bridge.Endpoint
	bridge.Sink
	retrying func(error)
	silence  time.Duration
}

func (p persistent) OpenSink(ctx context.Context, publication bridge.Publication) (_ bridge.Sink, err error) {
	p.retrying = publication.Retrying
	p.Sink, err = p.Endpoint.OpenSink(ctx, publication)
	return p, err
}

func (p persistent) Send(ctx context.Context, batch []bridge.Outbound) error {
	time.Sleep(p.silence)
	p.retrying(errors.New("the certificate has expired"))
	if !clock.Sleep(ctx, 90*time.Second) {
		return ctx.Err()
	}
	return p.Sink.Send(ctx, batch)
}

func TestSinkThatRetriesByItself(t *testing.T) {
	bubble(t, "gives the route its cause until it succeeds", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.peer.Endpoint = persistent{Endpoint: out.Broker}
		b := start(t, route("r", in.at("q"), out.at("x")))
		in.count("q", 1)
		later()
		b.expectState(t, "r", bridge.TargetDown, "the certificate has expired", "1")
		later()
		b.expectState(t, "r", bridge.Running, "", "")
	})
	bubble(t, "holds a drain up for only a few seconds", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.peer.Endpoint = persistent{Endpoint: out.Broker}
		in.count("q", 1)
		b, began := start(t, route("r", in.at("q"), out.at("x"))), time.Now()
		expect(t, "stop", b.stop(), nil)
		expect(t, "time", time.Since(began), 3*time.Second)
		expect(t, "settled", in.Settled("q"), 0)
	})
	bubble(t, "does so too if it begins to fail late in the drain", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.peer.Endpoint = persistent{Endpoint: out.Broker, silence: 4 * time.Second}
		in.count("q", 1)
		b, began := start(t, route("r", in.at("q"), out.at("x"))), time.Now()
		expect(t, "stop", b.stop(), nil)
		expect(t, "time", time.Since(began), 6*time.Second)
	})
}
