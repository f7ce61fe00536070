package listener_test

import (
	"errors"
	"slices"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// Proton's Python client gives one name to the senders to an address on all of a container's connections.
func TestSendingLinksOfOneNameWorkSideBySide(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	peers := []*peer{transacting(r), transacting(r)}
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

func TestALiveSubscriptionIsNotStolenToBeReplacedOrDeleted(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]message.Value{"other topic": wire.Source.List(text("topic://t.b"), number(2)), "no source": none} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			first, second := subscriber(r, "1"), r.peer(10)
			second.attach(frame(wire.Attach, text("d"), number(0), yes, none, none, source, wire.Target.List()))
			r.equal(condition(second.expect(wire.Detach).Fields[wire.DetachError]), "amqp:resource-locked")
			first.send(wire.Disposition, yes, number(0), none, yes, wire.Released.List())
			r.equal(first.receive(), []any{"1", 0})
		})
	}
}

func TestAnotherUsersLinkIsNotStolen(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
		user := access.User{Password: hashed("secret"), Rules: access.Rules{Publish: []string{"in", "t.a"}, Subscribe: []string{"out", "t.a"}}}
		s.Users = map[string]access.User{"ann": user, "bob": user}
	})
	logIn := func(user string) *goamqp.Session {
		return must(r.dial(&goamqp.ConnOptions{ContainerID: "app", SASLType: goamqp.SASLTypePlain(user, "secret")}))
	}
	ann, bob := logIn("ann"), logIn("bob")
	for _, c := range []struct{ to, from, refusal string }{{"in", "out", ""}, {"topic://t.a", "topic://t.a", "amqp:unauthorized-access"}} {
		o := &goamqp.ReceiverOptions{Name: c.from, SourceDurability: goamqp.DurabilityUnsettledState}
		first := must(ann.NewReceiver(r.ctx, c.from, o))
		o.Credit = -1
		if _, err := bob.NewReceiver(r.ctx, c.from, o); err != nil || c.refusal != "" {
			r.equal(conditionOf(err), c.refusal)
		}
		r.post(must(ann.NewSender(r.ctx, c.to, nil)), "x")
		r.equal(must(first.Receive(r.ctx, nil)).Value, "x")
	}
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

func TestATransactionsOutcomeCountsAfterADetach(t *testing.T) {
	t.Parallel()
	for _, settled := range []message.Value{yes, no} {
		p := subscriber(newRig(t), "accepted", "unanswered")
		p.attach(sending(1, wire.Coordinator.List()))
		p.transfer(1, none, body(wire.Declare.List()))
		id := wire.Field(p.outcome(), 0)
		p.send(wire.Detach, number(0))
		p.send(wire.Disposition, yes, number(0), none, settled, wire.TransactionalState.List(id, wire.Accepted.List()))
		p.transfer(1, none, body(wire.Discharge.List(id, no)))
		p.expect(wire.Detach)
		if !settled.Bool() {
			p.equal(wire.DescriptorOf(p.outcome()), wire.Accepted)
		}
		p.equal(wire.DescriptorOf(p.outcome()), wire.Accepted)
		p.subscribe(0)
		p.equal(p.receive(), []any{"unanswered", 1})
	}
}

// The links of a shared subscription have other names than the one that unsubscribes.
func TestADetachedLinkDoesNotKeepItsSubscriptionInUse(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	shared := wire.Source.List(text("topic://t.a"), number(2), none, none, none, none, none, none, none, none, wire.Symbol("shared"))
	attach := func(p *peer, name string, handle uint32, source message.Value) {
		p.attach(frame(wire.Attach, text(name), number(handle), yes, none, none, source, wire.Target.List()))
	}
	for _, last := range []message.Value{none, shared} {
		p, other := r.peer(100), r.peer(100)
		attach(p, "d|1", 0, shared)
		must(p.Write(credit(0, 0, 100, 10, false)))
		r.post(must(r.session().NewSender(r.ctx, "topic://t.a", nil)), "1")
		p.expect(wire.Transfer)
		if last.Present() {
			attach(other, "d", 0, last)
		}
		p.send(wire.Detach, number(0))
		p.expect(wire.Detach)
		if !last.Present() {
			attach(other, "d", 0, last)
		}
		other.send(wire.Detach, number(0), yes)
		r.equal(condition(other.expect(wire.Detach).Fields[wire.DetachError]), "")
		attach(other, "d", 0, none)
		r.equal(condition(other.expect(wire.Detach).Fields[wire.DetachError]), "amqp:not-found")
	}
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

func TestATemporaryQueueTakesItsReceiversWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, scheme := range []string{"", "topic://"} {
		s := r.session()
		maker := must(s.NewSender(r.ctx, "", &goamqp.SenderOptions{DynamicAddress: true}))
		reader, other := must(s.NewReceiver(r.ctx, scheme+maker.Address(), nil)), must(s.NewReceiver(r.ctx, "out", nil))
		r.equal(maker.Close(r.ctx), nil)
		_, err := reader.Receive(r.ctx, nil)
		if ended, ok := errors.AsType[*goamqp.LinkError](err); !ok || ended.RemoteErr == nil || ended.RemoteErr.Condition != goamqp.ErrCondResourceDeleted {
			t.Fatalf("got %v", err)
		}
		r.equal(other.Close(r.ctx), nil)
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

func TestACommitRollsBackIfAReplyAddressHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
		s.Others = access.Rules{Publish: []string{"t.a"}}
	})
	p, replies := r.peer(10), must(r.session().NewReceiver(r.ctx, "", &goamqp.ReceiverOptions{DynamicAddress: true}))
	p.attach(sending(coordinator, wire.Coordinator.List()))
	p.attach(sending(producer, wire.Target.List(text("topic://t.a"))))
	id := p.declare()
	p.sendIn(id, "fine")
	request := &goamqp.Message{Properties: &goamqp.MessageProperties{ReplyTo: new(replies.Address())}, Value: "x"}
	p.transfer(producer, wire.TransactionalState.List(id), must(request.MarshalBinary()))
	r.equal(wire.DescriptorOf(wire.Field(p.outcome(), 1)), wire.Accepted)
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

func TestADurableSubscriptionKeepsItsSelectorThroughARestart(t *testing.T) {
	t.Parallel()
	on := func(disk *storetest.Disk) rig {
		data := must(store.Open("data", store.Options{FS: disk}))
		return newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
			s.Store, s.MaxQueued = func() (*store.Store, error) { return data, nil }, 1
		})
	}
	subscribe := func(r rig) *goamqp.Receiver {
		return must(must(r.dial(&goamqp.ConnOptions{ContainerID: "c"})).NewReceiver(r.ctx, "topic://t.a", &goamqp.ReceiverOptions{
			Name: "d", SourceDurability: goamqp.DurabilityUnsettledState, Filters: []goamqp.LinkFilter{goamqp.NewSelectorFilter("n = 2")},
		}))
	}
	disk := storetest.NewDisk()
	subscribe(on(disk))
	r := on(disk.Synced())
	sender := must(r.session().NewSender(r.ctx, "topic://t.a", nil))
	for n := range int32(3) { // the others would fill it
		r.equal(sender.Send(r.ctx, &goamqp.Message{ApplicationProperties: map[string]any{"n": n}, Value: n}, nil), nil)
	}
	r.equal(must(subscribe(r).Receive(r.ctx, nil)).Value, int32(2))
}
