package mqtt_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
)

func TestConnectorClosesOnWhatMQTTForbids(t *testing.T) {
	const accepted, accepted311 = "\x20\x03\x00\x00\x00", "\x20\x02\x00\x00"
	const granted311 = accepted311 + "\x90\x03\x00\x01\x01"
	for name, c := range map[string]struct{ version, answer, want string }{
		"CONNACK's fixed flags":     {"3.1.1", "\x21\x02\x00\x00", "not MQTT"},
		"CONNACK's reserved flags":  {"3.1.1", "\x20\x02\x02\x00", "malformed"},
		"a long CONNACK":            {"3.1.1", accepted, "malformed"},
		"a session after a clean":   {"5", "\x20\x03\x01\x00\x00", "clean start"},
		"a small packet size":       {"5", framed(0x20, "\x00\x00\x05\x27\x00\x00\x00\x08"), "limit is 8"},
		"no wildcards":              {"5", framed(0x20, "\x00\x00\x02\x28\x00"), "no wildcard"},
		"SUBACK for another":        {"5", accepted + "\x90\x04\x00\x09\x00\x01", "unexpected"},
		"SUBACK's reserved code":    {"3.1.1", accepted311 + "\x90\x03\x00\x01\x03", "unexpected"},
		"SUBACK with two codes":     {"3.1.1", accepted311 + "\x90\x04\x00\x01\x80\x01", "unexpected"},
		"UNSUBACK for another":      {"3.1.1", granted311 + "\xb0\x02\x00\x09", "unexpected"},
		"PUBREL's flags":            {"3.1.1", granted311 + "\x60\x02\x00\x01", "flags"},
		"a long PUBREL":             {"3.1.1", granted311 + "\x62\x03\x00\x01\x00", "3 bytes"},
		"PINGRESP with a body":      {"3.1.1", granted311 + "\xd0\x01\x00", "1 bytes"},
		"DISCONNECT's flags":        {"5", accepted + "\xe1\x00", "flags"},
		"PUBLISH with identifier 0": {"3.1.1", granted311 + framed(0x32, "\x00\x03a/b\x00\x00"), "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			o := mqtt.Defaults()
			o.Version, o.CleanSession = c.version, true
			host := listen(t, func(conn net.Conn) {
				_, _ = io.WriteString(conn, c.answer)
				_ = conn.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, conn)
			})
			source, err := endpoint(t, host, o).OpenSource(patient(t), subscription("a/#"))
			if err == nil {
				_, err = source.Receive(patient(t))
				_ = source.Close(patient(t))
			}
			fails(t, err, c.want)
		})
	}
}

func TestConnectorTellsABrokerOfItsFault(t *testing.T) {
	for fault, want := range map[string]string{
		"\x60\x02\x00\x01":                      "\xe0\x01\x81",
		framed(0x32, "\x00\x03a/b\x00\x00\x00"): "\xe0\x01\x81",
		"\x30\xff\xff\xff\xff\x01":              "\xe0\x01\x81",
		framed(0x30, "\x00\x00\x00"):            "\xe0\x01\x82",
		framed(0x20, "\x00\x00\x00"):            "\xe0\x01\x82",
	} {
		heard := make(chan []byte, 1)
		host := script(t, packets.Properties{}, func(p peer) {
			next[*packets.Subscribe](p)
			_, _ = io.WriteString(p, fault)
			rest, _ := io.ReadAll(p)
			heard <- rest
		})
		if _, err := endpoint(t, host, mqtt.Defaults()).OpenSource(patient(t), subscription("a/#")); err == nil {
			t.Fatalf("%q was taken", fault)
		}
		if got := string(<-heard); !strings.HasSuffix(got, want) {
			t.Errorf("%q: got %q, want %q", fault, got, want)
		}
	}
}

func TestConnectorLeavesAFaultyBrokerThatDoesNotRead(t *testing.T) {
	left := make(chan struct{})
	defer close(left)
	host := script(t, packets.Properties{}, func(p peer) {
		_, _ = io.CopyN(io.Discard, p, 1000)
		_, _ = io.WriteString(p, "\x41\x02\x00\x01")
		<-left
	})
	sink := openSink(t, endpoint(t, host, mqtt.Defaults()))
	fails(t, sink.Send(patient(t), outbound("a", strings.Repeat("x", 32<<20))), "flags")
}

func TestSharedFilterThatIsTooLongIsRefused(t *testing.T) {
	s := subscription(strings.Repeat("a", 65535))
	s.Instance, s.Role = "1", bridge.Sharing
	host := script(t, packets.Properties{}, func(p peer) {
		_ = p.Conn.(*net.TCPConn).CloseWrite()
		p.ignore()
	})
	_, err := endpoint(t, host, mqtt.Defaults()).OpenSource(patient(t), s)
	fails(t, err, "limit is 65535")
}

func TestConnectorBearsWithMQTT311Brokers(t *testing.T) {
	const resumed, granted = "\x20\x02\x01\x00", "\x92\x03\x00\x01\x01"
	o := mqtt.Defaults()
	o.Version, o.CleanSession = mqtt.Version311, true
	host := listen(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, resumed+granted+framed(0x30, "\x00\x01ax"))
		for {
			p, err := packets311.ReadPacket(conn)
			if _, leaving := p.(*packets311.DisconnectPacket); leaving || err != nil {
				_ = conn.Close()
				return
			}
		}
	})
	source, err := endpoint(t, host, o).OpenSource(patient(t), subscription("a"))
	must(t, err)
	expect(t, source, true, "x")
	must(t, source.Close(patient(t)))
}
