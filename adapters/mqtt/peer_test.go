package mqtt_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

func TestSourceAsksForALastingSession(t *testing.T) {
	connects := make(chan *packets.Connect, 1)
	host := script(t, packets.Properties{}, func(p peer) {
		connects <- p.connect
		p.grant(1)
		p.ignore()
	})
	e, err := mqtt.New(netx.Peer{Scheme: "mqtt", Hosts: []string{host}, User: "app", Password: "secret"}, mqtt.Defaults())
	must(t, err)
	openSource(t, e, subscription("a"))
	c := <-connects
	if c.CleanStart || *c.Properties.SessionExpiryInterval != math.MaxUint32 || *c.Properties.ReceiveMaximum != 100 ||
		c.ClientID != "in" || c.Username != "app" || string(c.Password) != "secret" || c.KeepAlive != 5 {
		t.Errorf("%v", c)
	}
}

func TestRefusalsAreExplained(t *testing.T) {
	const accepted = "\x20\x03\x00\x00\x00"
	for _, c := range []struct{ version, answer, want string }{
		{"5", "\x20\x03\x00\x86\x00", "bad user name or password (0x86)"},
		{"3.1.1", "\x20\x02\x00\x05", "Not Authorised"},
		{"5", "\x20\x02\x00\x01", "set version: 3.1.1"},
		{"5", "\x20\x04\x00\x00\x01\x21", "CONNACK"},
		{"5", "\x48\x00", "not MQTT"},
		{"5", "\x20\xff\xff\xff\xff\x01", "more than four bytes"},
		{"5", accepted + "\x90\x04\x00\x01\x00\x87", `subscription to "a": not authorized`},
		{"3.1.1", "\x20\x02\x00\x00\x90\x03\x00\x01\x80", `refused the subscription to "a"`},
		{"5", accepted + "\x90\x04\x00\x01\x00\x00", "set qos: 0"},
		{"5", accepted + "\xe0\x01\x8e", "session taken over"},
		{"5", accepted + "\x32\x03\x00\x05a", "malformed"},
	} {
		o := mqtt.Defaults()
		o.Version = c.version
		host := listen(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, c.answer)
			_, _ = io.Copy(io.Discard, conn)
		})
		_, err := endpoint(t, host, o).OpenSource(patient(t), subscription("a"))
		fails(t, err, c.want)
	}
}

func TestSinkKeepsToTheBrokersLimits(t *testing.T) {
	granted := packets.Properties{
		ReceiveMaximum: new(uint16(3)), MaximumPacketSize: new(uint32(100)), MaximumQOS: new(byte(1)), RetainAvailable: new(byte(0)),
	}
	host := script(t, granted, func(p peer) {
		for left := 6; left > 0 && t.Context().Err() == nil; {
			var window []*packets.Publish
			_ = p.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
			for m := next[*packets.Publish](p); m != nil; m = next[*packets.Publish](p) {
				window, left = append(window, m), left-1
			}
			for _, m := range slices.Backward(window) {
				if m.QoS != 1 || m.Retain || len(window) > 3 {
					t.Errorf("one of %d in flight: %v", len(window), m)
				}
				p.ack(m, packets.PubackSuccess)
			}
		}
		_ = p.SetReadDeadline(time.Time{})
		p.ignore()
	})
	o := mqtt.Defaults()
	o.QoS = 2
	batch := outbound("a", "0", strings.Repeat("x", 90), strings.Repeat("x", 91), "3", "4", "5", "6")
	batch[0].Message.Properties = message.Fields{{Name: message.Retain, Value: message.BoolValue(true)}}
	must(t, openSink(t, endpoint(t, host, o)).Send(patient(t), batch))
	if got := statuses(batch); got != "AARAAAA" {
		t.Errorf("outcomes %s", got)
	}
	fails(t, batch[2].Outcome.Cause, "101 bytes, and the peer's limit is 100")
}

func TestSinkRefusesABrokerThatCannotKeepItsPromises(t *testing.T) {
	host := script(t, packets.Properties{MaximumQOS: new(byte(0)), RetainAvailable: new(byte(0))}, peer.ignore)
	o := mqtt.Defaults()
	_, err := endpoint(t, host, o).OpenSink(patient(t), bridge.Publication{})
	fails(t, err, "set qos: 0")
	o.QoS, o.Retain = 0, mqtt.RetainAlways
	_, err = endpoint(t, host, o).OpenSink(patient(t), bridge.Publication{})
	fails(t, err, "does not keep retained messages")
}

