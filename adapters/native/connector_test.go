package native_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

func connector(b *cmqtest.Bridge, change func(*native.Options)) bridge.Endpoint {
	o := native.Defaults()
	if change != nil {
		change(&o)
	}
	return must(native.New(netx.Peer{Scheme: "cmq", Hosts: []string{b.Addr}}, o))
}

func openSink(t *testing.T, e bridge.Endpoint, p bridge.Publication) bridge.Sink {
	ctx := bounded(t)
	sink := must(e.OpenSink(ctx, p))
	t.Cleanup(func() { _ = sink.Close(ctx) })
	return sink
}

func bodies(messages []message.Message) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Body.Data))
	}
	return all
}

func outbound(address, stream string, seq uint64) bridge.Outbound {
	return bridge.Outbound{
		Address: address, Mark: message.Position{Stream: stream, Seq: seq},
		Message: &message.Message{Body: message.Text(stream + strconv.FormatUint(seq, 10))},
	}
}

func send(t *testing.T, sink bridge.Sink, batch ...bridge.Outbound) (statuses []bridge.Status) {
	must(0, sink.Send(bounded(t), batch))
	for _, o := range batch {
		statuses = append(statuses, o.Outcome.Status)
	}
	return statuses
}

func TestEveryFieldCrossesBothWays(t *testing.T) {
	ctx, r := bounded(t), rand.New(rand.NewPCG(3, 4))
	e := connector(start(t, cmqtest.Config{DataDir: t.TempDir(), Routes: []cmqtest.Route{{From: "app:in", To: "local:q"}, {From: "local:q", To: "app:out"}}}),
		func(o *native.Options) { o.SendWindow = 70 })
	var batch []bridge.Outbound
	for range 500 {
		m := messagetest.Random(r)
		m.Headers = m.Headers.Without(message.Expiration)
		m.Properties = slices.DeleteFunc(m.Properties, func(f message.Field) bool { // the listener's own to set
			return f.Name == message.UserID || strings.HasPrefix(f.Name, "JMS_CMQ_")
		})
		batch = append(batch, bridge.Outbound{Address: "in", Message: &m})
	}
	send(t, openSink(t, e, bridge.Publication{Address: "in"}), batch...)
	source := must(e.OpenSource(ctx, bridge.Subscription{Address: "out", Window: 64}))
	for len(batch) > 0 {
		messages := must(source.Receive(ctx))
		for _, m := range messages {
			m.Address = batch[0].Message.Address
			if got, want := messagetest.Canonical(&m), messagetest.Canonical(batch[0].Message); got != want || batch[0].Outcome.Status != bridge.Accepted {
				t.Fatalf("%v\ngot  %s\nwant %s", batch[0].Outcome, got, want)
			}
			batch = batch[1:]
		}
		source.Settle(len(messages))
	}
	must(0, source.Close(ctx))
}

func TestASourceGetsWhatItsPredecessorHeldFirst(t *testing.T) {
	ctx := bounded(t)
	b := start(t, cmqtest.Config{DataDir: t.TempDir(), Routes: []cmqtest.Route{{From: "app:in", To: "local:q"}, {From: "local:q", To: "app:out"}}})
	sink := openSink(t, connector(b, nil), bridge.Publication{Address: "in"})
	for _, text := range []string{"first", "second"} {
		source := must(connector(b, nil).OpenSource(ctx, bridge.Subscription{Address: "out", ID: "bridge.out", Window: 1}))
		defer source.Close(ctx)
		send(t, sink, bridge.Outbound{Address: "in", Message: &message.Message{Body: message.Text(text)}})
		if got := bodies(must(source.Receive(ctx))); got[0] != "first" {
			t.Errorf("the %s source got %q", text, got)
		}
	}
}

func TestTheFarRouteDropsWhatAMarkCovers(t *testing.T) {
	b, broker := toBroker(t, bridge.ExactlyOnce)
	e, p := connector(b, nil), bridge.Publication{ID: "one", Address: "orders", ExactlyOnce: true}
	send(t, openSink(t, e, p), outbound("orders", "a", 3), outbound("orders", "b", 1), outbound("orders", "a", 7))
	send(t, openSink(t, e, p), outbound("orders", "b", 1), outbound("orders", "a", 7), outbound("orders", "b", 2), outbound("orders", "a", 0))
	p.ID = "another route"
	send(t, openSink(t, e, p), outbound("orders", "a", 3))
	if got := bodies(broker.Messages("q")); !slices.Equal(got, []string{"a3", "b1", "a7", "b2", "a0", "a3"}) {
		t.Errorf("got %v", got)
	}
}

func TestExactlyOnceNeedsTheFarRouteToBeSo(t *testing.T) {
	b, _ := toBroker(t, bridge.AtLeastOnce)
	_, err := connector(b, nil).OpenSink(bounded(t), bridge.Publication{Address: "orders", ExactlyOnce: true})
	if err == nil || !strings.Contains(err.Error(), "lacks delivery: exactly_once") {
		t.Error(err)
	}
}

func TestNothingIsAcceptedBehindARefusalUnderExactlyOnce(t *testing.T) {
	large := outbound("orders", "s", 2)
	large.Message.Body = message.Binary(make([]byte, 101))
	for _, heartbeat := range []time.Duration{0, patience} {
		for _, bad := range []bridge.Outbound{outbound("nowhere", "s", 2), large} {
			for once, third := range map[bool]bridge.Status{true: bridge.Retry, false: bridge.Accepted} {
				b, broker := toBroker(t, bridge.ExactlyOnce)
				sink := openSink(t, connector(b, func(o *native.Options) { o.MaxMessageSize, o.BatchHeartbeat = 100, heartbeat }), bridge.Publication{ExactlyOnce: once})
				got := send(t, sink, outbound("orders", "s", 1), bad, outbound("orders", "s", 3))
				if !slices.Equal(got, []bridge.Status{bridge.Accepted, bridge.Rejected, third}) || once && len(broker.Messages("q")) != 1 {
					t.Errorf("heartbeat %v, to %s, once %v: %v", heartbeat, bad.Address, once, got)
				}
				send(t, sink, outbound("orders", "s", 3))
				if got := bodies(broker.Messages("q")); !slices.Equal(got, []string{"s1", "s3"}) {
					t.Errorf("got %v", got)
				}
			}
		}
	}
}

