package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

func (b running) reload(t *testing.T, disk *broker, routes ...bridge.Route) string {
	t.Helper()
	next, err := buildWith(disk, b.Name, routes...)
	must(t, err)
	changes, err := b.Reload(next)
	synctest.Wait()
	return fmt.Sprint(changes.Started, changes.Stopped, changes.Restarted, len(changes.Closed), err)
}

func edition(r bridge.Route, version string) bridge.Route {
	r.Version = version
	return r
}

// server is a listener whose address may be taken.
type server struct {
	bridge.Endpoint
	taken   bool
	replans int
}

func (s *server) Listen(bridge.Plan) error {
	if s.taken {
		return errors.New("the address is taken")
	}
	return nil
}

func (s *server) Replan(bridge.Plan) error {
	s.replans++
	return nil
}

func (s *server) Serve(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func listener(taken bool) (broker, *server) {
	b := queues("app")
	s := &server{Endpoint: b.Broker, taken: taken}
	b.peer.Endpoint = s
	return b, s
}

// unattended is a listener whose clients acknowledge nothing, so that a message waits there until it expires.
func unattended() broker {
	b, s := listener(false)
	s.Endpoint = clientless{s.Endpoint}
	return b
}

// attended is a listener whose clients acknowledge everything at once.
func attended() broker {
	b, s := listener(false)
	s.Endpoint = eager{s.Endpoint}
	return b
}

type eager struct{ bridge.Endpoint }

func (e eager) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	sink, err := e.Endpoint.OpenSink(ctx, p)
	return counter{sink, make(chan int, 100)}, err
}

type counter struct {
	bridge.Sink
	taken chan int
}

func (c counter) Offer(ctx context.Context, batch []bridge.Outbound) error {
	c.taken <- len(batch)
	return c.Send(ctx, batch)
}

