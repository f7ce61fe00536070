package listener_test

import (
	"context"
	"log/slog"
	"math"
	"net"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const patience = time.Minute

var (
	none    message.Value
	yes, no = message.BoolValue(true), message.BoolValue(false)
	text    = message.StringValue
	number  = wire.UInt
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a listener whose routes lead from the queue in to out, from both to left and right, and from the topics under t to themselves.
type rig struct {
	testing.TB
	ctx  context.Context
	addr string
	stop func()
}

type announcing struct {
	*hub.Hub
	listening chan error
}

func (a announcing) Listen(plan bridge.Plan) error {
	err := a.Hub.Listen(plan)
	a.listening <- err
	return err
}

func newRig(t testing.TB, changes ...func(*hub.Setup, *amqp.ListenerOptions)) rig {
	setup, options := hub.Local("app"), amqp.ListenerDefaults()
	for _, change := range changes {
		change(&setup, &options)
	}
	endpoint := announcing{must(amqp.Listen(setup, options)), make(chan error, 1)}
	peer := &bridge.Peer{Name: "app", Endpoint: endpoint, PeerOptions: bridge.DefaultPeerOptions()}
	route := func(name, from, to string) bridge.Route {
		return bridge.Route{
			Name: name, From: bridge.Port{Peer: peer, Address: from}, To: []bridge.Port{{Peer: peer, Address: to}}, RouteOptions: bridge.DefaultRouteOptions(),
		}
	}
	o := bridge.DefaultOptions()
	o.Name, o.DrainTimeout = "test", 50*time.Millisecond
	b := must(bridge.New(o, map[string]*bridge.Peer{"app": peer},
		[]bridge.Route{
			route("queue", "in", "out"), route("topics", "topic://t.#", "topic://${address}"), route("left", "both", "left"), route("right", "both", "right"),
		}, slog.New(slog.DiscardHandler)))
	running, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- b.Run(running) }()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(func() {
		cancel()
		stop()
		if err := <-done; err != nil {
			t.Log(err) // tests leave messages undelivered
		}
	})
	r := rig{TB: t, ctx: ctx, stop: stop}
	r.equal(<-endpoint.listening, nil)
	r.addr = endpoint.Addr().String()
	return r
}

func (r rig) equal(got, want any) {
	r.Helper()
	if err, ok := got.(error); ok {
		r.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("%.2000s", diff)
	}
}

func (r rig) dial(o *goamqp.ConnOptions) (*goamqp.Session, error) {
	conn, err := goamqp.Dial(r.ctx, "amqp://"+r.addr, o)
	if err != nil {
		return nil, err
	}
	r.Cleanup(func() { _ = conn.Close() })
	return conn.NewSession(r.ctx, nil)
}

func (r rig) session() *goamqp.Session { return must(r.dial(nil)) }

// peer is a client that writes its own frames, for what libraries will not do.
type peer struct {
	rig
	net.Conn
	frames wire.FrameReader
	nextID uint32
}

func (r rig) connect() *peer {
	conn := must(net.Dial("tcp", r.addr))
	r.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return &peer{rig: r, Conn: conn, frames: wire.FrameReader{From: conn, Limit: 1 << 20}}
}

func opening(window uint32) []byte { return openingWith(wire.MinFrameSize, window) }

func openingWith(frameSize, window uint32) []byte {
	b := wire.AppendFrame([]byte("AMQP\x00\x01\x00\x00"), wire.Open, nil, text("peer"), none, number(frameSize))
	return wire.AppendFrame(b, wire.Begin, nil, none, number(0), number(window), number(math.MaxInt32))
}

// peer returns a client with a session that takes window frames.
func (r rig) peer(window uint32) *peer {
	p := r.connect()
	must(p.Write(opening(window)))
	p.expect(wire.Begin)
	return p
}

func (p *peer) send(kind wire.Descriptor, fields ...message.Value) {
	must(p.Write(wire.AppendFrame(nil, kind, nil, fields...)))
}

// expect returns the next frame of a kind. It passes over headers, and frames that only confirm or give credit.
func (p *peer) expect(kind wire.Descriptor) (f wire.Frame) {
	for {
		must(0, p.frames.Next(&f))
		switch f.Kind {
		case kind:
			return f
		case 0, wire.Open, wire.Begin, wire.Attach, wire.Flow:
		default:
			p.Fatalf("got %v %v, want %v", f.Kind, f.Fields, kind)
		}
	}
}

func sending(handle uint32, target message.Value) []byte {
	return wire.AppendFrame(nil, wire.Attach, nil, text("s"), number(handle), no, none, none, wire.Source.List(), target, none, none, number(0))
}

func receiving(handle uint32, address string) []byte {
	return wire.AppendFrame(nil, wire.Attach, nil, text("r"), number(handle), yes, none, none, wire.Source.List(text(address)), wire.Target.List())
}

func (p *peer) attach(frame []byte) {
	must(p.Write(frame))
	p.expect(wire.Attach)
}

func body(v message.Value) []byte { return wire.Append(wire.Value.Append(nil), v) }

func (p *peer) transfer(handle uint32, state message.Value, payload []byte) {
	must(p.Write(wire.AppendFrame(nil, wire.Transfer, payload, number(handle), number(p.nextID), message.BytesValue(nil), number(0), no, no, none, state)))
	p.nextID++
}

func (p *peer) outcome() message.Value {
	p.Helper()
	f := p.expect(wire.Disposition)
	return f.Fields[wire.DispositionState]
}

func condition(amqpError message.Value) string { return wire.Field(amqpError, 0).Str() }
