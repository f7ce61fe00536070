package bridge_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

const (
	backlogLength = 1000
	fullWindow    = 128 // messages of a backlog
)

var backlogBody = message.Body{Kind: message.BytesBody, Data: make([]byte, 64<<10)}

// backlog is a source of large messages, each with its own key, that come one in a millisecond.
type backlog struct {
	bridge.Endpoint
	subscription       bridge.Subscription
	delivered, settled atomic.Int64
}

func (b *backlog) OpenSource(_ context.Context, s bridge.Subscription) (bridge.Source, error) {
	b.subscription = s
	return b, nil
}

func (b *backlog) Receive(ctx context.Context) ([]message.Message, error) {
	if b.delivered.Load() == backlogLength || !clock.Sleep(ctx, time.Millisecond) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return []message.Message{{Key: strconv.AppendInt(nil, b.delivered.Add(1), 10), Body: backlogBody}}, nil
}

func (b *backlog) Settle(n int)                { b.settled.Add(int64(n)) }
func (b *backlog) Close(context.Context) error { return nil }

// backlogs returns n routes to a target, and their sources.
func backlogs(n int, to bridge.Port) (routes []bridge.Route, sources []*backlog) {
	for i := range n {
		in := queues("in" + strconv.Itoa(i))
		source := &backlog{Endpoint: in.Broker}
		in.peer.Endpoint = source
		routes, sources = append(routes, route("r"+strconv.Itoa(i), in.at("q"), to)), append(sources, source)
	}
	return routes, sources
}

func TestBacklogsShareTheReadingAhead(t *testing.T) {
	stalled := func() broker {
		out := queues("out")
		out.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) { return false, full, nil })
		return out
	}
	bubble(t, "a lone route fills its window", func(t *testing.T) {
		routes, sources := backlogs(1, stalled().at("x"))
		start(t, routes...)
		later()
		expect(t, "read", sources[0].delivered.Load(), fullWindow)
	})
	bubble(t, "64 routes take a few windows together, and lose nothing", func(t *testing.T) {
		out := stalled()
		routes, sources := backlogs(64, out.at("x"))
		start(t, routes...)
		later()
		for _, s := range sources {
			expect(t, "its share", s.subscription.ReadAhead(), 256<<10)
			expect(t, "read no more than two shares", s.delivered.Load() <= 8, true)
		}
		out.SetJudge(nil)
		later()
		for _, s := range sources {
			expect(t, "settled", s.settled.Load(), backlogLength)
		}
	})
	bubble(t, "but not one whose broker drops a backlog", func(t *testing.T) {
		routes, sources := backlogs(64, stalled().at("x"))
		sources[0].Endpoint = newBroker("impatient", bridge.Traits{DropsBacklog: true}).Broker
		start(t, routes...)
		later()
		expect(t, "read", sources[0].delivered.Load(), fullWindow)
	})
	bubble(t, "a target that works gets the whole window beside one that does not", func(t *testing.T) {
		working := queues("working")
		routes, _ := backlogs(64, stalled().at("x"))
		routes[0].To = append(routes[0].To, working.at("x"))
		start(t, routes...)
		later()
		expect(t, "delivered", len(working.Messages("x")), fullWindow)
	})
	bubble(t, "so do the keys behind one that waits", func(t *testing.T) {
		picky := queues("picky")
		picky.SetJudge(func(m *message.Message) (bool, bridge.Outcome, error) {
			if string(m.Key) == "1" {
				return false, full, nil
			}
			return true, accepted, nil
		})
		routes, _ := backlogs(64, stalled().at("x"))
		routes[0].To, routes[0].Order = []bridge.Port{picky.at("x")}, bridge.ByKey
		start(t, routes...)
		later()
		expect(t, "delivered", len(picky.Messages("x")), fullWindow-1)
	})
	bubble(t, "routes that stand still take no share from others", func(t *testing.T) {
		late := stalled()
		late.peer.Name, late.peer.Location = "late", "late"
		routes, sources := backlogs(64, stalled().at("x"))
		routes[0].To = []bridge.Port{late.at("x")}
		start(t, routes...)
		later()
		late.SetJudge(nil)
		later()
		expect(t, "its share", sources[0].subscription.ReadAhead(), 8<<20)
	})
}
