package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/selector"
	"github.com/crossmq/crossmq/message"
)

func (b running) status(route string) bridge.RouteStatus {
	synctest.Wait()
	for _, s := range b.Status() {
		if s.Name == route {
			return s
		}
	}
	return bridge.RouteStatus{}
}

func (b running) expectState(t *testing.T, route string, state bridge.State, cause, stuck string) {
	t.Helper()
	s, at := b.status(route), ""
	if m := b.Stuck(route); m != nil {
		at = string(m.Body.Data)
	}
	if s.State != state || !strings.Contains(s.Cause, cause) || at != stuck {
		t.Errorf("got %s (%s) at %q, want %s (%s) at %q", s.State, s.Cause, at, state, cause, stuck)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type slowToSettle struct{ bridge.Source }

func (s slowToSettle) Settle(n int) {
	time.Sleep(time.Second)
	s.Source.Settle(n)
}

func TestStatus(t *testing.T) {
	bubble(t, "counts a message once for the source and once for each target", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		b := start(t, route("r", in.at("q"), out.at("x"), out.at("y")))
		s := b.status("r")
		expect(t, "traffic", s.Traffic, bridge.Traffic{Received: 3, ReceivedBytes: 3, DeliveredBytes: 6})
		expect(t, "timed", s.Latency.Counts[0], 6)
		b.expectState(t, "r", bridge.Running, "", "")
	})
	bubble(t, "a target that is down, and comes back with nothing to send", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.SetDown(true)
		b := start(t, route("r", in.at("q"), out.at("x")))
		b.expectState(t, "r", bridge.TargetDown, "out:x", "")
		out.SetDown(false)
		later()
		b.expectState(t, "r", bridge.Running, "", "")
	})
	bubble(t, "messages that wait", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		b := start(t, route("r", in.at("q"), out.at("x")))
		out.SetDown(true)
		in.count("q", 3)
		later()
		b.expectState(t, "r", bridge.TargetDown, "out:x", "1")
		s := b.status("r")
		expect(t, "waiting", fmt.Sprint(s.InFlight, s.Waiting, time.Since(s.Since)), "3 1m0s 1m0s")
		out.SetDown(false)
		later()
		b.expectState(t, "r", bridge.Running, "", "")
		expect(t, "over a minute", b.status("r").Latency.Counts[len(bridge.LatencyBounds)], 3)
	})
	bubble(t, "a source that is down", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		b := start(t, route("r", in.at("q"), out.at("x")))
		in.SetDown(true)
		b.expectState(t, "r", bridge.SourceDown, "", "")
	})
	bubble(t, "held, until the target is mended", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		out.on("2", 2, false, refused, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.Order = bridge.Strict
		b := start(t, r)
		b.expectState(t, "r", bridge.Held, "field x is no good", "2")
		later()
		b.expectState(t, "r", bridge.Running, "", "")
	})
	bubble(t, "a dead_letter that is down", func(t *testing.T) {
		in, out, dead := queues("in"), queues("out"), queues("dead")
		in.count("q", 1)
		out.on("1", -1, false, refused, nil)
		dead.SetDown(true)
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(dead.at("d"))
		b := start(t, r)
		b.expectState(t, "r", bridge.TargetDown, "dead:d", "1")
		dead.SetDown(false)
		later()
		b.expectState(t, "r", bridge.Running, "", "")
	})
	bubble(t, "an exit that never decides", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		r := route("r", in.at("q"), out.at("x"))
		r.Exits = verdictOn("2", bridge.Again, -1)
		b := start(t, r)
		later()
		b.expectState(t, "r", bridge.Held, "an exit", "2")
	})
	bubble(t, "a route that stands because another of its source does", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		one, two := route("one", in.at("q"), out.at("x")), route("two", in.at("q"), out.at("y"))
		one.MaxInFlight = 4
		b := start(t, one, two)
		must(t, b.Pause("one", true))
		in.count("q", 1)
		b.expectState(t, "two", bridge.Running, "route one", "")
		in.count("q", 9)
		later()
		b.expectState(t, "two", bridge.Held, "route one", "")
		must(t, b.Pause("one", false))
		expect(t, "cause", b.status("two").Cause, "")
		expect(t, "running for", time.Since(b.status("one").Since), 0)
	})
	bubble(t, "a receive exit holds every route of its source, and none can store", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		in.peer.ReceiveExits = verdictOn("1", bridge.Again, -1)
		one, two := route("one", in.at("q"), out.at("x")), route("two", in.at("q"), out.at("y"))
		two.Store = bridge.Yes
		out.SetDown(true)
		b := startWith(t, &disk, one, two)
		expect(t, "blocked by its target", b.status("two").Blocked, false)
		out.SetDown(false)
		in.count("q", 1)
		later()
		b.expectState(t, "two", bridge.Held, "an exit", "")
		expect(t, "blocked", b.status("two").Blocked, true)
	})
	bubble(t, "order: key gives the target's reason", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 1)
		out.on("1", -1, false, bridge.Outcome{Status: bridge.Retry, Cause: errors.New("the queue is full")}, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.Order = bridge.ByKey
		b := start(t, r)
		b.expectState(t, "r", bridge.TargetDown, "the queue is full", "1")
		out.SetJudge(nil)
		later()
		b.expectState(t, "r", bridge.Running, "", "")
	})
	bubble(t, "does not wait for a source that is slow to settle", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		wrapSources[slowToSettle](in)
		b := start(t, route("r", in.at("q"), out.at("x")))
		in.count("q", 1)
		expect(t, "delivered", b.status("r").Delivered, 1)
		later()
	})
	bubble(t, "accepted losses", func(t *testing.T) {
		in, out := queues("in"), newBroker("out", bridge.Traits{Headerless: true})
		r := route("r", in.at("q"), out.at("x"))
		r.AcceptLoss = true
		b := start(t, r)
		in.publish("q", `{"text":"bare"}`, `{"properties":{"a":1},"text":"rich"}`)
		expect(t, "losses", b.status("r").AcceptedLosses, 1)
	})
}

