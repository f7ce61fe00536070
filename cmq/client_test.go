package cmq_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

func TestTheLowerSizeLimitHolds(t *testing.T) {
	r := start(t, changed(stored(t), func(s *hub.Setup, _ *native.ListenerOptions) { s.MaxMessageSize = 1000 }))
	for own, limit := range map[int]int{500: 500, 2000: 1000} {
		p := r.producer(r.dialAt(r.URL, cmq.Options{MaxMessageSize: own}), cmq.ProducerOptions{})
		r.refused(p.Send(r.ctx, &message.Message{Body: message.Binary(make([]byte, limit+1))}), message.ReasonTooBig)
		r.ok(p.Send(r.ctx, &message.Message{Body: message.Binary(make([]byte, limit))}))
	}
	r.ok(r.producer(r.dial(), cmq.ProducerOptions{}).Send(r.ctx, numbered(1)))
	r.expect(r.consumer(r.dialAt(r.URL, cmq.Options{MaxMessageSize: 100}), cmq.ConsumerOptions{Prefetch: 1}), 1, 1)
}

func TestBothEndsMustShareTheSequenceWrap(t *testing.T) {
	r := start(t, changed(stored(t), func(_ *hub.Setup, o *native.ListenerOptions) { o.SequenceWrap = 100 }))
	_, err := cmq.Dial(r.ctx, r.URL, cmq.Options{})
	if r.is(err, cmq.ErrMismatch); !strings.Contains(err.Error(), "999999999 at the client and 100 at the listener") {
		t.Error(err)
	}
	p := r.producer(r.dialAt(r.URL, cmq.Options{SequenceWrap: 100}), cmq.ProducerOptions{Channel: "c"})
	r.post(p, 1, 250)
	r.ok(p.Flush(r.ctx))
	if c := must(r.Channels.Status())[0]; c.Answered != 250 || c.Sequence() != 50 || p.Sequence(200) != 100 {
		t.Errorf("%+v", c)
	}
	r.expect(r.consumer(r.dialAt(r.URL, cmq.Options{SequenceWrap: 100}), cmq.ConsumerOptions{}), 1, 250)
}

func TestHeartbeatsKeepAnIdleLinkAndFindADeadOne(t *testing.T) {
	const heartbeat = 2 * time.Second // a process that stalls for so long counts as dead
	r := start(t, changed(stored(t), func(_ *hub.Setup, o *native.ListenerOptions) { o.Heartbeat = heartbeat }))
	via, o := r.proxy(), cmq.Options{Reconnect: cmq.ReconnectNothing, KeepAlive: time.Second}
	idle, c := r.producer(r.dialAt(r.URL, o), cmq.ProducerOptions{}), r.consumer(r.dialAt(via.url, o), cmq.ConsumerOptions{})
	r.ok(idle.Send(r.ctx, numbered(1)))
	r.take(c, 1, 1)
	via.frozen.Store(true)
	pastPatience := time.After(5 * heartbeat / 2)
	_, err := c.Receive(r.ctx)
	r.is(err, cmq.ErrDisconnected)
	<-pastPatience
	r.ok(idle.Send(r.ctx, numbered(2)))
	if d := r.take(r.consumer(r.dial(), cmq.ConsumerOptions{}), 1, 1)[0]; d.Failures != 1 {
		t.Errorf("the message has %d failures", d.Failures)
	}
}

func TestARestoredConsumerSucceedsItsDeadConnection(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	c, p := r.consumer(r.dialAt(via.url, cmq.Options{}), cmq.ConsumerOptions{}), r.producer(r.dial(), cmq.ProducerOptions{})
	r.post(p, 1, 2)
	r.take(c, 1, 2)
	via.strand()
	r.post(p, 3, 6)
	r.expect(c, 1, 6)
}

func TestANamedConsumerSucceedsOnlyItsNamesake(t *testing.T) {
	r := start(t, stored(t))
	old := r.consumer(r.dial(), cmq.ConsumerOptions{Name: "a"})
	r.post(r.producer(r.dial(), cmq.ProducerOptions{}), 1, 2)
	r.take(old, 1, 2)
	other := r.consumer(r.dial(), cmq.ConsumerOptions{Name: "b"})
	r.expectNothing(other)
	r.ok(other.Close(r.ctx))
	for range 2 { // the second succeeds one that must be alone
		successor := r.consumer(r.dial(), cmq.ConsumerOptions{Name: "a", ExactlyOnce: true})
		r.take(successor, 1, 2)
		_, err := old.Receive(r.ctx)
		r.is(err, cmq.ErrTakenOver)
		old = successor
	}
}

