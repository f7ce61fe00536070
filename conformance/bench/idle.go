package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/conformance/lab"
)

const idleConnections = 10_000

// measureIdle fills an MQTT listener that acts as a broker with idle clients.
func measureIdle(ctx context.Context, l *lab.Lab, b bridge) error {
	b.config = func(t *trial) string {
		return fmt.Sprintf("name: bench\nendpoints:\n  app: {listen: %q}\nroutes:\n  broker: {from: 'app:#', to: 'app:${address}'}\n", t.from.url)
	}
	return withTrial(ctx, l, b, plainCell(end{mqtt, true}, end{protocol: mqtt}), 1, func(ctx context.Context, t *trial) error {
		if err := awaitListener(ctx, t.from.url); err != nil {
			return err
		}
		return holdIdle(ctx, t, lab.Addr(t.from.url))
	})
}

// holdIdle connects clients that each subscribe to a topic of their own and then only ping.
func holdIdle(ctx context.Context, t *trial, addr string) error {
	var conns []net.Conn
	defer func() {
		for _, conn := range conns {
			conn.Close()
		}
	}()
	for i := range idleConnections {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		conns = append(conns, conn)
		id := fmt.Sprint("idle", i)
		connect := &packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, CleanStart: true, KeepAlive: 600}
		subscribe := &packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "idle/" + id, QoS: 1}}}
		if err := errors.Join(exchange(conn, connect, packets.CONNACK), exchange(conn, subscribe, packets.SUBACK)); err != nil {
			return fmt.Errorf("idle connection %d: %w", i, err)
		}
	}
	for _, conn := range conns {
		if err := exchange(conn, &packets.Pingreq{}, packets.PINGRESP); err != nil {
			return err
		}
	}
	peak, err := t.peakMiB()
	if err == nil {
		fmt.Printf("\n%d idle MQTT connections, each with a subscription: peak RSS %.0f MiB.\n", len(conns), peak)
	}
	return err
}

func exchange(conn net.Conn, request io.WriterTo, answer byte) error {
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	if _, err := request.WriteTo(conn); err != nil {
		return err
	}
	p, err := packets.ReadPacket(conn)
	if err == nil && p.Type != answer {
		err = fmt.Errorf("the answer is %s", p.PacketType())
	}
	return err
}
