package mqtt_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// served is a listener whose routes the test plays. One reads in/#, and one from elsewhere writes under out/.
type served struct {
	*hub.Hub
	t      testing.TB
	source bridge.Source
	local  bridge.Sink // of a route from the listener to itself
	feeder bridge.Feeder
	log    *alarm
	stop   func()
}

// alarm fails the run on a logged error, such as a panic that the hub has recovered from, and keeps the latest warnings.
type alarm struct {
	sync.Mutex
	lines []string
}

func (a *alarm) Write(line []byte) (int, error) {
	if strings.Contains(string(line), " level=ERROR ") {
		panic(string(line))
	}
	a.Lock()
	defer a.Unlock()
	a.lines = append(a.lines[max(len(a.lines)-9, 0):], string(line))
	return len(line), nil
}

func (a *alarm) has(text string) bool {
	a.Lock()
	defer a.Unlock()
	return strings.Contains(strings.Join(a.lines, ""), text)
}

func serve(t testing.TB, change func(*hub.Setup, *mqtt.ListenerOptions)) *served {
	t.Helper()
	setup, options := hub.Local("app"), mqtt.ListenerDefaults()
	if change != nil {
		change(&setup, &options)
	}
	h, err := mqtt.Listen(setup, options)
	must(t, err)
	plan := bridge.Plan{Reads: []bridge.Subscription{subscription("in/#")}, Writes: []bridge.Publication{
		{Reflected: true}, {Prefix: "out/"}, {Prefix: "bare/", PayloadSuffices: true},
	}}
	log := new(alarm)
	plan.Log = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	must(t, h.Listen(plan))
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- h.Serve(ctx) }()
	s := &served{Hub: h, t: t, log: log, stop: sync.OnceFunc(func() {
		stop()
		must(t, <-done)
	})}
	t.Cleanup(s.stop)
	s.source = openSource(t, h, plan.Reads[0])
	s.local, err = h.OpenSink(ctx, plan.Writes[0])
	must(t, err)
	outside, err := h.OpenSink(ctx, plan.Writes[1])
	must(t, err)
	s.feeder = outside.(bridge.Feeder)
	return s
}

// onDisk gives a listener the data directory.
func onDisk(t *testing.T, dir string) func(*hub.Setup, *mqtt.ListenerOptions) {
	disk, err := store.Open(dir, store.Options{})
	must(t, err)
	t.Cleanup(func() { disk.Close() })
	return func(s *hub.Setup, _ *mqtt.ListenerOptions) {
		s.Store = func() (*store.Store, error) { return disk, nil }
	}
}

// killed returns a copy of the files as they are while the listener runs, which is what kill -9 would leave.
func killed(t *testing.T, dir string) string {
	remains := filepath.Join(t.TempDir(), "data")
	must(t, os.CopyFS(remains, os.DirFS(dir)))
	return remains
}

func (s *served) offer(topic string, texts ...string) {
	must(s.t, s.feeder.Offer(patient(s.t), outbound(topic, texts...)))
}

// settled waits for the next outcomes of what was offered.
func (s *served) settled(want string) {
	s.t.Helper()
	var got []bridge.Outbound
	for len(got) < len(want) {
		outcomes, err := s.feeder.Outcomes(patient(s.t))
		must(s.t, err)
		for _, o := range outcomes {
			got = append(got, bridge.Outbound{Outcome: o})
		}
	}
	same(s.t, statuses(got), want)
}

// reflect plays the route to the listener itself for one message.
func (s *served) reflect(text string) {
	s.t.Helper()
	m := expect(s.t, s.source, false, text)[0]
	send(s.t, s.local, []bridge.Outbound{{Address: m.Address, Message: &m}})
	s.source.Settle(1)
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

// app is a client's side of a connection, in paho's packets.
type app struct {
	net.Conn
	t       testing.TB
	connack *packets.Connack
}

func (s *served) dial() *app {
	conn, err := net.Dial("tcp", s.Addr().String())
	must(s.t, err)
	must(s.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	s.t.Cleanup(func() { conn.Close() })
	return &app{Conn: conn, t: s.t}
}

func (s *served) connect(c packets.Connect) *app {
	s.t.Helper()
	a := s.dial()
	c.ProtocolName, c.ProtocolVersion = "MQTT", 5
	a.send(&c)
	a.connack = get[*packets.Connack](a)
	return a
}

func lasting(id string) packets.Connect {
	return packets.Connect{ClientID: id, Properties: &packets.Properties{SessionExpiryInterval: new(uint32(60))}}
}

func (a *app) send(all ...io.WriterTo) {
	a.t.Helper()
	for _, p := range all {
		_, err := p.WriteTo(a)
		must(a.t, err)
	}
}

func get[T packets.Packet](a *app) T {
	a.t.Helper()
	p, err := packets.ReadPacket(a)
	must(a.t, err)
	content, ok := p.Content.(T)
	if !ok {
		a.t.Fatalf("got %v, want a %T", p, content)
	}
	return content
}

// quiet shows that the listener has read all that was sent, and had nothing else to say.
func (a *app) quiet() {
	a.t.Helper()
	a.send(&packets.Pingreq{})
	get[*packets.Pingresp](a)
}

func (a *app) subscribe(id int, filters ...packets.SubOptions) []byte {
	a.t.Helper()
	properties := &packets.Properties{}
	if id != 0 {
		properties.SubscriptionIdentifier = &id
	}
	a.send(&packets.Subscribe{PacketID: 1, Properties: properties, Subscriptions: filters})
	return get[*packets.Suback](a).Reasons
}

func (a *app) receive(text string) *packets.Publish {
	a.t.Helper()
	p := get[*packets.Publish](a)
	same(a.t, string(p.Payload), text)
	return p
}

// rest returns, in hexadecimal, all that comes before the listener closes the connection.
func (a *app) rest() string {
	a.t.Helper()
	all, err := io.ReadAll(a)
	must(a.t, err)
	return fmt.Sprintf("%x", all)
}

func (a *app) leave(properties *packets.Properties) {
	a.t.Helper()
	a.send(&packets.Disconnect{Properties: properties})
	same(a.t, a.rest(), "")
}

func publish(topic, text string, qos byte, id uint16) *packets.Publish {
	return &packets.Publish{Topic: topic, Payload: []byte(text), QoS: qos, PacketID: id, Properties: &packets.Properties{}}
}

func retained(topic, text string) []bridge.Outbound {
	batch := outbound(topic, text)
	batch[0].Message.Properties = message.Fields{{Name: message.Retain, Value: message.BoolValue(true)}}
	return batch
}