// creditless is a broker that sends whatever it has, as to an MQTT subscriber at QoS 0.
type creditless struct{ bridge.Endpoint }

func (c creditless) OpenSource(ctx context.Context, s bridge.Subscription) (bridge.Source, error) {
	s.Window = 1000
	return c.Endpoint.OpenSource(ctx, s)
}

type slowToConnect struct{ bridge.Endpoint }

func (s slowToConnect) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	time.Sleep(10 * time.Second)
	return s.Endpoint.OpenSink(ctx, p)
}

func TestPause(t *testing.T) {
	for _, order := range []bridge.Order{bridge.Pipelined, bridge.ByKey} {
		bubble(t, "holds messages at the source: "+string(order), func(t *testing.T) {
			in, out := queues("in"), queues("out")
			r := route("r", in.at("q"), out.at("x"))
			r.Order = order
			b := start(t, r)
			must(t, b.Pause("r", true))
			in.count("q", 3)
			later()
			b.expectState(t, "r", bridge.Paused, "", "1")
			expect(t, "sent and settled", fmt.Sprint(out.bodies("x"), in.Settled("q")), "0")
			must(t, b.Pause("r", false))
			b.expectState(t, "r", bridge.Running, "", "")
			expect(t, "sent", out.bodies("x"), "1 2 3")
		})
		bubble(t, "holds a batch whose target is being connected: "+string(order), func(t *testing.T) {
			in, out := queues("in"), queues("out")
			out.peer.Endpoint = slowToConnect{out.Broker}
			r := route("r", in.at("q"), out.at("x"))
			r.Order = order
			b := start(t, r)
			later()
			out.SetDown(false)
			in.count("q", 3)
			time.Sleep(time.Second)
			must(t, b.Pause("r", true))
			later()
			expect(t, "while paused", out.bodies("x"), "")
			must(t, b.Pause("r", false))
			later()
			expect(t, "sent", out.bodies("x"), "1 2 3")
		})
	}
	bubble(t, "keeps no more than the window beside a route that goes on", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.peer.Endpoint = creditless{in.Broker}
		one, two := route("one", in.at("q"), out.at("x")), route("two", in.at("q"), out.at("y"))
		one.Delivery, one.NonPersistentDelivery, one.Overrun, one.MaxInFlight = bridge.AtMostOnce, bridge.AtMostOnce, bridge.KeepNewest, 4
		two.RouteOptions = one.RouteOptions
		b := start(t, one, two)
		must(t, b.Pause("one", true))
		for range 50 {
			in.publish("q", `{"text":"a"}`)
		}
		expect(t, "in flight", b.status("one").InFlight, 5)
	})
	bubble(t, "a route that stores goes on storing, and stops at once", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		r := route("r", in.at("q"), out.at("x"))
		r.Store = bridge.Yes
		b := startWith(t, &disk, r)
		must(t, b.Pause("r", true))
		in.count("q", 3)
		expect(t, "stored", b.status("r").Stored, 3)
		began := time.Now()
		must(t, b.stop())
		expect(t, "sent, settled, time", fmt.Sprint(out.bodies("x"), in.Settled("q"), time.Since(began)), "3 0s")
	})
}

// sightings returns what the tap holds.
func sightings(tap *bridge.Tap) (seen []string, missed int64) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for {
		s, err := tap.Next(ctx)
		if err != nil {
			return seen, missed
		}
		seen, missed = append(seen, fmt.Sprintf("%s %q", s.Point, s.Message.Body.Data)), missed+s.Missed
	}
}