// flaky fails now and then, which cuts the connection.
func flaky(o *native.Options) {
	var calls atomic.Int64
	o.SendWindow, o.ReceiveExit = 50, func(_ context.Context, b []byte) ([]byte, error) {
		if n := calls.Add(1); n%7 == 0 && n < 50 {
			return nil, errors.New("cut")
		}
		return b, nil
	}
}

func TestTwoBridgesDeliverOnceInEitherDirection(t *testing.T) {
	for _, direction := range []string{"push", "pull"} {
		t.Run(direction, func(t *testing.T) {
			t.Parallel()
			ctx, source, target := bounded(t), bridgetest.New(bridge.Traits{Positions: true}), bridgetest.New(bridge.Traits{Commits: true})
			var want []string
			for n := range 10_000 {
				want = append(want, strconv.Itoa(n))
				source.Publish("q", message.Message{Body: message.Text(want[n])})
			}
			listening := cmqtest.Route{From: "app:link", To: "target:q", Delivery: bridge.ExactlyOnce}
			connecting := cmqtest.Route{From: "source:q", To: "far:link", Delivery: bridge.ExactlyOnce}
			if direction == "pull" {
				listening = cmqtest.Route{From: "source:q", To: "app:link"}
				connecting = cmqtest.Route{From: "far:link", To: "target:q", Delivery: bridge.ExactlyOnce}
			}
			peers := map[string]bridge.Endpoint{"source": source, "target": target}
			peers["far"] = connector(start(t, cmqtest.Config{Peers: peers, Routes: []cmqtest.Route{listening}}), flaky)
			start(t, cmqtest.Config{Peers: peers, Routes: []cmqtest.Route{connecting, {From: "app:in", To: "app:out"}}})
			for source.Settled("q") < len(want) && ctx.Err() == nil {
				time.Sleep(5 * time.Millisecond)
			}
			if got := bodies(target.Messages("q")); !slices.Equal(got, want) {
				t.Errorf("got %d messages, want %d in order", len(got), len(want))
			}
		})
	}
}

func TestTwoRoutesFromOneStreamAreNoRepeatsToAReader(t *testing.T) {
	ctx, source := bounded(t), bridgetest.New(bridge.Traits{Positions: true})
	source.Publish("q", message.Message{})
	route := cmqtest.Route{From: "source:q", To: "app:out"}
	b := start(t, cmqtest.Config{Peers: map[string]bridge.Endpoint{"source": source}, Routes: []cmqtest.Route{route, route}})
	reader := must(connector(b, nil).OpenSource(ctx, bridge.Subscription{Address: "out", Window: 10, ExactlyOnce: true}))
	defer reader.Close(ctx)
	var got []message.Message
	for len(got) < 2 {
		got = append(got, must(reader.Receive(ctx))...)
	}
	if got[0].Position.Seq != 1 || got[1].Position.Seq != 1 || got[0].Position == got[1].Position {
		t.Errorf("the positions are %v and %v", got[0].Position, got[1].Position)
	}
}

func TestAMessageTooBigForAReaderIsNotLaterTakenForARepeat(t *testing.T) {
	ctx, source := bounded(t), bridgetest.New(bridge.Traits{Positions: true})
	want := []string{"first", strings.Repeat("x", 101), "third"}
	for _, text := range want {
		source.Publish("q", message.Message{Body: message.Text(text)})
	}
	b := start(t, cmqtest.Config{Peers: map[string]bridge.Endpoint{"source": source}, Routes: []cmqtest.Route{{From: "source:q", To: "app:out"}}})
	var got []message.Message
	for _, turn := range []struct{ limit, upTo int }{{100, 1}, {101, 3}} {
		e := connector(b, func(o *native.Options) { o.MaxMessageSize = turn.limit })
		reader := must(e.OpenSource(ctx, bridge.Subscription{Address: "out", Window: 10, ExactlyOnce: true}))
		for len(got) < turn.upTo {
			messages := must(reader.Receive(ctx))
			reader.Settle(len(messages))
			got = append(got, messages...)
		}
		must(0, reader.Close(ctx))
		if !slices.Equal(bodies(got), want[:turn.upTo]) {
			t.Fatalf("with a limit of %d bytes: %.10q", turn.limit, bodies(got))
		}
	}
}

func TestAConnectorDialsFromItsLocalAddress(t *testing.T) {
	far := must(net.Listen("tcp", "127.0.0.1:0"))
	defer far.Close()
	from := make(chan string, 1)
	go func() {
		if conn, err := far.Accept(); err == nil {
			from <- conn.RemoteAddr().String()
			_ = conn.Close()
		}
	}()
	peer := netx.Peer{Scheme: "cmq", Hosts: []string{far.Addr().String()}}
	must(0, peer.Local.UnmarshalText([]byte("127.0.0.1:21000-21999"))) // below the ports that the system picks
	_, _ = must(native.New(peer, native.Defaults())).OpenSink(bounded(t), bridge.Publication{Address: "in"})
	select {
	case address := <-from:
		if !strings.HasPrefix(address, "127.0.0.1:21") {
			t.Errorf("the connection came from %s", address)
		}
	default:
		t.Error("no connection came")
	}
}
