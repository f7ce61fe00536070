package hub

import (
	"context"
	"log/slog"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/message"
)

// announcing tells when the engine has made the hub listen.
type announcing struct {
	*Hub
	listening chan error
}

func (a announcing) Listen(plan bridge.Plan) error {
	err := a.Hub.Listen(plan)
	a.listening <- err
	return err
}

// bridged runs the engine with one route from the listener to itself.
func bridged(t testing.TB, from, to string) *rig {
	r := newRig(t, named(nil))
	endpoint := announcing{r.Hub, make(chan error, 1)}
	peer := &bridge.Peer{Name: "app", Endpoint: endpoint, PeerOptions: bridge.DefaultPeerOptions()}
	options := bridge.DefaultOptions()
	options.Name = "test"
	b := must(bridge.New(options, map[string]*bridge.Peer{"app": peer}, []bridge.Route{{
		Name: "r", From: bridge.Port{Peer: peer, Address: from}, To: []bridge.Port{{Peer: peer, Address: to}},
		RouteOptions: bridge.DefaultRouteOptions(),
	}}, slog.New(slog.DiscardHandler)))
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- b.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		ok(t, await(t, done))
	})
	ok(t, await(t, endpoint.listening))
	return r
}

// pump sends n messages through the route as a protocol would, with writers, and checks their order.
func pump(t testing.TB, r *rig, user, from, to string, n, batchSize, inFlight int) {
	sender, receiver := r.client(user), r.client(user)
	var consumer *Consumer
	var deliveries []Delivery
	next, arrived := int32(0), make(chan struct{})
	w := receiver.NewWriter(func() {
		if deliveries = consumer.Take(deliveries[:0], 1<<30, 1<<30); len(deliveries) == 0 {
			return
		}
		for _, d := range deliveries {
			if d.Message.Partition != next {
				t.Errorf("got message %d, want %d", d.Message.Partition, next)
			}
			next++
		}
		consumer.Settle(deliveries[0].Tag, deliveries[len(deliveries)-1].Tag, Ack)
		if int(next) == n {
			close(arrived)
		}
	})
	consumer = must(receiver.Subscribe(Subscription{Address: to, Window: 2048, Wake: w.Wake}))

	due := make(chan struct{}, 1)
	p := sender.NewPublisher(func() { chans.Signal(due) })
	body := message.Binary(make([]byte, 256))
	var results []Result
	for sent, accepted := 0, 0; accepted < n; {
		if sent < n && sent-accepted < inFlight {
			batch := make([]message.Message, min(batchSize, n-sent))
			for i := range batch {
				batch[i] = message.Message{Address: from, Partition: int32(sent + i), Body: body}
			}
			sent += len(batch)
			must(0, p.Publish(batch))
			continue
		}
		<-due
		results = p.Results(results[:0])
		for _, result := range results {
			if accepted += result.N; result.Status != Accepted {
				t.Fatal(result)
			}
		}
	}
	await(t, arrived)
}

func TestThroughTheEngine(t *testing.T) {
	pump(t, bridged(t, "in", "out"), "ann", "in", "out", 20_000, 7, 5000)
	pump(t, bridged(t, "topic://#", "topic://${address}"), "", "topic://t", "topic://+", 20_000, 100, 5000)
}

func TestRejectionReachesThePublisher(t *testing.T) {
	r := bridged(t, "in", "out")
	c, due := r.client(""), make(chan struct{}, 1)
	consumer := must(c.Subscribe(Subscription{Address: "out", Window: 1, Wake: func() { chans.Signal(due) }}))
	p := c.NewPublisher(func() { chans.Signal(due) })
	ok(t, p.Publish(texts("in", "1")))
	await(t, due)
	equal(t, consumer.words(), "1")
	consumer.Reject(1, 1, message.Faultf(message.ReasonFormat, "unreadable"))
	await(t, due)
	result := p.Results(nil)[0]
	equal(t, result.Status, Refused)
	equal(t, result.Fault.Reason, message.ReasonFormat)
}

func TestAPublisherIsAnsweredBeforeItReadsItsReport(t *testing.T) {
	r := bridged(t, "topic://in", "topic://out")
	c, due := r.client(""), make(chan struct{}, 1)
	reports, p, batch := must(c.CreateTemporary()), c.NewPublisher(func() { chans.Signal(due) }), texts("topic://in", "1")
	batch[0].Headers, batch[0].Properties = message.Fields{field(message.ReplyTo, reports)}, message.Fields{field("JMS_IBM_Report_COA", "1792")}
	ok(t, p.Publish(batch))
	await(t, due)
	equal(t, results(p), "A")
	equal(t, subscribe(c, Subscription{Address: reports, Window: 9}).words(), "1")
}

func BenchmarkThroughTheEngine(b *testing.B) {
	for _, c := range []struct {
		name, user, from, to string
		batch, inFlight      int
	}{
		{"queue", "", "in", "out", 128, 4096},
		{"stamped", "ann", "in", "out", 128, 4096},
		{"topic", "", "topic://in", "topic://out", 128, 4096},
		{"lone", "", "in", "out", 1, 1},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := bridged(b, c.from, c.to)
			b.ReportAllocs()
			b.ResetTimer()
			pump(b, r, c.user, c.from, c.to, b.N, c.batch, c.inFlight)
		})
	}
}
