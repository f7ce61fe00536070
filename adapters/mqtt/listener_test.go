package mqtt_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

const (
	connect311 = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"
	connack311 = "20020000"
)

func (s *served) raw(bytes string) *app {
	a := s.dial()
	a.send(strings.NewReader(bytes))
	return a
}

func TestListenerAnswersOnlyWhatIsSettled(t *testing.T) {
	s := serve(t, func(s *hub.Setup, _ *mqtt.ListenerOptions) {
		s.Others = access.Rules{Publish: []string{"in/+", "lost"}}
	})
	a := s.connect(packets.Connect{})
	a.send(publish("in/a", "1", 1, 1), publish("lost", "", 1, 2), publish("secret", "", 2, 3), publish("in/a", "2", 1, 4))
	expect(t, s.source, false, "1", "2")
	a.quiet()
	s.source.Settle(2)
	same(t, get[*packets.Puback](a).ReasonCode, byte(0))
	refused := get[*packets.Puback](a)
	same(t, fmt.Sprintf("%x %s", refused.ReasonCode, refused.Properties.ReasonString), `90 no route reads "lost"`)
	same(t, get[*packets.Pubrec](a).ReasonCode, byte(packets.PubrecNotAuthorized))
	same(t, get[*packets.Puback](a).PacketID, uint16(4))

	a.send(publish("in/a", "3", 1, 5))
	batch, err := s.source.Receive(patient(t))
	must(t, err)
	s.source.(bridge.Refuser).Refuse(&batch[0], message.Faultf(message.ReasonFormat, "unreadable"))
	s.source.Settle(1)
	same(t, get[*packets.Puback](a).ReasonCode, byte(packets.PubackPayloadFormatInvalid))
	a.send(publish("lost", "", 0, 0))
	same(t, get[*packets.Disconnect](a).ReasonCode, byte(packets.DisconnectTopicNameInvalid))
	same(t, s.raw(connect311+"\x32\x08\x00\x04lost\x00\x01").rest(), connack311)
}

func TestListenerTakesQoS2Once(t *testing.T) {
	s := serve(t, nil)
	a := s.connect(lasting("c"))
	a.send(publish("in/a", "once", 2, 7))
	expect(t, s.source, false, "once")
	for range 2 { // the first time the route has not settled it, and the second it has
		old := a
		a = s.connect(lasting("c"))
		same(t, get[*packets.Disconnect](old).ReasonCode, byte(packets.DisconnectSessionTakenOver))
		a.send(publish("in/a", "once", 2, 7))
		s.source.Settle(1)
		same(t, get[*packets.Pubrec](a).ReasonCode, byte(0))
	}
	a.send(&packets.Pubrel{PacketID: 7}, &packets.Pubrel{PacketID: 7}, publish("in/a", "new", 2, 7))
	same(t, get[*packets.Pubcomp](a).ReasonCode, byte(0))
	same(t, get[*packets.Pubcomp](a).ReasonCode, byte(packets.PubcompPacketIdentifierNotFound))
	expect(t, s.source, false, "new")

	must(t, s.Replan(bridge.Plan{}))
	must(t, s.source.Close(patient(t))) // its route is gone and the outcome unknown, so the next resend counts
	must(t, s.Replan(bridge.Plan{Reads: []bridge.Subscription{subscription("in/#")}}))
	same(t, get[*packets.Disconnect](a).ReasonCode, byte(packets.DisconnectUnspecifiedError))
	s.connect(lasting("c")).send(publish("in/a", "new", 2, 7))
	expect(t, openSource(t, s, subscription("in/#")), true, "new")
}

func TestListenerResumesDeliveries(t *testing.T) {
	s := serve(t, nil)
	connect := lasting("c")
	connect.Properties.ReceiveMaximum = new(uint16(2))
	a := s.connect(connect)
	a.subscribe(0, packets.SubOptions{Topic: "out/#", QoS: 2})
	s.offer("out/a", "1", "2", "3")
	first, second := a.receive("1"), a.receive("2")
	a.send(&packets.Pubrec{PacketID: first.PacketID})
	get[*packets.Pubrel](a)
	s.settled("A")
	a.quiet()
	a.leave(nil)

	a = s.connect(connect)
	same(t, a.connack.SessionPresent, true)
	same(t, get[*packets.Pubrel](a).PacketID, first.PacketID)
	again := a.receive("2")
	same(t, []any{again.PacketID, again.Duplicate}, []any{second.PacketID, true})
	a.quiet()
	a.send(&packets.Pubcomp{PacketID: first.PacketID})
	third := a.receive("3")
	a.send(&packets.Pubrec{PacketID: second.PacketID, ReasonCode: packets.PubrecPayloadFormatInvalid})
	s.settled("R")
	a.leave(nil)

	must(t, s.feeder.(bridge.Sink).Close(patient(t))) // withdraws the third, whose identifier the client may hold
	a = s.connect(connect)
	same(t, get[*packets.Pubrel](a).PacketID, third.PacketID)
	a.leave(&packets.Properties{SessionExpiryInterval: new(uint32(0))})
	same(t, s.connect(connect).connack.SessionPresent, false)
}

