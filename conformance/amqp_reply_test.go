//go:build lab

package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// answer sends a reply as the engine does.
func (r amqpRig) answer(s bridge.Sink, to message.Place) bridge.Status {
	r.Helper()
	traits, err := r.endpoint.Describe(bridge.Writing, "any")
	r.check(err)
	outcomes, err := r.send(s, traits.AddressOf(to), amqpNumbered(7, 8)...)
	r.check(err)
	return outcomes[0].Status
}

func (r amqpRig) replySink() bridge.Sink {
	s, err := r.endpoint.OpenSink(r.Context(), bridge.Publication{ID: lab.Name("replies"), Replies: true})
	r.check(err)
	r.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func TestAMQPRepliesToArtemisTemporaries(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	s := r.replySink()
	for kind, capability := range map[message.PlaceKind]string{message.TemporaryQueue: "temporary-queue", message.TemporaryTopic: "temporary-topic"} {
		session := amqpSession(t, r.url)
		creator, err := session.NewSender(t.Context(), "", &goamqp.SenderOptions{DynamicAddress: true, TargetCapabilities: []string{capability}})
		r.check(err)
		asker, err := session.NewReceiver(t.Context(), creator.Address(), &goamqp.ReceiverOptions{SourceCapabilities: []string{capability}})
		r.check(err)
		place := message.Place{Kind: kind, Name: creator.Address()}
		for range 3 {
			r.equal(r.answer(s, place), bridge.Accepted)
			reply, err := asker.Receive(t.Context(), nil)
			r.check(err)
			r.equal(reply.Value, "7")
			r.check(asker.AcceptMessage(t.Context(), reply))
		}
		r.check(errors.Join(asker.Close(t.Context()), creator.Close(t.Context()), session.Close(t.Context())))
		if kind == message.TemporaryQueue { // had one of these made the queue again, the next would be accepted
			r.equal([]bridge.Status{r.answer(s, place), r.answer(r.replySink(), place), r.answer(s, place)},
				[]bridge.Status{bridge.Rejected, bridge.Rejected, bridge.Rejected})
		}
	}
}

func TestAMQPRepliesToRabbitMQAddresses(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	s, queue, topic := r.replySink(), r.queue(nil), lab.Name("t")
	queued, published := r.source(bridge.Subscription{Address: queue}), r.source(bridge.Subscription{Address: "topic://" + topic, Temporary: true})
	for replyTo, source := range map[string]bridge.Source{
		queue: queued, "/queues/" + queue: queued, "queue://QM1/" + queue: queued, "queue:////queues/" + queue: queued,
		"topic://" + topic: published, "/exchanges/amq.topic/" + topic: published,
	} {
		r.equal(r.answer(s, message.ParsePlace(replyTo)), bridge.Accepted)
		r.equal(amqpBodies(r.take(source, 1, true)), []string{"7"})
	}
	direct, err := amqpSession(t, r.url).NewReceiver(t.Context(), "", &goamqp.ReceiverOptions{
		DynamicAddress: true, SourceCapabilities: []string{"rabbitmq:volatile-queue"}, SourceExpiryPolicy: goamqp.ExpiryPolicyLinkDetach,
		RequestedSenderSettleMode: goamqp.SenderSettleModeSettled.Ptr(),
	})
	r.check(err)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	for direct.Prefetched() == nil { // RabbitMQ drops a reply that comes before the credit
		r.check(ctx.Err())
		r.equal(r.answer(s, message.ParsePlace(direct.Address())), bridge.Accepted)
		time.Sleep(20 * time.Millisecond)
	}
	r.equal(r.answer(s, message.ParsePlace("/exchanges/amq.fanout/x")), bridge.Retry)
}

func TestAMQPAMessageCannotChooseTheKind(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	name := lab.Name("kind")
	for prefix, addresses := range map[string][2]string{"": {name, "topic://" + name}, "topic://": {"topic://t" + name, "queue://" + name}} {
		s, err := r.endpoint.OpenSink(t.Context(), bridge.Publication{ID: name, Prefix: prefix})
		r.check(err)
		for i, want := range []bridge.Status{bridge.Accepted, bridge.Rejected} {
			outcomes, err := r.send(s, addresses[i], amqpNumbered(0, 1)...)
			r.check(err)
			r.equal(outcomes[0].Status, want)
		}
		r.check(s.Close(t.Context()))
	}
}

func TestAMQPAddressesFromMessagesStayPlain(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		queue, prefix, barred := r.queue(nil), "", []string{"activemq.management", "queue:///ActiveMQ.notifications", "a::b", "$sys.a", "a.#"}
		address := queue
		if r.onRabbitMQ() {
			prefix, address, barred = "/exchanges/amq.direct/", "a/b c"+queue, nil
			r.check(r.lab.ManageRabbitMQ(r.Context(), "POST", "/bindings",
				map[string]any{"source": "amq.direct", "destination_queue": queue, "binding_key": address, "arguments": map[string]any{}}))
		}
		s, err := r.endpoint.OpenSink(r.Context(), bridge.Publication{ID: lab.Name("writer"), Prefix: prefix})
		r.check(err)
		defer s.Close(r.Context())
		for _, to := range append(barred, prefix+address) {
			outcomes, err := r.send(s, to, amqpNumbered(0, 1)...)
			r.check(err)
			r.equal([]any{to, outcomes[0].Status == bridge.Rejected}, []any{to, to != prefix+address})
		}
		r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: queue}), 1, true)), []string{"0"})
	})
}