func (c counter) Outcomes(ctx context.Context) ([]bridge.Outcome, error) {
	select {
	case n := <-c.taken:
		return slices.Repeat([]bridge.Outcome{accepted}, n), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type clientless struct{ bridge.Endpoint }

func (clientless) OpenSink(context.Context, bridge.Publication) (bridge.Sink, error) {
	return &waitingRoom{make(chan int64, 100)}, nil
}

type waitingRoom struct{ expiries chan int64 }

func (w *waitingRoom) Offer(_ context.Context, batch []bridge.Outbound) error {
	for _, o := range batch {
		if o.Expires != 0 {
			w.expiries <- o.Expires
		}
	}
	return nil
}

func (w *waitingRoom) Outcomes(ctx context.Context) ([]bridge.Outcome, error) {
	select {
	case at := <-w.expiries:
		clock.Sleep(ctx, time.Until(time.UnixMilli(at)))
	case <-ctx.Done():
	}
	return []bridge.Outcome{{Status: bridge.Rejected, Cause: message.Faultf(message.ReasonExpired, "expired")}}, ctx.Err()
}

func (*waitingRoom) Send(ctx context.Context, _ []bridge.Outbound) error {
	<-ctx.Done()
	return ctx.Err()
}

func (*waitingRoom) Close(context.Context) error { return nil }

func TestReload(t *testing.T) {
	bubble(t, "touches only what changed", func(t *testing.T) {
		calm, in, out := queues("calm"), queues("in"), queues("out")
		kept, changed := route("kept", calm.at("a"), calm.at("b")), route("changed", in.at("q"), out.at("x"))
		b := start(t, kept, changed, route("gone", in.at("g"), out.at("g")))
		in.publish("q", `{"text":"1"}`)
		opens := calm.Opens()
		changed.To = []bridge.Port{out.at("y")}
		expect(t, "changes", b.reload(t, nil, kept, changed, route("new", in.at("n"), out.at("n"))), "[new] [gone] [changed] 0 <nil>")
		for _, address := range []string{"q", "g", "n"} {
			in.publish(address, `{"text":"2"}`)
		}
		calm.publish("a", `{"text":"3"}`)
		expect(t, "sent", fmt.Sprint([]string{out.bodies("x"), out.bodies("y"), out.bodies("g"), out.bodies("n"), calm.bodies("b")}), "[1 2  2 3]")
		expect(t, "connections", calm.Opens(), opens)
		expect(t, "counted", b.Stats("changed").Delivered, 2)
	})
	bubble(t, "restarts the routes that share a source together", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		one, two := route("one", in.at("q"), out.at("x")), route("two", in.at("q"), out.at("y"))
		one.Store = bridge.Yes
		b := startWith(t, &disk, one, two)
		expect(t, "unchanged", b.reload(t, &disk, one, two), "[] [] [] 0 <nil>")
		expect(t, "changes", b.reload(t, &disk, one, edition(two, "2")), "[] [] [one two] 0 <nil>")
		in.publish("q", `{"text":"1"}`)
		expect(t, "sent", out.bodies("x")+out.bodies("y"), "11")
	})
	bubble(t, "leaves waiting messages at the source, and keeps a pause and a tap", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		b := start(t, r)
		must(t, b.Pause("r", true))
		in.count("q", 2)
		synctest.Wait()
		tap, err := b.Tap("r", nil)
		must(t, err)
		defer tap.Close()
		b.reload(t, nil, edition(r, "2"))
		b.expectState(t, "r", bridge.Paused, "", "1")
		must(t, b.Pause("r", false))
		seen, _ := sightings(tap)
		expect(t, "sent and seen", fmt.Sprint(out.bodies("x"), seen), `1 2[received "1" received "2" forwarded "1" forwarded "2"]`)
	})
	bubble(t, "keeps pending requests", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := route("r", askers.at("q"), service.at("svc"))
		r.Replies = "answers"
		b := start(t, r)
		askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"text":"?"}`)
		expect(t, "changes", b.reload(t, nil, edition(r, "2")), "[] [] [r r.replies] 0 <nil>")
		id := service.Messages("svc")[0].Headers.Get(message.MessageID)
		service.Publish("answers", message.Message{Headers: message.Fields{{Name: message.CorrelationID, Value: id}}, Body: message.Text("!")})
		synctest.Wait()
		expect(t, "answer", askers.bodies("a"), "!")
	})
	bubble(t, "keeps answers out of a source that is new", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := route("r", askers.at("q"), service.at("svc"))
		r.Replies, r.DeadLetter = "answers", new(service.at("dead"))
		b := start(t, r)
		expect(t, "changes", b.reload(t, nil, r, route("pay", askers.at("pay"), service.at("pay"))), "[pay] [] [] 0 <nil>")
		askers.publish("q", `{"headers":{"JMSReplyTo":"pay"},"text":"1"}`)
		expect(t, "dead", service.bodies("dead"), "1")
	})
	bubble(t, "goes back from a listener that cannot start", func(t *testing.T) {
		first, firstServer := listener(false)
		taken, _ := listener(true)
		again, _ := listener(false)
		out := queues("out")
		from := func(app broker) bridge.Route { return route("r", app.at("q"), out.at("x")) }
		b := start(t, from(first))
		expect(t, "same listener", b.reload(t, nil, edition(from(first), "2")), "[] [] [r] 0 <nil>")
		expect(t, "replans", firstServer.replans, 1)
		expect(t, "taken", b.reload(t, nil, from(taken)), "[] [] [] 1 app: the address is taken")
		expect(t, "back", b.reload(t, nil, from(again)), "[] [] [r] 0 <nil>")
		again.publish("q", `{"text":"1"}`)
		expect(t, "sent", out.bodies("x"), "1")
	})
	bubble(t, "is no stop, and does not delay one", func(t *testing.T) {
		slow, in, out, disk := queues("slow"), queues("in"), queues("out"), newDisk()
		wrapSources[slowToSettle](slow)
		changed, kept := route("changed", slow.at("q"), out.at("x")), route("kept", in.at("q"), out.at("y"))
		b := startWith(t, &disk, changed, kept)
		slow.publish("q", `{"text":"1"}`)
		next, err := buildWith(&disk, b.Name, edition(changed, "2"), kept)
		must(t, err)
		var calls sync.WaitGroup
		calls.Go(func() { _, _ = b.Reload(next) })
		b.expectState(t, "changed", bridge.Starting, "a reload", "")
		calls.Go(func() { _ = b.stop() })
		synctest.Wait()
		in.publish("q", `{"text":"too late"}`)
		calls.Wait()
		expect(t, "sent", out.bodies("x")+out.bodies("y"), "1")
	})
	bubble(t, "binds a source that had given up", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.peer.ReconnectAttempts = 0
		in.SetDown(true)
		r, other := route("r", in.at("q"), out.at("x")), route("other", out.at("a"), out.at("b"))
		b := start(t, r, other)
		b.expectState(t, "r", bridge.Stopped, "in:q", "")
		in.SetDown(false)
		expect(t, "changes", b.reload(t, nil, r, other), "[] [] [r] 0 <nil>")
		must(t, b.stop())
		expect(t, "too late", b.reload(t, nil, r), "[] [] [] 0 the bridge has stopped")
	})
}
