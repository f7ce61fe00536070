package mqtt_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/adapters/mqtt/mqtttest"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("error %v, want one with %q", err, text)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// eachVersion runs a test on a broker of its own for each protocol version.
func eachVersion(t *testing.T, test func(*testing.T, *mqtttest.Broker, mqtt.Options)) {
	for _, version := range []string{mqtt.Version5, mqtt.Version311} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			broker, err := mqtttest.Start()
			must(t, err)
			t.Cleanup(broker.Close)
			options := mqtt.Defaults()
			options.Version = version
			test(t, broker, options)
		})
	}
}

func endpoint(t testing.TB, host string, options mqtt.Options) bridge.Endpoint {
	t.Helper()
	e, err := mqtt.New(netx.Peer{Scheme: "mqtt", Hosts: []string{host}}, options)
	must(t, err)
	return e
}

func subscription(address string) bridge.Subscription {
	return bridge.Subscription{Address: address, ID: "in", Window: 100, WindowBytes: 1 << 20, Log: quiet}
}

func openSource(t testing.TB, e bridge.Endpoint, s bridge.Subscription) bridge.Source {
	t.Helper()
	source, err := e.OpenSource(patient(t), s)
	must(t, err)
	t.Cleanup(func() { _ = source.Close(patient(t)) })
	return source
}

func openSink(t testing.TB, e bridge.Endpoint) bridge.Sink {
	t.Helper()
	sink, err := e.OpenSink(patient(t), bridge.Publication{ID: "to", Log: quiet})
	must(t, err)
	t.Cleanup(func() { _ = sink.Close(patient(t)) })
	return sink
}

// numbers returns "from" up to and without "to".
func numbers(from, to int) (texts []string) {
	for i := from; i < to; i++ {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

func outbound(topic string, texts ...string) (batch []bridge.Outbound) {
	for _, text := range texts {
		batch = append(batch, bridge.Outbound{Address: topic, Message: &message.Message{Body: message.Text(text)}})
	}
	return batch
}

// statuses spells the outcomes with a letter each: Unknown, Accepted, retry (W for wait) or Rejected.
func statuses(batch []bridge.Outbound) string {
	var letters []byte
	for _, o := range batch {
		letters = append(letters, "UAWR"[o.Outcome.Status])
	}
	return string(letters)
}

func send(t testing.TB, sink bridge.Sink, batch []bridge.Outbound) {
	t.Helper()
	must(t, sink.Send(patient(t), batch))
	if got := statuses(batch); strings.Trim(got, "A") != "" {
		t.Fatalf("outcomes %.100s", got)
	}
}

// expect receives exactly these bodies, settling them or not.
func expect(t testing.TB, source bridge.Source, settle bool, want ...string) (messages []message.Message) {
	t.Helper()
	ctx := patient(t)
	var got []string
	for len(got) < len(want) {
		batch, err := source.Receive(ctx)
		must(t, err)
		for _, m := range batch {
			got = append(got, string(m.Body.Data))
		}
		if messages = append(messages, batch...); settle {
			source.Settle(len(batch))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("received %.20q, want %.20q", got, want)
	}
	return messages
}

// peer is the broker's side of an MQTT 5 connection, played by a test.
type peer struct {
	net.Conn
	connect *packets.Connect
}

// script accepts connections with these CONNACK properties, plays each, and returns the host to dial.
func script(t testing.TB, granted packets.Properties, play func(peer)) string {
	return listen(t, func(conn net.Conn) {
		p := peer{Conn: conn}
		if p.connect = next[*packets.Connect](p); p.connect != nil {
			p.send(&packets.Connack{Properties: &granted})
			play(p)
		}
	})
}

func listen(t testing.TB, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var workers sync.WaitGroup
	workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			workers.Go(func() {
				defer conn.Close()
				serve(conn)
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		workers.Wait()
	})
	return listener.Addr().String()
}

// next passes over other packets. It returns nil once the client has left.
func next[T packets.Packet](p peer) (none T) {
	for {
		packet, err := packets.ReadPacket(p)
		if err != nil || packet.Type == packets.DISCONNECT {
			return none
		}
		if wanted, ok := packet.Content.(T); ok {
			return wanted
		}
	}
}

func (p peer) send(packet packets.Packet) { _, _ = packet.WriteTo(p) }

func (p peer) ack(publish *packets.Publish, reason byte) {
	p.send(&packets.Puback{PacketID: publish.PacketID, ReasonCode: reason, Properties: &packets.Properties{}})
}

func (p peer) grant(qos byte) {
	if s := next[*packets.Subscribe](p); s != nil {
		p.send(&packets.Suback{PacketID: s.PacketID, Reasons: []byte{qos}, Properties: &packets.Properties{}})
	}
}

// ignore reads without answering until the client leaves.
func (p peer) ignore() { next[*packets.Auth](p) }
