//go:build lab

package conformance

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/netx"
)

// amqpLosable returns an endpoint that reaches the rig's broker through a relay. After lose, nothing passes on the
// connections that are there, and neither end is told. After reset, the broker knows.
func amqpLosable(r amqpRig) (endpoint bridge.Endpoint, lose, reset func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	var (
		relays  sync.WaitGroup
		brokers sync.Map // of net.Conn
	)
	each := func(f func(net.Conn) error) func() {
		return func() {
			for far := range brokers.Range {
				_ = f(far.(net.Conn))
			}
		}
	}
	relay := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); errors.Is(err, os.ErrDeadlineExceeded) {
			<-r.Context().Done()
		}
		_ = to.Close()
	}
	relays.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", lab.Addr(r.url)); err == nil {
				brokers.Store(far, nil)
				relays.Go(func() { relay(near, far) })
				relays.Go(func() { _, _ = io.Copy(far, near) })
			}
		}
	})
	reset = each(net.Conn.Close)
	r.Cleanup(func() {
		_ = listener.Close()
		reset()
		relays.Wait()
	})
	endpoint, err = amqp.New(netx.Peer{Hosts: []string{listener.Addr().String()}}, amqp.Defaults())
	r.check(err)
	return endpoint, each(func(far net.Conn) error { return far.SetDeadline(time.Now()) }), reset
}

func TestAMQPALostConnectionKeepsTheOrder(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		for _, kind := range []string{"classic", "quorum"} {
			sub := bridge.Subscription{Address: r.queue(map[string]any{"x-queue-type": kind}), ID: lab.Name("reader"), Window: 500, WindowBytes: 8 << 20}
			r.put(sub.Address, amqpNumbered(0, 2000)...)
			endpoint, lose, reset := amqpLosable(r)
			lost, err := endpoint.OpenSource(r.Context(), sub)
			r.check(err)
			r.take(lost, 500, false)
			lose()
			began := time.Now()
			_, err = lost.Receive(r.Context())
			r.Logf("%v, after %v", err, time.Since(began))
			r.equal(err != nil && time.Since(began) < 20*time.Second, true) // well before a broker gives up
			_ = lost.Close(r.Context())

			defer time.AfterFunc(2*time.Second, reset).Stop()
			r.equal(amqpBodies(r.take(r.source(sub), 2000, true)), amqpBodies(amqpNumbered(0, 2000)))
		}
	})
}

// Brokers put a lost connection's messages back some time after they have seen it end.
func TestAMQPAResetConnectionKeepsTheOrder(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		sub := bridge.Subscription{Address: r.queue(nil), ID: lab.Name("reader"), Window: 1000, WindowBytes: 8 << 20}
		r.put(sub.Address, amqpNumbered(0, 3000)...)
		for range 15 {
			endpoint, _, reset := amqpLosable(r)
			s, err := endpoint.OpenSource(r.Context(), sub)
			r.check(err)
			r.Cleanup(func() { _ = s.Close(r.Context()) })
			r.equal(amqpBodies(r.take(s, 1000, false)), amqpBodies(amqpNumbered(0, 1000)))
			reset()
		}
	})
}

func TestAMQPBrokersKeepAQuietConnection(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		queue := r.queue(nil)
		s := r.source(bridge.Subscription{Address: queue})
		time.Sleep(18 * time.Second) // more than twice the silence that is allowed
		r.put(queue, amqpNumbered(0, 1)...)
		r.equal(amqpBodies(r.take(s, 1, true)), []string{"0"})
	})
}

func TestAMQPReplicasCompete(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		sub := bridge.Subscription{Address: r.queue(nil), ID: lab.Name("reader"), Instance: "a"}
		r.put(sub.Address, amqpNumbered(0, 2000)...)
		r.take(r.source(sub), 1000, false)
		sub.Instance = "b"
		r.take(r.source(sub), 1000, false)
	})
}