func TestReasonCodes(t *testing.T) {
	host := script(t, packets.Properties{ReceiveMaximum: new(uint16(1))}, func(p peer) {
		for m := next[*packets.Publish](p); m != nil; m = next[*packets.Publish](p) {
			p.ack(m, m.Payload[0])
		}
	})
	sink := openSink(t, endpoint(t, host, mqtt.Defaults()))
	for code, want := range map[string]string{
		"\x10": "AAA", "\x80": "AWW", "\x83": "AWW", "\x87": "AWW", "\x97": "AWW", "\x90": "ARA", "\x95": "ARA", "\x99": "ARA",
	} {
		batch := outbound("a", "\x00", code, "\x00")
		must(t, sink.Send(patient(t), batch))
		if got := statuses(batch); got != want {
			t.Errorf("reason %x: outcomes %s, want %s", code, got, want)
		}
	}
}

func TestMessageThatTheBrokerHangsUpOver(t *testing.T) {
	for qos := range 2 {
		host := script(t, packets.Properties{}, func(p peer) {
			for packet, err := packets.ReadPacket(p); err == nil && packet.Type != packets.DISCONNECT; packet, err = packets.ReadPacket(p) {
				switch m, _ := packet.Content.(*packets.Publish); {
				case m == nil:
					p.send(&packets.Pingresp{})
				case string(m.Payload) == "poison":
					p.send(&packets.Disconnect{ReasonCode: packets.DisconnectPayloadFormatInvalid, Properties: &packets.Properties{}})
					p.ignore()
				case m.QoS > 0:
					p.ack(m, packets.PubackSuccess)
				}
			}
		})
		o := mqtt.Defaults()
		o.QoS = qos
		e := endpoint(t, host, o)
		for _, want := range []string{"UAA"[qos:qos+1] + "UU", "ARW"} {
			batch := outbound("a", "0", "poison", "2")
			fails(t, openSink(t, e).Send(patient(t), batch), "payload format invalid")
			if got := statuses(batch); got != want {
				t.Errorf("QoS %d: outcomes %s, want %s", qos, got, want)
			}
		}
	}
}

func TestSilentBrokerEndsEveryWait(t *testing.T) {
	t.Parallel()
	granted := packets.Properties{ServerKeepAlive: new(uint16(1))}
	t.Run("receive", func(t *testing.T) {
		t.Parallel()
		host := script(t, granted, func(p peer) { p.grant(1); p.ignore() })
		_, err := openSource(t, endpoint(t, host, mqtt.Defaults()), subscription("a")).Receive(patient(t))
		fails(t, err, "silent")
	})
	brisk := mqtt.Defaults()
	brisk.KeepAlive = time.Second
	t.Run("a longer Server Keep Alive", func(t *testing.T) {
		t.Parallel()
		host := script(t, packets.Properties{ServerKeepAlive: new(uint16(600))}, func(p peer) { p.grant(1); p.ignore() })
		_, err := openSource(t, endpoint(t, host, brisk), subscription("a")).Receive(patient(t))
		fails(t, err, "silent for 1.5s")
	})
	t.Run("WebSocket upgrade", func(t *testing.T) {
		t.Parallel()
		e, err := mqtt.New(netx.Peer{Scheme: "ws", Hosts: []string{listen(t, func(net.Conn) { <-t.Context().Done() })}}, brisk)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err = e.OpenSink(ctx, bridge.Publication{})
		fails(t, err, "deadline")
		must(t, ctx.Err())
	})
	t.Run("blocked write", func(t *testing.T) {
		t.Parallel()
		host := script(t, granted, func(peer) { <-t.Context().Done() })
		batch := outbound("a", strings.Repeat("x", 32<<20), "1")
		fails(t, openSink(t, endpoint(t, host, mqtt.Defaults())).Send(patient(t), batch), "silent")
		if got := statuses(batch); got != "UW" {
			t.Errorf("outcomes %s", got)
		}
	})
}

func TestLongMessageGetsThroughASlowLink(t *testing.T) {
	t.Parallel()
	asked := make(chan uint16, 3)
	host := script(t, packets.Properties{}, func(p peer) {
		asked <- p.connect.KeepAlive
		if m := next[*packets.Publish](p); m != nil && p.connect.KeepAlive > 1 { // else its end arrives too late
			p.ack(m, packets.PubackSuccess)
		}
		p.ignore()
	})
	o := mqtt.Defaults()
	o.KeepAlive = time.Second
	e, batch := endpoint(t, host, o), outbound("a", strings.Repeat("x", 1<<20))
	fails(t, openSink(t, e).Send(patient(t), batch), "silent")
	send(t, openSink(t, e), batch)
	openSink(t, e)
	same(t, []uint16{<-asked, <-asked, <-asked}, []uint16{1, 2, 1})
}

