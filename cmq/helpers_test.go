package cmq_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/message"
)

const (
	patience = 40 * time.Second
	// moment is how long a test waits for something that must not happen.
	moment = 150 * time.Millisecond
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a bridge and the means to talk to it.
type rig struct {
	testing.TB
	*cmqtest.Bridge
	ctx context.Context
}

func start(t testing.TB, c cmqtest.Config) *rig {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	return startAgain(t, c)
}

func startAgain(t testing.TB, c cmqtest.Config) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r := &rig{t, must(cmqtest.Start(c)), ctx}
	t.Cleanup(func() {
		cancel()
		r.ok(r.Stop())
	})
	return r
}

// stored has an exactly-once route to a disk queue, so that sends are answered without a consumer.
func stored(t testing.TB) cmqtest.Config {
	return cmqtest.Config{DataDir: t.TempDir(), Routes: []cmqtest.Route{
		{From: "app:in", To: "local:q", Delivery: bridge.ExactlyOnce}, {From: "local:q", To: "app:out"},
	}}
}

func changed(c cmqtest.Config, change func(*hub.Setup, *native.ListenerOptions)) cmqtest.Config {
	c.Change = change
	return c
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) refused(err error, want message.Reason) {
	r.Helper()
	if refusal, ok := errors.AsType[*cmq.Refusal](err); !ok || refusal.Fault.Reason != want {
		r.Fatalf("got the error %v, want a refusal with reason %d", err, want)
	}
}

func (r *rig) brief() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, moment)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for !holds() {
		if time.Sleep(2 * time.Millisecond); r.ctx.Err() != nil {
			r.Fatalf("it never happened that %s", what)
		}
	}
}

func (r *rig) dialAt(url string, o cmq.Options) *cmq.Client {
	c := must(cmq.Dial(r.ctx, url, o))
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), moment)
		defer cancel()
		_ = c.Close(ctx)
	})
	return c
}

func (r *rig) dial() *cmq.Client { return r.dialAt(r.URL, cmq.Options{}) }

func (r *rig) producer(c *cmq.Client, o cmq.ProducerOptions) *cmq.Producer {
	if o.Address == "" {
		o.Address = "in"
	}
	return must(c.NewProducer(r.ctx, o))
}

func (r *rig) consumer(c *cmq.Client, o cmq.ConsumerOptions) *cmq.Consumer {
	if o.Address == "" {
		o.Address = "out"
	}
	return must(c.NewConsumer(r.ctx, o))
}

func numbered(n int) *message.Message { return &message.Message{Body: message.Text(strconv.Itoa(n))} }

func (r *rig) post(p *cmq.Producer, first, last int) {
	r.Helper()
	for n := first; n <= last; n++ {
		r.ok(p.Post(r.ctx, numbered(n)))
	}
}

// take receives those numbers, and leaves them unacknowledged.
func (r *rig) take(c *cmq.Consumer, first, last int) (all []cmq.Delivery) {
	r.Helper()
	for n := first; n <= last; n++ {
		d, err := c.Receive(r.ctx)
		if r.ok(err); string(d.Body.Data) != strconv.Itoa(n) {
			r.Fatalf("got message %.20q, want %d", d.Body.Data, n)
		}
		all = append(all, d)
	}
	return all
}

func (r *rig) expect(c *cmq.Consumer, first, last int) {
	r.Helper()
	for n := first; n <= last; n++ {
		r.ok(r.take(c, n, n)[0].Ack())
	}
}

func (r *rig) expectNothing(c *cmq.Consumer) {
	r.Helper()
	if d, err := c.Receive(r.brief()); err == nil {
		r.Fatalf("got message %.20q, want none", d.Body.Data)
	}
}

// proxy stands between a client and the listener.
type proxy struct {
	url                string
	down, deaf, frozen atomic.Bool // deaf drops what the listener sends, and frozen drops everything
	hidesEnds          atomic.Bool
	accepted, sent     atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
}

func (r *rig) proxy() *proxy {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{url: "cmq://" + listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", r.Addr)
			p.mu.Lock()
			if p.conns = append(p.conns, client); err == nil {
				p.conns = append(p.conns, server)
			}
			p.mu.Unlock()
			if p.accepted.Add(1); err != nil || p.down.Load() {
				p.cut()
				continue
			}
			running.Go(func() { p.forward(server, client, true) })
			running.Go(func() { p.forward(client, server, false) })
		}
	})
	r.Cleanup(func() {
		p.down.Store(true)
		_ = listener.Close()
		p.cut()
		running.Wait()
	})
	return p
}

func (p *proxy) forward(to, from net.Conn, outward bool) {
	buf := make([]byte, 32<<10)
	for n, err := from.Read(buf); err == nil; n, err = from.Read(buf) {
		if outward {
			p.sent.Add(int64(n))
		}
		if !p.frozen.Load() && (outward || !p.deaf.Load()) {
			_, _ = to.Write(buf[:n])
		}
	}
	if !p.hidesEnds.Load() {
		_ = to.Close()
	}
}

// strand ends the first connection at its client, and does not tell the listener.
func (p *proxy) strand() {
	p.hidesEnds.Store(true)
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.conns[0].Close()
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}
