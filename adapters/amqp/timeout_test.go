package amqp

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/amqp/amqptest"
	"github.com/crossmq/crossmq/bridge"
)

// withShortTimeout lends an endpoint whose broker is at host. A starved machine can miss a heartbeat, so if live
// fails, it gets a longer idle_timeout. Without heartbeats none would do.
func withShortTimeout(t *testing.T, host string, live func(e bridge.Endpoint, idle time.Duration) error) {
	var err error
	for idle := 400 * time.Millisecond; idle < 5*time.Second; idle *= 3 {
		if err = live(endpointAt(host, func(o *Options) { o.IdleTimeout = idle }), idle); err == nil {
			return
		}
	}
	t.Fatal(err)
}

func TestTargetThatGivesNoCreditIsRetried(t *testing.T) {
	t.Parallel()
	batch := slices.Concat(batchOf("full", "1", "2"), batchOf("Q", "3"))
	withShortTimeout(t, newRig(t, amqptest.Config{Full: "full"}).Addr(), func(e bridge.Endpoint, _ time.Duration) error {
		s, err := e.OpenSink(t.Context(), bridge.Publication{ID: "out"})
		if err != nil {
			return err
		}
		defer s.Close(t.Context())
		return s.Send(t.Context(), batch)
	})
	equal(t, statuses(batch), "~~+")
	says(t, batch[0].Outcome.Cause, "no credit")
}

// freezer relays connections to a broker until it is frozen, and then lets nothing through.
func freezer(t *testing.T, broker string, frozen *atomic.Bool) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn) {
		context.AfterFunc(t.Context(), func() { _ = from.Close() })
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			if frozen.Load() {
				<-t.Context().Done()
			}
			return to.Write(p)
		}), from)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far := must(net.Dial("tcp", broker))
			go relay(near, far)
			go relay(far, near)
		}
	}()
	return listener.Addr().String()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestSilentBrokerEndsEveryWait(t *testing.T) {
	t.Parallel()
	var frozen atomic.Bool
	withShortTimeout(t, freezer(t, newRig(t, amqptest.Config{}).Addr(), &frozen), func(e bridge.Endpoint, idle time.Duration) error {
		ctx, out := t.Context(), bridge.Publication{ID: "out", Address: "Q"}
		source, sourceErr := e.OpenSource(ctx, bridge.Subscription{ID: "in", Address: "in"})
		small, smallErr := e.OpenSink(ctx, out)
		large, largeErr := e.OpenSink(ctx, out)
		if err := errors.Join(sourceErr, smallErr, largeErr); err != nil {
			return err
		}
		time.Sleep(2 * idle) // heartbeats keep idle connections alive
		if err := errors.Join(small.Send(ctx, batchOf("Q", "x")), large.Send(ctx, batchOf("Q", "x"))); err != nil {
			return err
		}

		frozen.Store(true)
		says(t, large.Send(ctx, batchOf("Q", strings.Repeat("x", 32<<20))), "idle_timeout")
		says(t, small.Send(ctx, batchOf("Q", "x")), "idle_timeout")
		_, err := source.Receive(ctx)
		says(t, err, "idle_timeout")
		_, err = e.OpenSink(ctx, out)
		says(t, err, "idle_timeout")
		return nil
	})
}