func TestSessionThatTheBrokerDoesNotKeepIsReported(t *testing.T) {
	var connections atomic.Int32
	host := listen(t, func(conn net.Conn) {
		p := peer{Conn: conn}
		if next[*packets.Connect](p); connections.Add(1) != 2 { // the second meets a broker that is starting
			p.send(&packets.Connack{Properties: &packets.Properties{SessionExpiryInterval: new(uint32(60))}})
			p.grant(1)
			p.ignore()
		}
	})
	var log strings.Builder
	e, s := endpoint(t, host, mqtt.Defaults()), subscription("a")
	s.Log = slog.New(slog.NewTextHandler(&log, nil))
	openSource(t, e, s)
	_, err := e.OpenSource(patient(t), s)
	fails(t, err, "closed")
	openSource(t, e, s)
	for _, want := range []string{"session_expiry=1m0s", "starting a new session", "no longer has the session"} {
		if strings.Count(log.String(), want) != 1 {
			t.Errorf("want %q once in:\n%s", want, &log)
		}
	}
}

func TestContextEndsEveryWait(t *testing.T) {
	brief := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	stall := func(net.Conn) { <-t.Context().Done() }
	_, connecting := endpoint(t, listen(t, stall), mqtt.Defaults()).OpenSink(brief(), bridge.Publication{})
	e := endpoint(t, script(t, packets.Properties{}, func(p peer) { stall(p) }), mqtt.Defaults())
	_, subscribing := e.OpenSource(brief(), subscription("a"))
	for i, err := range []error{connecting, subscribing, openSink(t, e).Send(brief(), outbound("a", "x")), openSink(t, e).Close(brief())} {
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("wait %d: %v", i, err)
		}
	}
}

func TestStalledSourceStopsReadingAndKeepsPinging(t *testing.T) {
	t.Parallel()
	var sent atomic.Int64
	pinged := make(chan bool, 1)
	host := script(t, packets.Properties{ServerKeepAlive: new(uint16(1))}, func(p peer) {
		p.grant(1)
		flood := &packets.Publish{Topic: "a", Payload: make([]byte, 1<<20), Properties: &packets.Properties{}}
		var err error
		for ; err == nil && sent.Load() < 256; sent.Add(1) {
			_ = p.SetWriteDeadline(time.Now().Add(time.Second))
			_, err = flood.WriteTo(p)
		}
		for range 4 {
			next[*packets.Pingreq](p)
		}
		pinged <- errors.Is(err, os.ErrDeadlineExceeded) && next[*packets.Pingreq](p) != nil
	})
	openSource(t, endpoint(t, host, mqtt.Defaults()), subscription("a"))
	if !<-pinged {
		t.Errorf("the source read %d MiB, or stopped pinging", sent.Load())
	}
}

func TestMalformedPropertiesSpoilOneMessage(t *testing.T) {
	acked := make(chan uint16, 1)
	host := script(t, packets.Properties{}, func(p peer) {
		p.grant(1)
		_, _ = io.WriteString(p, "\x32\x07\x00\x01a\x00\x07\x09x"+"\x30\x05\x00\x01a\x00y")
		acked <- next[*packets.Puback](p).PacketID
		p.ignore()
	})
	got := expect(t, openSource(t, endpoint(t, host, mqtt.Defaults()), subscription("a")), true, "\x09x", "y")
	if got[0].Fault == nil || got[1].Fault != nil || <-acked != 7 {
		t.Errorf("faults %v and %v", got[0].Fault, got[1].Fault)
	}
}

func TestAResumedSourceStartsThoughItsBacklogHoldsUpTheSuback(t *testing.T) {
	t.Parallel()
	opened := make(chan struct{})
	host := listen(t, func(conn net.Conn) {
		p := peer{Conn: conn}
		next[*packets.Connect](p)
		p.send(&packets.Connack{SessionPresent: true, Properties: &packets.Properties{}})
		for next[*packets.Pingreq](p) != nil {
			select {
			case <-opened:
				p.send(&packets.Publish{Topic: "a", Payload: []byte("large"), Properties: &packets.Properties{}})
				p.ignore()
				return
			default:
				p.send(&packets.Pingresp{})
			}
		}
	})
	o := mqtt.Defaults()
	o.KeepAlive = 2 * time.Second
	source := openSource(t, endpoint(t, host, o), subscription("a"))
	close(opened)
	expect(t, source, false, "large")
}
