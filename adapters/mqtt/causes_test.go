package mqtt_test

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	packets311 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
)

// script311 plays an MQTT 3.1.1 broker that refuses a longer keep-alive, as Mosquitto does by max_keepalive.
func script311(t *testing.T, maxKeepAlive uint16, play func(net.Conn)) bridge.Endpoint {
	o := mqtt.Defaults()
	o.Version, o.KeepAlive = mqtt.Version311, time.Second
	return endpoint(t, listen(t, func(conn net.Conn) {
		first, _ := packets311.ReadPacket(conn)
		if c, ok := first.(*packets311.ConnectPacket); !ok || c.Keepalive > maxKeepAlive {
			_, _ = io.WriteString(conn, "\x20\x02\x00\x02")
			return
		}
		_, _ = io.WriteString(conn, "\x20\x02\x00\x00")
		play(conn)
	}), o)
}

func TestRaisedKeepAliveThatTheBrokerRefusesIsGivenUp(t *testing.T) {
	t.Parallel()
	e := script311(t, 1, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	fails(t, openSink(t, e).Send(patient(t), outbound("a", strings.Repeat("x", 1<<20))), "silent")
	openSink(t, e)
}

func TestRefusedKeepAliveIsNamed(t *testing.T) {
	_, err := script311(t, 0, nil).OpenSink(patient(t), bridge.Publication{})
	fails(t, err, "keep_alive")
}

func TestHangingUpOnAPublishIsExplained(t *testing.T) {
	e := script311(t, 1, func(conn net.Conn) {
		_, _ = packets311.ReadPacket(conn)
		_ = conn.Close()
	})
	fails(t, openSink(t, e).Send(patient(t), outbound("a", "x")), "size, QoS, retain flag or topic")
}
