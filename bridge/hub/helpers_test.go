package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

const patience = 10 * time.Second

// rig is a hub whose protocol hands each connection to the test.
type rig struct {
	*Hub
	t     testing.TB
	conns chan *Conn
	stop  func()
}

func newRig(t testing.TB, s Setup) *rig {
	t.Helper()
	r := &rig{t: t, conns: make(chan *Conn, 1)}
	r.Hub = must(New(s, Protocol{
		Describe:  func(bridge.Use, string) (bridge.Traits, error) { return bridge.Traits{Protocol: "test"}, nil },
		Wildcards: access.Slashes(),
		ReadWill:  func(w Will) message.Message { return texts(w.Address, string(w.Content))[0] },
		Serve: func(c *Conn) {
			r.conns <- c
			for _, err := c.Read(make([]byte, 1)); err == nil; {
				_, err = c.Read(make([]byte, 1))
			}
		},
	}))
	return r
}

func read(address string) bridge.Subscription {
	return bridge.Subscription{Address: address, ID: address, Window: 100}
}

func start(t testing.TB, s Setup, reads ...bridge.Subscription) *rig {
	t.Helper()
	r := newRig(t, s)
	ok(t, r.Listen(bridge.Plan{Reads: reads, Writes: []bridge.Publication{{Reflected: true}}}))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- r.Serve(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil && !errors.Is(err, store.ErrClosed) {
			t.Error(err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func failure[T any](_ T, err error) error { return err }

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func await[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// dial connects a client, which hangs up when the listener does.
func (r *rig) dial() *Conn {
	socket := must(net.Dial(r.Addr().Network(), r.Addr().String()))
	go func() {
		_, _ = io.Copy(io.Discard, socket)
		socket.Close()
	}()
	return await(r.t, r.conns)
}

// byName is a security exit that believes everyone.
func byName(_ context.Context, c access.Credentials, _ string) (string, error) { return c.User, nil }

func named(users map[string]access.User) Setup {
	s := Local("app")
	s.Exit, s.AllowAnonymous, s.Users = byName, true, users
	return s
}

func (r *rig) admit(user string, client Client) (*Conn, error) {
	c := r.dial()
	ok(r.t, c.Login(user, "", client.ID))
	return c, c.Admit(client)
}

func (r *rig) client(user string) *Conn { return must(r.admit(user, Client{})) }

func hangUp(c *Conn) {
	c.Close()
	<-c.left
}

func texts(address, words string) (batch []message.Message) {
	for word := range strings.FieldsSeq(words) {
		batch = append(batch, message.Message{Address: address, Body: message.Text(word)})
	}
	return batch
}

func nothing() {}

// results gives a letter for each result that is in.
func results(p *Publisher) (letters string) {
	for _, r := range p.Results(nil) {
		letters += strings.Repeat(string("?ARNX"[r.Status]), r.N)
	}
	return letters
}

func (r *rig) source(s bridge.Subscription) *source {
	return must(r.OpenSource(context.Background(), s)).(*source)
}

func received(s *source) (all []*message.Message) {
	for batch := must(s.next()); batch != nil; batch = must(s.next()) {
		for i := range batch {
			all = append(all, &batch[i])
		}
	}
	return all
}

func bodies(messages []*message.Message) string {
	var words []string
	for _, m := range messages {
		words = append(words, string(m.Body.Data))
	}
	return strings.Join(words, " ")
}

func (r *rig) sink(reflected bool) *outlet {
	return must(r.OpenSink(context.Background(), bridge.Publication{Reflected: reflected})).(*outlet)
}

func (o *outlet) offer(address, words string, properties ...message.Field) {
	o.offerAll(texts(address, words), properties...)
}

func (o *outlet) offerAll(messages []message.Message, properties ...message.Field) {
	var batch []bridge.Outbound
	for _, m := range messages {
		m.Properties = properties
		expires, _ := m.Headers.Get(message.Expiration).Int()
		m.Headers = m.Headers.Without(message.Expiration) // as an envelope hides it
		batch = append(batch, bridge.Outbound{Address: m.Address, Message: &m, Expires: expires})
	}
	must(0, o.Offer(context.Background(), batch))
}

// settled gives a letter for each outcome that is in, once the disk is quiet.
func (o *outlet) settled() (letters string) {
	_ = o.hub.journal.sync(context.Background())
	must(0, o.collect())
	for _, outcome := range o.outcomes {
		letters += string("?A-R"[outcome.Status])
	}
	return letters
}

func subscribe(c *Conn, s Subscription) *Consumer {
	s.Wake = nothing
	return must(c.Subscribe(s))
}

func (c *Consumer) all() []Delivery { return c.Take(nil, 1<<30, 1<<30) }

// words takes what is waiting. A body is followed by a ! for each failure, and by a * if it is retained.
func (c *Consumer) words() string {
	var words []string
	for _, d := range c.all() {
		word := fmt.Sprintf("%s%s", d.Message.Body.Data, strings.Repeat("!", d.Failures))
		if d.Retained {
			word += "*"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (c *Consumer) ackAll() { c.Settle(0, 1<<63, Ack) }

func oneOf(words ...string) func(*message.Message) bool {
	return func(m *message.Message) bool { return slices.Contains(words, string(m.Body.Data)) }
}

func field(name, value string) message.Field {
	return message.Field{Name: name, Value: message.StringValue(value)}
}

var retain = message.Field{Name: message.Retain, Value: message.BoolValue(true)}
