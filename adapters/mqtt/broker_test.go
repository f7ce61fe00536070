package mqtt_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/adapters/mqtt/mqtttest"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

func TestOrderAtEveryQoS(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		texts := slices.Concat(numbers(0, 1500), []string{"", strings.Repeat("x", 150<<10), strings.Repeat("y", 3<<20)}, numbers(0, 30))
		o.CleanSession = true
		for o.QoS = range 3 {
			e := endpoint(t, b.Addr(), o)
			source := openSource(t, e, subscription("a/+"))
			send(t, openSink(t, e), outbound("a/b", texts...))
			if got := expect(t, source, true, texts...); got[0].Address != "a/b" {
				t.Errorf("address %q", got[0].Address)
			}
		}
	})
}

func TestBatchBeyondThePacketIdentifiers(t *testing.T) {
	b, err := mqtttest.Start()
	must(t, err)
	t.Cleanup(b.Close)
	o := mqtt.Defaults()
	o.Version = mqtt.Version311
	send(t, openSink(t, endpoint(t, b.Addr(), o)), outbound("a", numbers(0, 66000)...))
}

func TestEveryFieldCrossesABroker(t *testing.T) {
	b, err := mqtttest.Start()
	must(t, err)
	t.Cleanup(b.Close)
	e := endpoint(t, b.Addr(), mqtt.Defaults())
	source, sink, r := openSource(t, e, subscription("a")), openSink(t, e), rand.New(rand.NewPCG(5, 6))
	for range 300 {
		m := messagetest.Random(r)
		send(t, sink, []bridge.Outbound{{Address: "a", Message: &m}})
		got, err := source.Receive(patient(t))
		must(t, err)
		source.Settle(1)
		if got, want := messagetest.Canonical(&got[0]), messagetest.Canonical(&m); got != want {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	}
}

func TestOnlySettledMessagesAreAcknowledged(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		for o.QoS = 1; o.QoS <= 2; o.QoS++ {
			e := endpoint(t, b.Addr(), o)
			source := openSource(t, e, subscription("a"))
			send(t, openSink(t, e), outbound("a", numbers(0, 10)...))
			expect(t, source, false, numbers(0, 10)...)
			b.Drop()
			_, err := source.Receive(patient(t))
			fails(t, err, "")

			source = openSource(t, e, subscription("a"))
			expect(t, source, false, numbers(0, 10)...)
			source.Settle(4)
			must(t, source.Close(patient(t)))

			send(t, openSink(t, e), outbound("a", "10"))
			source = openSource(t, endpoint(t, b.Addr(), o), subscription("a"))
			expect(t, source, true, numbers(4, 11)...)
			must(t, source.Close(patient(t)))
		}
	})
}

func TestAtMostOnceNeverRepeats(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		e, s := endpoint(t, b.Addr(), o), subscription("a")
		s.AtMostOnce, s.Window = true, 2
		source := openSource(t, e, s)
		send(t, openSink(t, e), outbound("a", numbers(0, 50)...))
		expect(t, source, false, numbers(0, 50)...)
		b.Drop()
		send(t, openSink(t, e), outbound("a", "next"))
		expect(t, openSource(t, e, s), true, "next")
	})
}

func TestBacklogBeyondTheWindow(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		s := subscription("a")
		s.Window, s.WindowBytes = 3, 1
		must(t, openSource(t, endpoint(t, b.Addr(), o), s).Close(patient(t)))
		e := endpoint(t, b.Addr(), o)
		send(t, openSink(t, e), outbound("a", numbers(0, 200)...))
		expect(t, openSource(t, e, s), true, numbers(0, 200)...)
	})
}

func TestCancellingOnlyEndsTheWait(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		e := endpoint(t, b.Addr(), o)
		ctx, cancel := context.WithCancel(t.Context())
		source, err := e.OpenSource(ctx, subscription("a"))
		must(t, err)
		cancel()
		if _, err := source.Receive(ctx); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		send(t, openSink(t, e), outbound("a", "x"))
		expect(t, source, true, "x")
		must(t, source.Close(patient(t)))
	})
}

func TestSessionsLeftBehind(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		e, replica, temporary := endpoint(t, b.Addr(), o), subscription("a"), subscription("a")
		replica.Instance, temporary.Temporary = "2", true
		for _, s := range []bridge.Subscription{subscription("a"), replica, temporary} {
			must(t, openSource(t, e, s).Close(patient(t)))
		}
		must(t, openSink(t, e).Close(patient(t)))
		if got := b.Sessions(); !slices.Equal(got, []string{"in", "in-2"}) {
			t.Errorf("sessions %q", got)
		}
	})
}