func TestListenerReleasesAnIdentifierThatItDoesNotKnow(t *testing.T) {
	s := serve(t, nil)
	a := s.connect(lasting("c"))
	a.subscribe(0, packets.SubOptions{Topic: "out/#", QoS: 2})
	a.send(&packets.Pubrec{PacketID: 2, ReasonCode: packets.PubrecUnspecifiedError}, &packets.Puback{PacketID: 3}, &packets.Pubrec{PacketID: 1})
	same(t, get[*packets.Pubrel](a).PacketID, uint16(1))
	s.offer("out/a", "1")
	same(t, a.receive("1").PacketID, uint16(1))
	a.send(&packets.Pubcomp{PacketID: 1}, &packets.Pubrec{PacketID: 1}) // the first is not about this message
	same(t, get[*packets.Pubrel](a).PacketID, uint16(1))
	s.settled("A")
	a.quiet()
}

func TestListenerReleasesInOrderOnResuming(t *testing.T) {
	for _, withdrawn := range []bool{false, true} {
		s := serve(t, nil)
		a := s.connect(lasting("c"))
		a.subscribe(0, packets.SubOptions{Topic: "#", QoS: 2})
		answer := func(id uint16) {
			a.send(&packets.Pubrec{PacketID: id})
			same(t, get[*packets.Pubrel](a).PacketID, id)
		}
		burst := func() (ids []uint16) {
			s.offer("out/a", numbers(0, 8)...)
			for _, text := range numbers(0, 8) {
				ids = append(ids, a.receive(text).PacketID)
			}
			return ids
		}
		ids := burst()
		for ; slices.IsSorted(ids); ids = burst() { // until the identifiers wrap around
			for _, id := range ids {
				answer(id)
				a.send(&packets.Pubcomp{PacketID: id})
			}
			a.quiet()
		}
		for i := 0; !withdrawn && i < len(ids); i++ {
			answer(ids[i])
		}
		a.leave(nil)
		must(t, s.feeder.(bridge.Sink).Close(patient(t)))
		send(t, s.local, outbound("in/a", "later"))

		a = s.connect(lasting("c"))
		for _, id := range ids {
			same(t, get[*packets.Pubrel](a).PacketID, id)
		}
		a.receive("later")
	}
}

func TestListenerSubscriptionOptions(t *testing.T) {
	s := serve(t, nil)
	send(t, s.local, retained("in/a", "old"))
	a := s.connect(packets.Connect{ClientID: "a"})
	same(t, a.subscribe(5, packets.SubOptions{Topic: "in/+", QoS: 1}, packets.SubOptions{Topic: "a\n"}), []byte{1, 0x8f})
	p := a.receive("old")
	same(t, []any{p.Retain, p.QoS, *p.Properties.SubscriptionIdentifier}, []any{true, byte(1), 5})
	send(t, s.local, retained("in/a", "live"))
	same(t, a.receive("live").Retain, false)
	a.subscribe(0, packets.SubOptions{Topic: "in/+", RetainAsPublished: true, NoLocal: true, RetainHandling: packets.RetainSendOnSubscribeIfNew})

	named, aliased := publish("in/b", "mine", 0, 0), publish("", "mine too", 0, 0)
	named.Properties.TopicAlias, aliased.Properties.TopicAlias = new(uint16(3)), new(uint16(3))
	b := s.connect(packets.Connect{Properties: &packets.Properties{MaximumPacketSize: new(uint32(100))}})
	b.subscribe(0, packets.SubOptions{Topic: "in/b"}, packets.SubOptions{Topic: "out/b"})
	for _, p := range []*packets.Publish{named, aliased} {
		a.send(p)
		s.reflect(string(p.Payload))
		got := b.receive(string(p.Payload))
		same(t, []any{got.Topic, got.Properties.TopicAlias}, []any{"in/b", (*uint16)(nil)})
	}
	send(t, s.local, retained("in/a", "flagged"))
	p = a.receive("flagged")
	same(t, []any{p.Retain, p.QoS}, []any{true, byte(0)})
	a.send(&packets.Unsubscribe{PacketID: 2, Topics: []string{"in/+", "other"}})
	same(t, get[*packets.Unsuback](a).Reasons, []byte{0, 0x11})
	s.offer("out/b", strings.Repeat("x", 100), "small")
	b.receive("small")
	s.settled("RA")
}