func TestTap(t *testing.T) {
	witnessed := func(name string) exit {
		return func(p *bridge.Passage) {
			if suffix(name)(p); p.Trail != nil {
				p.Trail.Add("after exit "+name, p.Message)
			}
		}
	}
	bubble(t, "shows each step of the messages that it selects", func(t *testing.T) {
		in, out := queues("in"), newBroker("out", bridge.Traits{KeepsCCSID: true})
		in.peer.ReceiveExits, out.peer.SendExits = witnessed("r"), witnessed("s")
		r := route("r", in.at("q"), out.at("x"))
		r.Exits, r.Convert.CCSID = witnessed("m"), 500
		b := start(t, r)
		north, err := selector.Compile("region = 'north'")
		must(t, err)
		tap, err := b.Tap("r", north)
		must(t, err)
		defer tap.Close()
		in.publish("q", `{"text":"b"}`, `{"properties":{"region":"north"},"text":"a"}`)
		seen, _ := sightings(tap)
		expect(t, "seen", strings.Join(seen, ", "),
			`received "a", after exit r "ar", after exit m "arm", converted "\x81\x99\x94", after exit s "\x81\x99\x94s", forwarded "\x81\x99\x94s"`)
	})
	bubble(t, "that nobody reads holds nothing up, and counts what it misses", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		b := start(t, route("r", in.at("q"), out.at("x")))
		tap, err := b.Tap("r", nil)
		must(t, err)
		defer tap.Close()
		for range 10 {
			in.count("q", 3000)
			time.Sleep(time.Second)
		}
		expect(t, "delivered", b.status("r").Delivered, 30_000)
		seen, missed := sightings(tap)
		expect(t, "two seconds of lines, and the messages missed", fmt.Sprint(len(seen), missed), "4000 28000")
		in.publish("q", `{"text":"a"}`)
		seen, _ = sightings(tap)
		expect(t, "once it has caught up", len(seen), 2)
	})
}

func TestATapTriesItsSelectorOnlySoOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out := queues("in"), queues("out")
		b := start(t, route("r", in.at("q"), out.at("x")))
		rare, err := selector.Compile("rare = 1")
		must(t, err)
		tap, err := b.Tap("r", rare)
		must(t, err)
		defer tap.Close()
		in.Publish("q", make([]message.Message, 30_000)...)
		later()
		in.publish("q", `{"properties":{"rare":1},"text":"a"}`)
		if seen, missed := sightings(tap); len(seen) != 2 || missed < 8000 || missed > 10_000 {
			t.Errorf("seen %v, missed %d", seen, missed)
		}
	})
}

type tracer struct{ ends []string }

func (t *tracer) Start(hop *bridge.Hop, m *message.Message, _ time.Time) (*message.Message, bridge.Span) {
	traced := m.Edit()
	traced.Properties = m.Properties.With("traceparent", message.StringValue(hop.From+">"+hop.To))
	return &traced, t
}

func (t *tracer) End(fate bridge.Fate, _ *message.Fault) { t.ends = append(t.ends, fate.String()) }

func TestLifecycleLogAndSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.LogMessages, r.DeadLetter = true, new(in.at("dead"))
		var log strings.Builder
		b, err := bridge.New(bridge.Options{Name: "n"}, map[string]*bridge.Peer{"in": in.peer, "out": out.peer}, []bridge.Route{r},
			slog.New(slog.NewTextHandler(&log, nil)))
		must(t, err)
		spans := new(tracer)
		b.Tracer = spans
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		out.on("secret 2", -1, false, refused, nil)
		in.publish("q", `{"headers":{"JMSMessageID":"one\nline"},"text":"secret 1"}`, `{"text":"secret 2"}`, `{"headers":{"JMSExpiration":1},"text":"secret 3"}`)
		must(t, b.Run(ctx))
		for _, want := range []string{
			`"message received" route=r to=out:x number=1 address=q bytes=`, `JMSMessageID="one\nline"`, `"message forwarded" route=r to=out:x number=1`,
			`"message dead-lettered" route=r to=out:x number=2`, `"message expired" route=r to=out:x number=3`,
		} {
			if !strings.Contains(log.String(), want) || strings.Contains(log.String(), "secret") {
				t.Fatalf("want %s and no body in:\n%s", want, &log)
			}
		}
		expect(t, "spans", fmt.Sprint(spans.ends), "[forwarded dead-lettered expired]")
		expect(t, "context", out.Messages("x")[0].Properties.Get("traceparent").Str(), "in:q>out:x")
	})
}

func TestLifecycleLogHasEachMessageTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.LogMessages, r.Exits = true, verdictOn("2", bridge.Again, 3)
		out.on("3", 2, false, refused, nil)
		var log strings.Builder
		b, err := bridge.New(bridge.Options{Name: "n"}, map[string]*bridge.Peer{"in": in.peer, "out": out.peer}, []bridge.Route{r},
			slog.New(slog.NewJSONHandler(&log, nil)))
		must(t, err)
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		in.publish("q", `{"headers":{"JMSMessageID":{"bytes":"41ff80"}},"text":"1"}`, `{"text":"2"}`, `{"text":"3"}`)
		must(t, b.Run(ctx))
		for _, twice := range []string{`"number":1,`, `"number":2,`, `"number":3,`, `"JMSMessageID":"41ff80"`} {
			expect(t, twice, strings.Count(log.String(), twice), 2)
		}
	})
}
