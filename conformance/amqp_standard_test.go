//go:build lab

package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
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