func TestListenerSharedSubscription(t *testing.T) {
	s := serve(t, nil)
	group := packets.SubOptions{Topic: "$share/g/in/#", QoS: 2}
	a, b := s.connect(packets.Connect{}), s.connect(lasting("b"))
	same(t, append(a.subscribe(0, group), b.subscribe(0, group)...), []byte{1, 1})
	send(t, s.local, outbound("in/a", "1", "2"))
	a.receive("1")
	b.send(&packets.Puback{PacketID: b.receive("2").PacketID})
	b.leave(nil)
	a.leave(nil)
	s.connect(lasting("b")).receive("1")

	s.connect(packets.Connect{ClientID: "b", CleanStart: true}) // the last member goes, and the group with it
	send(t, s.local, outbound("in/a", "unseen"))
	a = s.connect(packets.Connect{})
	a.subscribe(0, group)
	send(t, s.local, outbound("in/a", "3"))
	a.receive("3")
}

func TestCleanStartLeavesGroupsWhateverTheRules(t *testing.T) {
	for _, rule := range []string{"in/#", "other"} {
		keep, group := onDisk(t, t.TempDir()), packets.SubOptions{Topic: "$share/g/in/a", QoS: 1}
		s := serve(t, keep)
		same(t, s.connect(lasting("c")).subscribe(0, group, packets.SubOptions{Topic: "other"}), []byte{1, 0})
		s.stop()
		s = serve(t, func(s *hub.Setup, o *mqtt.ListenerOptions) {
			keep(s, o)
			s.Others.Subscribe = []string{rule}
		})
		same(t, s.connect(lasting("c")).connack.ReasonCode, byte(packets.ConnackNotAuthorized))
		same(t, s.connect(packets.Connect{ClientID: "c", CleanStart: true}).connack.ReasonCode, byte(0))
		send(t, s.local, outbound("in/a", "unseen"))
		s.stop()

		s = serve(t, keep)
		a := s.connect(packets.Connect{})
		a.subscribe(0, group)
		send(t, s.local, outbound("in/a", "new"))
		a.receive("new")
	}
}

func TestListenerKeepsHeadersFrom311Subscribers(t *testing.T) {
	const subscribe = "\x82\x1e\x00\x01\x00\x04in/#\x01\x00\x01#\x01\x00\x05out/a\x01\x00\x06bare/a\x01" + "\xe0\x00"
	same(t, serve(t, nil).raw(connect311+subscribe).rest(), connack311+"9006000101808001")
}

func TestA311SessionIsSavedWhenANewRouteEndsItsConnection(t *testing.T) {
	s := serve(t, nil)
	a := s.raw("\x10\x0d\x00\x04MQTT\x04\x00\x00\x00\x00\x01c" + "\x82\x09\x00\x01\x00\x04in/#\x01")
	_, err := io.ReadFull(a, make([]byte, 4+5)) // CONNACK and SUBACK
	must(t, err)
	must(t, s.Replan(bridge.Plan{Writes: []bridge.Publication{{Address: "in/a"}}}))
	s.offer("in/a", "1")
	same(t, a.rest(), "") // the alarm is for a session that cannot be saved
	s.connect(lasting("c")).receive("1")
}

func TestListenerClosesOnBadInput(t *testing.T) {
	s := serve(t, func(s *hub.Setup, o *mqtt.ListenerOptions) { s.MaxMessageSize, o.MaxInFlight = 1000, 1 })
	for bytes, code := range map[string]byte{
		"\x30\xff\xff\xff\xff\x01":                          0x81,
		"\x30\xff\xff\x7f":                                  0x95,
		"\x36\x06\x00\x01a\x00\x01\x00":                     0x81,
		"\x32\x06\x00\x01a\x00\x00\x00":                     0x81,
		"\x30\x04\x00\x01a\x05":                             0x81,
		"\x30\x04\x00\x01#\x00":                             0x90,
		"\x30\x03\x00\x00\x00":                              0x82,
		"\x30\x07\x00\x01a\x03\x23\x00\x41":                 0x94,
		"\x30\x06\x00\x01a\x02\x0b\x01":                     0x82,
		"\x80\x07\x00\x01\x00\x00\x01a\x00":                 0x81,
		"\x82\x07\x00\x01\x00\x00\x01\xff\x00":              0x81,
		"\x82\x03\x00\x01\x00":                              0x82,
		"\xe0\x07\x00\x05\x11\x00\x00\x00\x01":              0x82,
		"\x40\x01\x00":                                      0x81,
		connect311:                                          0x82,
		strings.Repeat("\x32\x07\x00\x02in\x00\x01\x00", 2): 0x93,
	} {
		a := s.connect(packets.Connect{})
		a.send(strings.NewReader(bytes))
		if got := get[*packets.Disconnect](a); got.ReasonCode != code || a.rest() != "" {
			t.Errorf("%q: got %v, want %#x", bytes, got, code)
		}
	}
	for bytes, want := range map[string]string{
		"\xc0\x00":         "",
		"\x10\xff\xff\x02": "",
		"\x10\x0f\x00\x06MQIsdp\x03\x02\x00\x00\x00\x01c": "20020001",
		"\x10\x0c\x00\x04MQTT\x04\x00\x00\x00\x00\x00":    "20020002",
		"\x10\x0c\x00\x04MQTT\x04\x03\x00\x00\x00\x00":    "",
	} {
		same(t, s.raw(bytes).rest(), want)
	}
	same(t, s.connect(packets.Connect{Properties: &packets.Properties{AuthMethod: "GS2"}}).connack.ReasonCode, byte(0x8c))
}

