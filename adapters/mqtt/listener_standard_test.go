package mqtt_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

// framed returns a packet of fewer than 128 bytes.
func framed(first byte, body string) string { return string([]byte{first, byte(len(body))}) + body }

func TestListenerClosesOnWhatMQTT5Forbids(t *testing.T) {
	s := serve(t, nil)
	const publishing = "\x00\x04in/a"
	for name, c := range map[string]struct {
		bytes string
		code  byte
	}{
		"PUBACK with identifier 0":         {framed(0x40, "\x00\x00"), 0x81},
		"PUBACK with a foreign property":   {framed(0x40, "\x00\x01\x00\x02\x01\x01"), 0x81},
		"PUBACK with an unknown success":   {framed(0x40, "\x00\x01\x01"), 0x82},
		"PUBREC with two reason strings":   {framed(0x50, "\x00\x01\x80\x06\x1f\x00\x00\x1f\x00\x00"), 0x82},
		"PUBLISH with two formats":         {framed(0x30, publishing+"\x04\x01\x00\x01\x00"), 0x82},
		"SUBSCRIBE at QoS 3":               {framed(0x82, "\x00\x01\x00\x00\x01a\x03"), 0x82},
		"retain handling 3":                {framed(0x82, "\x00\x01\x00\x00\x01a\x30"), 0x82},
		"a reserved option":                {framed(0x82, "\x00\x01\x00\x00\x01a\x40"), 0x81},
		"PUBREL with properties cut short": {framed(0x62, "\x00\x01\x00\x05"), 0x81},
		"PUBREL with a PUBACK's code":      {framed(0x62, "\x00\x01\x10"), 0x82},
		"PUBCOMP with a payload":           {framed(0x70, "\x00\x01\x00\x00x"), 0x81},
		"a reason string not in UTF-8":     {framed(0x70, "\x00\x01\x00\x04\x1f\x00\x01\xff"), 0x81},
		"a null in SUBSCRIBE's property":   {framed(0x82, "\x00\x01\x06\x26\x00\x01\x00\x00\x00\x00\x01a\x00"), 0x81},
		"a null in PUBLISH's property":     {framed(0x30, publishing+"\x06\x26\x00\x00\x00\x01\x00"), 0x81},
		"a topic not in UTF-8":             {framed(0x30, "\x00\x01\xff\x00"), 0x81},
		"a wildcard in the response topic": {framed(0x30, publishing+"\x04\x08\x00\x01#"), 0x82},
		"a padded remaining length":        {"\xc0\x80\x00", 0x81},
		"a padded length in PUBLISH":       {framed(0x30, publishing+"\x80\x00"), 0x81},
		"a padded length in SUBSCRIBE":     {framed(0x82, "\x00\x01\x80\x00\x00\x01a\x00"), 0x81},
		"a padded subscription identifier": {framed(0x82, "\x00\x01\x03\x0b\x81\x00\x00\x01a\x00"), 0x81},
		"a misplaced wildcard":             {framed(0x82, "\x00\x01\x00\x00\x03#/a\x00"), 0x82},
		"an empty filter":                  {framed(0xa2, "\x00\x01\x00\x00\x00"), 0x82},
		"a share without a filter":         {framed(0x82, "\x00\x01\x00\x00\x08$share/g\x00"), 0x82},
	} {
		t.Run(name, func(t *testing.T) {
			a := s.connect(packets.Connect{})
			a.send(strings.NewReader(c.bytes + "\xc0\x00"))
			same(t, get[*packets.Disconnect](&app{Conn: a, t: t}).ReasonCode, c.code)
		})
	}

	a := s.connect(packets.Connect{})
	explained := &packets.Properties{ReasonString: "why", User: []packets.User{{Key: "a", Value: "\n"}, {Key: "a"}}}
	a.send(&packets.Puback{PacketID: 1, ReasonCode: 0x10, Properties: explained}, &packets.Pubcomp{PacketID: 1, ReasonCode: 0x92, Properties: explained})
	a.send(strings.NewReader(framed(0x40, "\x00\x01\x95"))) // not a PUBACK's code, but Mosquitto sends it
	a.send(strings.NewReader(framed(0x30, publishing+"\x02\x01\x02odd format") + framed(0x30, publishing+"\x03\x08\x00\x00no reply")))
	a.quiet()
	expect(t, s.source, true, "odd format", "no reply")
}

func TestListenerClosesOnWhatMQTT311Forbids(t *testing.T) {
	s := serve(t, nil)
	for bytes, want := range map[string]string{
		connect311 + framed(0x40, "\x00\x00"):                                     connack311,
		connect311 + framed(0x82, "\x00\x01\x00\x02a+\x00"):                       connack311,
		connect311 + framed(0x82, "\x00\x01\x00\x08$share/g\x00"):                 connack311 + "9003000180" + "d000",
		connect311 + "\xc0\x80\x00":                                               connack311 + "d000" + "d000", // only MQTT 5 forbids padding
		framed(0x10, "\x00\x04MQTT\x04\x06\x00\x00\x00\x01c\x00\x04in/#\x00\x00"): "",
	} {
		if got := s.raw(bytes + "\xc0\x00\xe0\x00").rest(); got != want {
			t.Errorf("%q: got %q, want %q", bytes, got, want)
		}
	}
}