func TestClientIDSetByHand(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		o.ClientID = "mine"
		alone := openSink(t, endpoint(t, b.Addr(), o))
		if got := b.Sessions(); !slices.Equal(got, []string{"mine"}) {
			t.Errorf("sessions %q", got)
		}
		must(t, alone.Close(patient(t)))
		must(t, openSource(t, endpoint(t, b.Addr(), o), subscription("old/#")).Close(patient(t)))

		e := endpoint(t, b.Addr(), o)
		source := openSource(t, e, subscription("new/#"))
		_, err := e.Describe(bridge.Reading, "third")
		fails(t, err, "client_id serves one source")
		send(t, openSink(t, e), slices.Concat(outbound("new/1", "a"), outbound("old/1", "stray"), outbound("new/2", "b")))
		for _, m := range expect(t, source, false, "a", "stray", "b") {
			if (m.Fault != nil) != (m.Address == "old/1") {
				t.Errorf("%s has the fault %v", m.Address, m.Fault)
			}
		}
		source.Settle(1)
		must(t, source.Close(patient(t)))
		expect(t, openSource(t, e, subscription("new/#")), true, "stray", "b")
	})
}

func TestSharedSubscription(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		e, second := endpoint(t, b.Addr(), o), subscription("$share/g/a/#")
		second.Instance = "2"
		one, two := openSource(t, e, subscription("$share/g/a/#")), openSource(t, e, second)
		send(t, openSink(t, e), outbound("a/b", numbers(0, 4)...))
		expect(t, one, true, "0", "2")
		expect(t, two, true, "1", "3")
	})
}

func TestRetained(t *testing.T) {
	retained := func(text string) []bridge.Outbound {
		batch := outbound("lamp/3", text)
		batch[0].Message.Properties = message.Fields{{Name: message.Retain, Value: message.BoolValue(true)}}
		return batch
	}
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		e := endpoint(t, b.Addr(), o)
		sink := openSink(t, e)
		// sees checks what a source gets before a live message.
		sees := func(e bridge.Endpoint, id string, want ...string) []message.Message {
			t.Helper()
			s := subscription("lamp/#")
			s.ID = id
			source := openSource(t, e, s)
			send(t, sink, outbound("lamp/3", "live"))
			got := expect(t, source, true, append(want, "live")...)
			must(t, source.Close(patient(t)))
			return got
		}
		send(t, sink, retained("on"))
		got := sees(e, "first", "on")
		if !got[0].Properties.Get(message.Retain).Bool() || got[1].Properties != nil {
			t.Errorf("properties %v and %v", got[0].Properties, got[1].Properties)
		}
		sees(e, "first")

		o.SkipRetained = true
		sees(endpoint(t, b.Addr(), o), "skipping")

		send(t, sink, retained(""))
		sees(e, "cleared")

		o.Retain = mqtt.RetainNever
		send(t, openSink(t, endpoint(t, b.Addr(), o)), retained("never"))
		sink = openSink(t, e)
		sees(e, "never")

		o.Retain = mqtt.RetainAlways
		send(t, openSink(t, endpoint(t, b.Addr(), o)), outbound("lamp/3", "forced"))
		sink = openSink(t, e)
		sees(e, "always", "forced")
	})
}

func TestBadMessagesAreRejectedAlone(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		e := endpoint(t, b.Addr(), o)
		source := openSource(t, e, subscription("#"))
		var batch []bridge.Outbound
		for _, topic := range []string{"", "a", "a/#", "a/+", "a\x00", strings.Repeat("a", 65536), "b"} {
			batch = append(batch, outbound(topic, topic[:min(1, len(topic))])...)
		}
		must(t, openSink(t, e).Send(patient(t), batch))
		if got := statuses(batch); got != "RARRRRA" {
			t.Errorf("outcomes %s", got)
		}
		expect(t, source, true, "a", "b")
	})
}

func TestIdleAndStalledConnectionsLive(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		o.KeepAlive = time.Second
		e, s := endpoint(t, b.Addr(), o), subscription("a")
		s.WindowBytes = 1
		source, sink := openSource(t, e, s), openSink(t, e)
		send(t, sink, outbound("a", numbers(0, 50)...))
		time.Sleep(2 * o.KeepAlive)
		send(t, sink, outbound("a", "50"))
		expect(t, source, true, numbers(0, 51)...)
	})
}

func TestSecureWebSocket(t *testing.T) {
	eachVersion(t, func(t *testing.T, b *mqtttest.Broker, o mqtt.Options) {
		mux := http.NewServeMux()
		mux.HandleFunc("/mqtt", func(w http.ResponseWriter, r *http.Request) {
			ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}})
			if err == nil && ws.Subprotocol() == "mqtt" {
				b.Serve(websocket.NetConn(context.Background(), ws, websocket.MessageBinary))
			}
		})
		server := httptest.NewTLSServer(mux)
		t.Cleanup(server.Close)
		peer := netx.Peer{Scheme: "wss", Hosts: []string{server.Listener.Addr().String()}, TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
		peer.TLS.RootCAs.AddCert(server.Certificate())
		e, err := mqtt.New(peer, o)
		must(t, err)
		source, texts := openSource(t, e, subscription("a")), append(numbers(0, 100), strings.Repeat("x", 1<<20))
		send(t, openSink(t, e), outbound("a", texts...))
		expect(t, source, true, texts...)
		must(t, source.Close(patient(t)))

		peer.Path = "/elsewhere"
		e, err = mqtt.New(peer, o)
		must(t, err)
		_, err = e.OpenSink(patient(t), bridge.Publication{})
		fails(t, err, "404")
	})
}