func TestConversationsShareASocketAndQuiesce(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	client := r.dialAt(via.url, cmq.Options{})
	for n := 1; n <= 11; n++ {
		p := r.producer(client, cmq.ProducerOptions{})
		if r.post(p, 7, 7); via.accepted.Load() != int64(1+n/11) {
			t.Fatalf("%d conversations take %d sockets", n, via.accepted.Load())
		}
	}
	r.ok(client.Close(r.ctx))
	c := r.consumer(r.dial(), cmq.ConsumerOptions{})
	for range 11 {
		r.expect(c, 7, 7)
	}
	_, err := client.NewProducer(r.ctx, cmq.ProducerOptions{})
	r.is(err, cmq.ErrClosed)
}

func TestClosedConversationsFreeTheirPlace(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	client := r.dialAt(via.url, cmq.Options{Conversations: 1})
	for range 50 {
		r.ok(r.producer(client, cmq.ProducerOptions{}).Close(r.ctx))
		r.ok(r.consumer(client, cmq.ConsumerOptions{}).Close(r.ctx))
	}
	if n := via.accepted.Load(); n != 1 {
		t.Errorf("%d sockets", n)
	}
}

func TestABlockedConversationHoldsUpNoOther(t *testing.T) {
	r := start(t, cmqtest.Config{Routes: []cmqtest.Route{{From: "app:in", To: "app:out"}, {From: "app:stuck", To: "app:unread"}}})
	client := r.dialAt(r.URL, cmq.Options{})
	large := &message.Message{Body: message.Binary(make([]byte, 12<<20))}
	for range 8 { // more than the route's backlog holds
		r.ok(r.producer(client, cmq.ProducerOptions{Address: "stuck", Lend: true}).Post(r.ctx, large))
	}
	p, c := r.producer(client, cmq.ProducerOptions{}), r.consumer(client, cmq.ConsumerOptions{})
	for n := range 20 {
		r.post(p, n, n)
		r.expect(c, n, n)
		time.Sleep(10 * time.Millisecond)
	}
	r.ok(p.Flush(r.ctx))
}

func TestReconnectPolicies(t *testing.T) {
	for name, c := range map[string]struct {
		policy           cmq.Reconnect
		sending, reading error
	}{
		"all":       {cmq.ReconnectAll, nil, nil},
		"producers": {cmq.ReconnectProducers, nil, cmq.ErrDisconnected},
		"nothing":   {cmq.ReconnectNothing, cmq.ErrDisconnected, cmq.ErrDisconnected},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, stored(t))
			via := r.proxy()
			client := r.dialAt(via.url, cmq.Options{Reconnect: c.policy})
			p, consumer := r.producer(client, cmq.ProducerOptions{}), r.consumer(client, cmq.ConsumerOptions{})
			r.ok(p.Send(r.ctx, numbered(1)))
			old := r.take(consumer, 1, 1)[0]
			via.cut()
			r.is(p.Send(r.ctx, numbered(2)), c.sending)
			if _, err := consumer.Receive(r.ctx); c.reading == nil {
				r.ok(err)
				r.is(old.Ack(), cmq.ErrStale)
			} else {
				r.is(err, c.reading)
			}
		})
	}
}

func TestACallWaitsForSoLongAndTheClientTriesForSoLong(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	patient := r.producer(r.dialAt(via.url, cmq.Options{ReconnectWait: moment}), cmq.ProducerOptions{})
	hasty := r.consumer(r.dialAt(via.url, cmq.Options{ReconnectFor: moment}), cmq.ConsumerOptions{})
	via.down.Store(true)
	via.cut()
	_, err := hasty.Receive(r.ctx)
	r.is(err, cmq.ErrDisconnected)
	r.is(patient.Send(r.ctx, numbered(1)), cmq.ErrDisconnected)
	via.down.Store(false)
	r.eventually("the producer came back", func() bool { return patient.Post(r.ctx, numbered(2)) == nil })
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 2, 2)
	_, err = hasty.Receive(r.ctx)
	r.is(err, cmq.ErrDisconnected)
}

func users(s *hub.Setup, _ *native.ListenerOptions) {
	var hash access.Hash
	must(0, hash.UnmarshalText(must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))))
	s.Users = map[string]access.User{
		"ann": {Password: hash}, "bob": {Password: hash}, "eve": {Password: hash, Rules: access.Rules{Publish: []string{"elsewhere"}}},
	}
}

func TestPasswordsAndRules(t *testing.T) {
	r := start(t, changed(stored(t), users))
	for _, o := range []cmq.Options{{}, {User: "ann", Password: "wrong"}} {
		_, err := cmq.Dial(r.ctx, r.URL, o)
		r.is(err, cmq.ErrDenied)
	}
	eve := r.dialAt(r.URL, cmq.Options{User: "eve", Password: "secret"})
	_, err := eve.NewProducer(r.ctx, cmq.ProducerOptions{Address: "in"})
	r.is(err, cmq.ErrNotAuthorized)
	_, err = eve.NewConsumer(r.ctx, cmq.ConsumerOptions{Address: "out"})
	r.is(err, cmq.ErrNotAuthorized)

	ann := r.dialAt("cmq://ann:secret@"+r.Addr, cmq.Options{})
	forged := numbered(1)
	forged.Properties = forged.Properties.With(message.UserID, message.StringValue("bob"))
	r.ok(r.producer(ann, cmq.ProducerOptions{}).SendBatch(r.ctx, []message.Message{*forged, *forged}))
	c := r.consumer(ann, cmq.ConsumerOptions{})
	for range 2 {
		if user := r.take(c, 1, 1)[0].Properties.Get(message.UserID).Str(); user != "ann" {
			t.Errorf("the message is from %q", user)
		}
	}
}

