package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/crossmq/crossmq/conformance/lab"
)

const idleConnections = 10_000

// mqttServer is a program that MQTT clients connect to.
type mqttServer struct {
	name    string
	command []string // the configuration file's path follows
	config  func(port string) string
}

// measureMQTTListener compares the listener with Mosquitto for the same clients, and then fills it with idle ones.
func measureMQTTListener(ctx context.Context, l *lab.Lab, binary string, o options) error {
	me, err := user.Current()
	if err != nil {
		return err
	}
	servers := []mqttServer{
		{"crossmq", []string{binary, "run", "-c"}, func(port string) string {
			return "name: bench\nendpoints:\n  app: {listen: 'mqtt://127.0.0.1:" + port + "'}\nroutes:\n  broker: {from: 'app:#', to: 'app:${address}'}\n"
		}},
		// Its window matches ours, and it may queue the whole run, where by default it would drop messages.
		{"Mosquitto", []string{filepath.Join(l.MosquittoPub, "../../sbin/mosquitto"), "-c"}, func(port string) string {
			return fmt.Sprintf("user %s\nlistener %s 127.0.0.1\nallow_anonymous true\nmax_inflight_messages 1024\nmax_queued_messages %d\n", me.Username, port, o.messages)
		}},
	}
	results := make([][]result, len(servers))
	for range o.repeats {
		for i, s := range servers {
			err := s.run(ctx, func(ctx context.Context, t *trial, addr string) error {
				r, err := t.publishThrough(ctx, mqttClient{addr}, o.messages)
				results[i] = append(results[i], r)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s as an MQTT server: %w", s.name, err)
			}
		}
	}
	fmt.Print("\n| MQTT 5 server, QoS 1 in and out | CPU µs per message | Share of Mosquitto's | Messages/s | Late | Headers of 8 | Duplicates |\n|---|---|---|---|---|---|---|\n")
	cpu := func(runs []result) float64 {
		return median(sorted(runs, func(r result) float64 { return float64(r.cpu.Microseconds()) / float64(r.messages) }))
	}
	for i, runs := range results {
		worst := runs[0].tally
		for _, r := range runs {
			worst.late, worst.headers, worst.duplicates = max(worst.late, r.late), min(worst.headers, r.headers), max(worst.duplicates, r.duplicates)
		}
		fmt.Printf("| %s | %.1f | %.2f | %.0f | %d | %d | %d |\n", servers[i].name, cpu(runs), cpu(runs)/cpu(results[1]),
			median(sorted(runs, result.rate)), worst.late, worst.headers, worst.duplicates)
	}
	return servers[0].run(ctx, holdIdle)
}

// run starts the server on a free loopback port, for as long as act runs.
func (s mqttServer) run(ctx context.Context, act func(ctx context.Context, t *trial, addr string) error) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	addr := free.Addr().String()
	_, port, _ := net.SplitHostPort(addr)
	dir, err := os.MkdirTemp("", "crossmq-bench")
	if err := errors.Join(free.Close(), err); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(config, []byte(s.config(port)), 0o600); err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	cmd := exec.CommandContext(ctx, s.command[0], slices.Concat(s.command[1:], []string{config})...)
	if err := cmd.Start(); err != nil {
		return err
	}
	running.Go(func() { fail(errors.Join(errors.New("the server ended"), cmd.Wait())) })
	for (mqttClient{addr}).connect(ctx, paho.ClientConfig{}, func(*paho.Client) error { return nil }) != nil {
		if err := await(ctx, time.After(50*time.Millisecond)); err != nil {
			return err
		}
	}
	return act(ctx, &trial{process: cmd.Process}, addr)
}

// publishThrough measures the server from the first publish until a QoS 1 subscriber has verified the last.
func (t *trial) publishThrough(ctx context.Context, c mqttClient, n int) (r result, err error) {
	const topic = "bench/listener"
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	t.verifier = newVerifier(n, fail)
	check := func(received paho.PublishReceived) (bool, error) {
		m := received.Packet
		if m.QoS != 1 {
			fail(fmt.Errorf("a message came at QoS %d", m.QoS))
		}
		t.verifier.check(m.Payload, func(name, value string) bool { return m.Properties.User.Get(name) == value })
		return true, nil
	}
	err = c.connect(ctx, paho.ClientConfig{OnPublishReceived: []func(paho.PublishReceived) (bool, error){check}}, func(subscriber *paho.Client) error {
		if _, err := subscriber.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic, QoS: 1}}}); err != nil {
			return err
		}
		r, err = t.drain(ctx, func() error { return c.load(ctx, topic, 1, n) })
		return err
	})
	return r, err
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
