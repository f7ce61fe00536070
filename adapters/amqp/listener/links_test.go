package listener_test

import (
	"slices"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func TestASendingLinkIsStolen(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	in, receiver := wire.Target.List(text("in")), must(r.session().NewReceiver(r.ctx, "out", nil))
	lost, next := r.peer(10), r.peer(10)
	lost.attach(sending(0, in))
	next.attach(sending(0, in))
	lost.transfer(0, none, body(text("stale")))
	r.equal(condition(lost.expect(wire.Detach).Fields[wire.DetachError]), "amqp:link:stolen")
	next.transfer(0, none, body(text("new")))
	r.equal(must(receiver.Receive(r.ctx, nil)).Value, "new")
}

// Proton's Python client gives these names to the links on each of a container's connections.
func TestProtonsSendersAndCoordinatorsAreNotStolen(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	peers := []*peer{r.peer(10), r.peer(10)}
	for _, p := range peers {
		p.attach(frame(wire.Attach, text("txn-ctrl"), number(coordinator), no, none, none, wire.Source.List(), wire.Coordinator.List()))
		p.attach(frame(wire.Attach, text("peer-in"), number(producer), no, none, none, wire.Source.List(), wire.Target.List(text("in"))))
	}
	for _, p := range peers {
		r.equal(p.sendIn(p.declare(), "x"), "")
	}
}

// subscriber returns a client whose durable subscription has been sent these messages.
func subscriber(r rig, values ...string) *peer {
	p := r.peer(100)
	p.subscribe(0)
	sender := must(r.session().NewSender(r.ctx, "topic://t.a", nil))
	for _, v := range values {
		r.post(sender, v)
		p.expect(wire.Transfer)
	}
	return p
}

func (p *peer) subscribe(handle uint32) {
	p.attach(frame(wire.Attach, text("d"), number(handle), yes, none, none, wire.Source.List(text("topic://t.a"), number(2)), wire.Target.List()))
	must(p.Write(credit(handle, 0, 100, 10, false)))
}

// receive returns the next message's value and delivery count.
func (p *peer) receive() []any {
	var m goamqp.Message
	must(0, m.UnmarshalBinary(p.expect(wire.Transfer).Payload))
	return []any{m.Value, int(m.Header.DeliveryCount)}
}

func TestADurableSubscriptionIsStolenUnlessItIsSharable(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	lost := subscriber(r, "1")
	r.equal(subscriber(r).receive(), []any{"1", 1})
	r.equal(condition(lost.expect(wire.Detach).Fields[wire.DetachError]), "amqp:link:stolen")

	r = newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) { s.DurableSharing = "sharable" })
	first, second := subscriber(r), subscriber(r)
	second.send(wire.Detach, number(0))
	second.expect(wire.Detach)
	r.post(must(r.session().NewSender(r.ctx, "topic://t.a", nil)), "1")
	r.equal(first.receive(), []any{"1", 0})
}

func TestAnOutcomeCountsAfterADetach(t *testing.T) {
	t.Parallel()
	p := subscriber(newRig(t), "accepted", "released", "unanswered")
	p.send(wire.Detach, number(0))
	p.expect(wire.Detach)
	p.send(wire.Disposition, yes, number(0), none, yes, wire.Accepted.List())
	p.send(wire.Disposition, yes, number(1), none, yes, wire.Released.List())
	p.subscribe(0)
	p.equal(slices.Concat(p.receive(), p.receive()), []any{"released", 0, "unanswered", 1})
}

func TestADetachedLinkDoesNotKeepItsMessages(t *testing.T) {
	t.Parallel()
	for name, last := range map[string][]byte{
		"settled": frame(wire.Disposition, yes, number(0), none, yes), "ended": frame(wire.End), "silent": nil,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) { s.DurableSharing = "sharable" })
			p, other := subscriber(r, "1"), subscriber(r)
			must(p.Write(append(frame(wire.Detach, number(0)), last...)))
			r.equal(other.receive(), []any{"1", 1})
		})
	}
}

func TestACommitRollsBackIfATemporaryQueueHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, replies := transacting(r), must(r.session().NewReceiver(r.ctx, "", &goamqp.ReceiverOptions{DynamicAddress: true}))
	p.attach(sending(3, wire.Target.List(text("topic://t.a"))))
	p.attach(sending(4, wire.Target.List(text(replies.Address()))))
	id := p.declare()
	for _, handle := range []uint32{3, 4} {
		p.transfer(handle, wire.TransactionalState.List(id), body(message.NullValue()))
		p.outcome()
	}
	r.equal(replies.Close(r.ctx), nil)
	p.discharge(id, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")
}

func TestAFaultySessionDoomsTheTransactionThatItSentIn(t *testing.T) {
	t.Parallel()
	p := transacting(newRig(t))
	id := p.declare()
	for _, f := range [][]byte{
		frame(wire.Begin, none, number(0), number(10), number(10)), sending(0, wire.Target.List(text("in"))),
		frame(wire.Transfer, number(0), none, none, none, yes, none, none, wire.TransactionalState.List(id)),
	} {
		wire.SetChannel(f, 1)
		must(p.Write(f))
	}
	p.expect(wire.End)
	p.discharge(id, no)
	p.equal(p.refusal(), "amqp:transaction:rollback")
}