func TestAClientCertificateNamesTheUser(t *testing.T) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "ann"}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	file := filepath.Join(t.TempDir(), "identity.pem")
	must(0, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})...), 0o600))
	r := start(t, changed(stored(t), func(s *hub.Setup, _ *native.ListenerOptions) {
		s.Scheme, s.Secure, s.TLS = "cmqs", true, netx.ServerTLS{Cert: file, CA: file}
	}))
	if _, err := cmq.Dial(r.ctx, r.URL, cmq.Options{TLS: must(netx.TLS{CA: file}.Client())}); err == nil {
		t.Error("a client got in without a certificate")
	}
	client := r.dialAt(r.URL, cmq.Options{TLS: must(netx.TLS{CA: file, Cert: file}.Client())})
	r.ok(r.producer(client, cmq.ProducerOptions{}).Send(r.ctx, numbered(1)))
	if user := r.take(r.consumer(client, cmq.ConsumerOptions{}), 1, 1)[0].Properties.Get(message.UserID).Str(); user != "ann" {
		t.Errorf("the message is from %q", user)
	}
}

func TestUnixSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	r := start(t, changed(stored(t), func(s *hub.Setup, _ *native.ListenerOptions) {
		s.Scheme, s.Network, s.Address = "cmq+unix", "unix", path
	}))
	r.post(r.producer(r.dial(), cmq.ProducerOptions{}), 1, 3)
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 1, 3)
}

func TestExitsSeeCompressedData(t *testing.T) {
	for _, compression := range []string{"zlib", "zstd"} {
		t.Run(compression, func(t *testing.T) {
			var seen atomic.Int64
			var failing atomic.Bool
			invert := func(_ context.Context, b []byte) ([]byte, error) {
				if seen.Add(int64(len(b))); failing.Load() {
					return nil, errors.New("no key")
				}
				b = bytes.Clone(b)
				for i := range b {
					b[i] = ^b[i]
				}
				return b, nil
			}
			r := start(t, changed(stored(t), func(_ *hub.Setup, o *native.ListenerOptions) { o.SendExit, o.ReceiveExit = invert, invert }))
			_, err := r.dial().NewProducer(r.ctx, cmq.ProducerOptions{})
			r.is(err, cmq.ErrDisconnected)

			client := r.dialAt(r.URL, cmq.Options{Compression: compression, SendExit: invert, ReceiveExit: invert, Reconnect: cmq.ReconnectNothing})
			p, body := r.producer(client, cmq.ProducerOptions{}), bytes.Repeat([]byte("payment "), 100_000)
			r.ok(p.Send(r.ctx, &message.Message{Body: message.Binary(body)}))
			if d := must(r.consumer(client, cmq.ConsumerOptions{}).Receive(r.ctx)); !bytes.Equal(d.Body.Data, body) || seen.Load() > 100_000 {
				t.Errorf("got %d bytes, and the exits saw %d", len(d.Body.Data), seen.Load())
			}
			failing.Store(true)
			if err := p.Send(r.ctx, numbered(1)); !errors.Is(err, cmq.ErrDisconnected) || !strings.Contains(err.Error(), "no key") {
				t.Error(err)
			}
		})
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for url, c := range map[string]struct {
		options cmq.Options
		want    string
	}{
		"amqp://h":           {want: "cmq://host:port"},
		"cmq://u:secret@h:x": {want: "cannot be parsed"},
		"cmq://a":            {cmq.Options{SequenceWrap: 99}, "sequence_wrap is 99"},
		"cmq://b":            {cmq.Options{Compression: "rle"}, `"rle" is not`},
		"cmq://c":            {cmq.Options{TLS: must(netx.TLS{}.Client())}, "not encrypted"},
	} {
		if _, err := cmq.New(url, c.options); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestTheGuideQuotesAnExample(t *testing.T) {
	_, code, _ := strings.Cut(string(must(os.ReadFile("../docs/client.md"))), "```go")
	code, _, _ = strings.Cut(code, "```")
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	if code == "" || !strings.Contains(squeeze(string(must(os.ReadFile("example_test.go")))), squeeze(code)) {
		t.Error("the code in docs/client.md is not that of Example")
	}
}
