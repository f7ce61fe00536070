//go:build lab

package conformance

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// amqpRig drives the AMQP connector alone, with default settings, against one broker.
type amqpRig struct {
	testing.TB
	lab      *lab.Lab
	url      string
	endpoint bridge.Endpoint
}

func newAMQPRig(t testing.TB, url string, peer netx.Peer) amqpRig {
	peer.Hosts = []string{lab.Addr(url)}
	r := amqpRig{TB: t, lab: lab.Get(t), url: url}
	var err error
	r.endpoint, err = amqp.New(peer, amqp.Defaults())
	r.check(err)
	return r
}

func onAMQPBrokers(t *testing.T, test func(r amqpRig)) {
	t.Parallel()
	l := lab.Get(t)
	for name, url := range map[string]string{"artemis": l.Artemis, "rabbitmq": l.RabbitMQ} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newAMQPRig(t, url, netx.Peer{}))
		})
	}
}

func (r amqpRig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r amqpRig) equal(got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("%.2000s", diff)
	}
}

func (r amqpRig) onRabbitMQ() bool { return r.url == r.lab.RabbitMQ || r.url == r.lab.RabbitMQTLS }

func (r amqpRig) queue(arguments map[string]any) string {
	name := lab.Name("amqp")
	if r.onRabbitMQ() {
		r.check(r.lab.DeclareQueue(r.Context(), name, arguments))
		r.removeLater(name)
	}
	return name
}

func (r amqpRig) removeLater(queue string) {
	r.Cleanup(func() { _ = r.lab.DeleteQueue(context.Background(), queue) })
}

func (r amqpRig) sink(address string) bridge.Sink {
	r.Helper()
	s, err := r.endpoint.OpenSink(r.Context(), bridge.Publication{ID: r.Name(), Address: address})
	r.check(err)
	r.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func (r amqpRig) source(sub bridge.Subscription) bridge.Source {
	r.Helper()
	if sub.ID == "" {
		sub.ID = lab.Name("reader")
	}
	if sub.WindowBytes = 8 << 20; sub.Window == 0 {
		sub.Window = 1000
	}
	s, err := r.endpoint.OpenSource(r.Context(), sub)
	// Artemis lets go of a subscription's consumer a moment after it has ended that session. The engine tries again too.
	for deadline := time.Now().Add(lab.Patience); strings.Contains(fmt.Sprint(err), "AMQ229200") && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
		s, err = r.endpoint.OpenSource(r.Context(), sub)
	}
	r.check(err)
	r.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func (r amqpRig) send(s bridge.Sink, address string, messages ...message.Message) (outcomes []bridge.Outcome, err error) {
	batch := make([]bridge.Outbound, len(messages))
	for i := range messages {
		batch[i] = bridge.Outbound{Address: address, Message: &messages[i]}
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	err = s.Send(ctx, batch)
	for _, o := range batch {
		outcomes = append(outcomes, o.Outcome)
	}
	return outcomes, err
}

func (r amqpRig) put(address string, messages ...message.Message) {
	r.Helper()
	outcomes, err := r.send(r.sink(address), address, messages...)
	r.check(err)
	for i, o := range outcomes {
		if o.Status != bridge.Accepted {
			r.Fatalf("%v: %.500s", o.Cause, messagetest.Canonical(&messages[i]))
		}
	}
}

func (r amqpRig) take(s bridge.Source, n int, settle bool) (messages []message.Message) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), lab.Patience)
	defer cancel()
	for len(messages) < n {
		batch, err := s.Receive(ctx)
		if err != nil {
			r.Fatalf("after %d of %d messages: %v", len(messages), n, err)
		}
		if messages = append(messages, batch...); settle {
			s.Settle(len(batch))
		}
	}
	return messages
}

func amqpNumbered(from, to int) (messages []message.Message) {
	for i := from; i < to; i++ {
		messages = append(messages, message.Message{Body: message.Text(strconv.Itoa(i))})
	}
	return messages
}

func amqpBodies(messages []message.Message) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, string(m.Body.Data))
	}
	return bodies
}

// Random messages have every type, char and decimal too, in properties and in every kind of body.