func TestListenerRefusesAConnect(t *testing.T) {
	s := serve(t, func(s *hub.Setup, _ *mqtt.ListenerOptions) { s.Others = access.Rules{Publish: []string{"in/+"}} })
	type P = packets.Properties
	for name, c := range map[string]struct {
		connect packets.Connect
		code    byte
	}{
		"a null in a property":    {packets.Connect{Properties: &P{User: []packets.User{{Key: "\x00"}}}}, 0x81},
		"data without its method": {packets.Connect{Properties: &P{AuthData: []byte("x")}}, 0x82},
		"no room for the CONNACK": {packets.Connect{Properties: &P{MaximumPacketSize: new(uint32(20))}}, 0x83},
		"a will to a wildcard":    {packets.Connect{WillFlag: true, WillTopic: "in/#"}, 0x81},
	} {
		if got := s.connect(c.connect).connack.ReasonCode; got != c.code {
			t.Errorf("%s: got %#x, want %#x", name, got, c.code)
		}
	}
	for reply, code := range map[string]byte{"in/b": 0, "in/+": 0x82, "mine": 0x87} { // paho leaves a will's response topic out
		a := s.raw(framed(0x10, "\x00\x04MQTT\x05\x06\x00\x00\x00\x00\x00\x07\x08\x00\x04"+reply+"\x00\x04in/a\x00\x00"))
		same(t, get[*packets.Connack](a).ReasonCode, code)
	}
	const padded = "\x10\x8d\x00\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x00"
	if got := get[*packets.Connack](s.raw(padded)).ReasonCode; got != 0x81 {
		t.Errorf("a padded length: got %#x", got)
	}
	same(t, s.raw(framed(0x10, "\x00\x04MQTT\x05\x02\x00\x00\x05\x27\x00\x00\x00\x04\x00\x00")+"\xe0\x00").rest(), "")
}

func TestListenerKeepsASubackWithinTheClientsLimit(t *testing.T) {
	a := serve(t, nil).connect(packets.Connect{ClientID: "c", Properties: &packets.Properties{MaximumPacketSize: new(uint32(16))}})
	var filters []packets.SubOptions
	for _, topic := range numbers(0, 12) {
		filters = append(filters, packets.SubOptions{Topic: topic})
	}
	same(t, len(a.subscribe(0, filters[:11]...)), 11)
	a.send(&packets.Subscribe{PacketID: 2, Properties: &packets.Properties{}, Subscriptions: filters})
	same(t, get[*packets.Disconnect](a).ReasonCode, byte(packets.DisconnectImplementationSpecificError))
}

func TestListenerAnswersARepeatBeforeItsRelease(t *testing.T) {
	s := serve(t, nil)
	a := s.raw(connect311)
	hear := func(want string) {
		t.Helper()
		got := make([]byte, len(want)/2)
		_, err := io.ReadFull(a, got)
		must(t, err)
		same(t, fmt.Sprintf("%x", got), want)
	}
	const body, received, completed = "\x00\x04in/a\x00\x07x", "50020007", "70020007"
	first, again, release := framed(0x34, body), framed(0x3c, body), framed(0x62, "\x00\x07")
	a.send(strings.NewReader(first + framed(0x32, "\x00\x04in/a\x00\x08slow") + again + "\xc0\x00"))
	hear(connack311 + "d000")
	expect(t, s.source, false, "x", "slow")
	s.source.Settle(1)
	hear(received + received)
	a.send(strings.NewReader(again + release))
	hear(received + completed)
	s.source.Settle(1)
	hear("40020008")
	a.send(strings.NewReader(first))
	expect(t, s.source, true, "x")
	hear(received)
}

func TestListenerReleasesForEveryPubrec(t *testing.T) {
	s := serve(t, nil)
	a := s.connect(packets.Connect{})
	a.subscribe(0, packets.SubOptions{Topic: "out/#", QoS: 2})
	s.offer("out/a", "1")
	id := a.receive("1").PacketID
	for range 2 {
		a.send(&packets.Pubrec{PacketID: id}, &packets.Pingreq{})
		same(t, get[*packets.Pubrel](a).PacketID, id)
		get[*packets.Pingresp](a)
	}
}