func TestListenerWebOrigins(t *testing.T) {
	s := serve(t, func(s *hub.Setup, o *mqtt.ListenerOptions) {
		s.Scheme, s.Path, o.Origins = "ws", "/mqtt", []string{"https://app.example"}
	})
	own := s.Addr().String()
	for _, c := range []struct {
		host, path, origin string
		status             int
	}{
		{own, "/mqtt", "", 101}, {own, "/mqtt", "http://" + own, 101}, {own, "/mqtt", "https://app.example", 101}, {own, "/other", "", 404},
		{own, "/mqtt", "https://other.example", 403}, {own, "/mqtt", "null", 403}, {"rebound.example", "/mqtt", "http://rebound.example", 403},
	} {
		ws, response, _ := websocket.Dial(patient(t), "ws://"+own+c.path, &websocket.DialOptions{
			Host: c.host, HTTPHeader: http.Header{"Origin": {c.origin}}, Subprotocols: []string{"mqtt"},
		})
		same(t, response.StatusCode, c.status)
		if ws != nil {
			a := &app{Conn: websocket.NetConn(patient(t), ws, websocket.MessageBinary), t: t}
			a.send(strings.NewReader(connect311[:5]), strings.NewReader(connect311[5:]+"\xe0\x00"))
			same(t, a.rest(), connack311)
		}
	}
}

// FuzzListener sends any bytes after a CONNECT of each version, and wants the connection to end cleanly.
func FuzzListener(f *testing.F) {
	f.Add("\x82\x0a\x00\x01\x00\x00\x04in/#\x02\x34\x0a\x00\x04in/a\x00\x01\x00x\x62\x02\x00\x01\x50\x02\x00\x01\xc0\x00")
	f.Add("\x82\x10\x00\x01\x00\x00\x0a$share/g/a\x01\xa2\x0f\x00\x02\x00\x00\x0a$share/g/a\xe0\x01\x04")
	s := serve(f, nil)
	var route sync.WaitGroup
	f.Cleanup(route.Wait)
	ctx := f.Context()
	route.Go(func() {
		for batch, err := s.source.Receive(ctx); err == nil; batch, err = s.source.Receive(ctx) {
			s.source.Settle(len(batch))
		}
	})
	f.Fuzz(func(t *testing.T, bytes string) {
		for _, connect := range []string{connect311, "\x10\x0e\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x01c"} {
			conn, err := net.Dial("tcp", s.Addr().String())
			must(t, err)
			defer conn.Close()
			_, _ = io.WriteString(conn, connect+bytes)
			_ = conn.(*net.TCPConn).CloseWrite()
			if answer, _ := io.ReadAll(conn); len(answer) < 4 || answer[0] != packets.CONNACK<<4 || answer[3] != 0 {
				t.Fatalf("the answer is %x", answer)
			}
		}
	})
}

func TestListenerDeliversAtTheLowerQoS(t *testing.T) {
	s := serve(t, nil)
	subscriber, publisher := s.connect(packets.Connect{}), s.connect(packets.Connect{WillFlag: true, WillTopic: "in/a", WillMessage: []byte("will")})
	subscriber.subscribe(0, packets.SubOptions{Topic: "in/a", QoS: 1})
	for qos := range byte(3) {
		m := publish("in/a", "x", qos, uint16(qos))
		m.Retain = qos == 0
		publisher.send(m)
		s.reflect("x")
		same(t, subscriber.receive("x").QoS, min(qos, 1))
	}
	late := s.connect(packets.Connect{})
	late.subscribe(0, packets.SubOptions{Topic: "in/a", QoS: 2})
	same(t, late.receive("x").QoS, byte(0))
	publisher.Close()
	s.reflect("will")
	same(t, subscriber.receive("will").QoS, byte(0))
}

func TestListenerReportsARefusalAfterDisconnect(t *testing.T) {
	s := serve(t, nil)
	for range 20 {
		a := s.connect(packets.Connect{})
		a.send(strings.NewReader("\x30\x07\x00\x04lost\x00" + "\xe0\x00"))
		same(t, get[*packets.Disconnect](a).ReasonCode, byte(packets.DisconnectTopicNameInvalid))
	}
}
