//go:build lab

package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// To end the link over these, as 3.2.10 asks, would leave a dead-letter queue unreadable.
func TestAMQPRabbitMQsOwnAnnotationsArePassedOn(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	dead := r.queue(nil)
	expiring := r.queue(map[string]any{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
	r.put(expiring, amqpNumbered(0, 1)...)
	m := r.take(r.source(bridge.Subscription{Address: dead}), 1, true)[0]
	r.equal(m.Properties.Get("JMS_AMQP_MA_x-first-death-queue").Str(), expiring)
}

// Artemis repeats a selector in its attach, whatever size of frame it was told.
func TestAMQPASelectorMayBeLongerThanAFrame(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	sub := bridge.Subscription{Address: r.queue(nil), Filter: "s <> '" + strings.Repeat("x", 20_000) + "'"}
	r.put(sub.Address, messagetest.Parse(`{"properties":{"s":"y"},"text":"taken"}`))
	r.equal(amqpBodies(r.take(r.source(sub), 1, true)), []string{"taken"})

	sub.ID, sub.Filter = lab.Name("reader"), sub.Filter+" AND"
	_, err := r.endpoint.OpenSource(t.Context(), sub)
	r.equal(strings.Contains(fmt.Sprint(err), "the broker closed the link"), true)
}

// The selectors of routes that share a source are joined, and a frame must then be larger than a small window.
func TestAMQPAFilterMayBeLongerThanTheWindow(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	sub := bridge.Subscription{Address: r.queue(nil), ID: lab.Name("reader"), Filter: "s = 'y'" + strings.Repeat(" ", 126<<10), WindowBytes: 1}
	r.put(sub.Address, messagetest.Parse(`{"properties":{"s":"y"},"text":"taken"}`))
	source, err := r.endpoint.OpenSource(t.Context(), sub)
	r.check(err)
	defer source.Close(t.Context())
	r.equal(amqpBodies(r.take(source, 1, true)), []string{"taken"})
}

// A source takes no frame above the size that it announces, so a broker that miscounted would block its queue.
func TestAMQPMessagesThatJustFillAFrame(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		var sent []message.Message
		for size := 8<<10 - 400; size <= 8<<10; size++ {
			sent = append(sent, message.Message{Body: message.Binary(make([]byte, size))})
		}
		queue := r.queue(nil)
		r.put(queue, sent...)
		got := r.take(r.source(bridge.Subscription{Address: queue}), len(sent), true)
		r.equal(slices.Equal(amqpBodies(got), amqpBodies(sent)), true)
	})
}