func TestListenerFinishesADeliveryPastItsExpiry(t *testing.T) {
	keep := onDisk(t, t.TempDir())
	s := serve(t, keep)
	a := s.connect(lasting("c"))
	a.subscribe(0, packets.SubOptions{Topic: "in/a", QoS: 2})
	var first *packets.Publish
	var expires time.Time
	for life := 20 * time.Millisecond; first == nil || string(first.Payload) != "brief"; life *= 2 { // until one leaves in time
		batch := outbound("in/a", "brief", "lasting")
		expires = time.Now().Add(life)
		batch[0].Expires = expires.UnixMilli()
		send(t, s.local, batch)
		if first = get[*packets.Publish](a); string(first.Payload) != "brief" {
			a.send(&packets.Pubrec{PacketID: first.PacketID, ReasonCode: packets.PubrecUnspecifiedError})
		}
	}
	a.receive("lasting")
	a.leave(nil)
	time.Sleep(time.Until(expires))
	same(t, s.connect(lasting("c")).receive("brief").PacketID, first.PacketID)
	s.stop()
	same(t, serve(t, keep).connect(lasting("c")).receive("brief").PacketID, first.PacketID)
}

func TestListenerNoLocalCoversRetainedMessages(t *testing.T) {
	dir := t.TempDir()
	s := serve(t, onDisk(t, dir))
	a, b := s.connect(packets.Connect{ClientID: "a"}), s.connect(packets.Connect{ClientID: "b"})
	for i, from := range []*app{a, b} {
		m := publish(fmt.Sprint("in/", i), fmt.Sprint(i), 1, 1)
		m.Retain = true
		from.send(m)
		s.reflect(fmt.Sprint(i))
		get[*packets.Puback](from)
	}
	a.subscribe(0, packets.SubOptions{Topic: "in/+", NoLocal: true})
	a.receive("1")
	a.subscribe(0, packets.SubOptions{Topic: "in/0"})
	a.receive("0")

	send(t, s.local, retained("in/1", "nobody's"))
	s = serve(t, onDisk(t, killed(t, dir)))
	a, b = s.connect(packets.Connect{ClientID: "a"}), s.connect(packets.Connect{ClientID: "b"})
	a.subscribe(0, packets.SubOptions{Topic: "in/+", NoLocal: true})
	a.receive("nobody's")
	b.subscribe(0, packets.SubOptions{Topic: "in/+", NoLocal: true})
	b.receive("0")
	b.receive("nobody's")
}

func TestListenerCountsARetainedMessagesPublisher(t *testing.T) {
	s := serve(t, func(s *hub.Setup, _ *mqtt.ListenerOptions) { s.MaxRetainedBytes = 1000 })
	for id, want := range map[string]string{"short": "A", strings.Repeat("long", 250): "R"} {
		p := publish("in/a", "x", 0, 0)
		p.Retain = true
		s.connect(packets.Connect{ClientID: id}).send(p)
		batch := []bridge.Outbound{{Address: "in/a", Message: &expect(t, s.source, true, "x")[0]}}
		must(t, s.local.Send(patient(t), batch))
		same(t, statuses(batch), want)
	}
}

func TestListenerCountsWhatABlockedConnectionLoses(t *testing.T) {
	s := serve(t, nil)
	a := s.connect(lasting("c"))
	filling := strings.Repeat("x", hub.MaxPendingBytes)
	a.send(publish("in/a", "queued", 0, 0), publish("in/a", filling, 2, 1))
	a.quiet()
	const ping = "\xc0\x00"
	lost := framed(0x30, "\x00\x04in/a\x00lost")
	a.send(strings.NewReader(ping + lost + framed(0x34, "\x00\x04in/a\x00\x02\x00again") + ping + lost))
	get[*packets.Pingresp](a)

	a = s.connect(lasting("c"))
	same(t, s.log.has("client_id=c messages=2"), true)
	a.send(publish("in/a", "", 2, 1), publish("in/a", "again", 2, 2), publish("in/a", "next", 0, 0))
	expect(t, s.source, true, "queued", filling, "again", "next")
	same(t, []uint16{get[*packets.Pubrec](a).PacketID, get[*packets.Pubrec](a).PacketID}, []uint16{1, 2})
}

func TestWhatConnectDoesToASessionIsSyncedByTheConnack(t *testing.T) {
	brief := lasting("a")
	brief.Properties.SessionExpiryInterval = new(uint32(59))
	for name, c := range map[string]packets.Connect{
		"clean start": {ClientID: "a", CleanStart: true}, "no expiry": {ClientID: "a"}, "another expiry": brief,
	} {
		t.Run(name, func(t *testing.T) {
			disk := storetest.NewDisk()
			disk.BeforeSync = func(string) { time.Sleep(20 * time.Millisecond) } // lets a CONNACK that does not wait go first
			data, err := store.Open("data", store.Options{FS: disk})
			must(t, err)
			s := serve(t, func(s *hub.Setup, _ *mqtt.ListenerOptions) {
				s.Store = func() (*store.Store, error) { return data, nil }
			})
			s.connect(lasting("a")).leave(nil)
			a := s.connect(c)
			defer a.Close()

			remains, err := store.Open("data", store.Options{FS: disk.Synced()})
			must(t, err)
			table, err := remains.Table("listener.app")
			must(t, err)
			session, err := table.Get("s/session/a")
			must(t, err)
			same(t, session != nil, c.Properties != nil)
			same(t, strings.Contains(string(session), `"Expiry":60`), false)
		})
	}
}
