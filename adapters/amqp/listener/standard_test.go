package listener_test

import (
	"slices"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func TestAStolenLinkGivesItsMessagesBackInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	attach := func(container string) *goamqp.Receiver {
		return must(must(r.dial(&goamqp.ConnOptions{ContainerID: container})).NewReceiver(r.ctx, "out", &goamqp.ReceiverOptions{Name: "link"}))
	}
	lost, sender := attach("app"), must(r.session().NewSender(r.ctx, "in", nil))
	r.post(sender, "1")
	r.post(sender, "2")
	r.equal(must(lost.Receive(r.ctx, nil)).Value, "1")
	next := attach("app")
	r.equal(must(next.Receive(r.ctx, nil)).Value, "1")
	_, err := lost.Receive(r.ctx, nil)
	r.equal(conditionOf(err), "amqp:link:stolen")
	r.equal(must(attach("another").Receive(r.ctx, nil)).Value, "2")
}

func TestACommitCannotAcknowledgeWhatWasStolen(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := transacting(r)
	p.attach(receiving(consumer, "out"))
	must(p.Write(credit(consumer, 0, 1000, 100, false)))
	r.post(must(r.session().NewSender(r.ctx, "in", nil)), "x")
	p.expect(wire.Transfer)
	id := p.declare()
	r.peer(10).attach(receiving(0, "out"))
	p.expect(wire.Detach)
	p.send(wire.Disposition, yes, number(0), none, yes, wire.TransactionalState.List(id, wire.Accepted.List()))
	p.discharge(id, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")
}

func TestTheConnectorTakesOverItsLostConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	endpoint, sender := must(amqp.New(netx.Peer{Hosts: []string{r.addr}}, amqp.Defaults())), must(r.session().NewSender(r.ctx, "in", nil))
	r.post(sender, "1")
	r.post(sender, "2")
	for range 2 {
		source := must(endpoint.OpenSource(r.ctx, bridge.Subscription{Address: "out", ID: "reader", Window: 1}))
		defer source.Close(r.ctx)
		r.equal(string(must(source.Receive(r.ctx))[0].Body.Data), "1")
	}
}

func TestAnUnattachedHandleEndsOnlyItsSession(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	must(p.Write(credit(3, 0, 10, 1, false)))
	r := p.expect(wire.End)
	p.equal(condition(r.Fields[0]), "amqp:session:unattached-handle")
	p.transfer(3, none, nil)
	p.send(wire.End)
	p.send(wire.Begin, none, number(0), number(10), number(10))
	p.attach(receiving(0, "out"))
}

func TestAResumedTransferIsNoMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, receiver := r.peer(10), must(r.session().NewReceiver(r.ctx, "out", nil))
	p.attach(sending(0, wire.Target.List(text("in"))))
	p.send(wire.Transfer, number(0), number(0), message.BytesValue(nil), number(0), yes, no, none, wire.Accepted.List(), yes)
	p.nextID++
	p.transfer(0, none, body(text("new")))
	r.equal(must(receiver.Receive(r.ctx, nil)).Value, "new")
}

func TestATransferChoosesItsSettleMode(t *testing.T) {
	t.Parallel()
	p, first, second := newRig(t).peer(10), message.FromBits(message.UByte, 0), message.FromBits(message.UByte, wire.SettlesSecond)
	p.attach(frame(wire.Attach, text("s"), number(0), no, none, second, wire.Source.List(), wire.Target.List(text("topic://t.a")), none, none, number(0)))
	receiver := must(p.session().NewReceiver(p.ctx, "topic://t.a", nil))
	for id, mode := range []message.Value{none, first, second} {
		must(p.Write(wire.AppendFrame(nil, wire.Transfer, body(text("x")), number(0), number(uint32(id)), message.BytesValue(nil), number(0), no, no, mode)))
		p.equal(receiver.AcceptMessage(p.ctx, must(receiver.Receive(p.ctx, nil))), nil)
		p.equal(p.expect(wire.Disposition).Fields[wire.DispositionSettled].Bool(), mode.Equal(first))
	}
}

func TestASenderThatTakesNoRejectionIsDetached(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	source := wire.Source.List(none, none, none, none, none, none, none, none, none, wire.Symbol("amqp:accepted:list"))
	p.attach(frame(wire.Attach, text("s"), number(0), no, none, none, source, wire.Target.List(text("in")), none, none, number(0)))
	p.transfer(0, none, []byte("no sections"))
	p.equal(condition(p.expect(wire.Detach).Fields[wire.DetachError]), "amqp:decode-error")
}

// acknowledging returns a client whose open transaction accepts the one message that it was sent.
func acknowledging(r rig) (p *peer, id message.Value, receipt *goamqp.SendReceipt) {
	p = transacting(r)
	p.attach(receiving(consumer, "out"))
	must(p.Write(credit(consumer, 0, 1000, 1, false)))
	receipt = r.post(must(r.session().NewSender(r.ctx, "in", nil)), "x")
	p.expect(wire.Transfer)
	id = p.declare()
	p.send(wire.Disposition, yes, number(0), none, no, wire.TransactionalState.List(id, wire.Accepted.List()))
	return p, id, receipt
}

func TestSettlingKeepsATransactionsOutcome(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, id, receipt := acknowledging(r)
	p.send(wire.Disposition, yes, number(0), none, yes)
	p.discharge(id, no)
	r.equal(must(receipt.Wait(r.ctx)), &goamqp.StateAccepted{})
}

func TestACommitThatLosesItsAcknowledgementsIsInDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, id, _ := acknowledging(r)
	receiver := must(r.session().NewReceiver(r.ctx, "topic://t.a", nil))
	p.attach(sending(3, wire.Target.List(text("topic://t.a"))))
	p.transfer(3, wire.TransactionalState.List(id), body(text("y")))
	p.outcome()
	p.discharge(id, no)
	p.send(wire.Detach, number(consumer), yes)
	p.expect(wire.Detach)
	r.equal(receiver.AcceptMessage(r.ctx, must(receiver.Receive(r.ctx, nil))), nil)
	r.equal(condition(p.expect(wire.Close).Fields[0]), "amqp:internal-error")
}

func TestATransactionChecksEveryReplyAddressBeforeItsCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
		s.Users = map[string]access.User{"ann": {Password: hashed("secret"), Rules: access.Rules{Publish: []string{"in"}}}}
	})
	p := r.connect()
	must(p.Write(append([]byte("AMQP\x03\x01\x00\x00"), frame(wire.SASLInit, wire.Symbol("PLAIN"), message.BytesValue([]byte("\x00ann\x00secret")))...)))
	p.expect(wire.SASLMechanisms)
	p.expect(wire.SASLOutcome)
	must(p.Write(opening(10)))
	p.attach(sending(coordinator, wire.Coordinator.List()))
	p.attach(sending(producer, wire.Target.List(text("in"))))
	id := p.declare()
	p.sendIn(id, "fine")
	properties := wire.ApplicationProperties.AppendMap(nil, message.String, message.Fields{{Name: "JMS_IBM_MQMD_ReplyToQ", Value: text("barred")}})
	p.transfer(producer, wire.TransactionalState.List(id), append(properties, body(text("x"))...))
	r.equal(condition(wire.Field(wire.Field(p.outcome(), 1), 0)), "amqp:unauthorized-access")
	p.discharge(id, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")
}

func TestTheClientsOwnChannelMaxAndHandleMaxAreKept(t *testing.T) {
	t.Parallel()
	r, header := newRig(t), []byte("AMQP\x00\x01\x00\x00")
	for _, c := range []struct {
		channel uint16
		handle  uint32
		in      wire.Descriptor
		want    string
	}{{1, 2, wire.End, ""}, {1, 2, wire.Close, ""}, {2, 2, wire.Close, "amqp:not-implemented"}, {1, 3, wire.End, "amqp:not-implemented"}} {
		begin, attach := frame(wire.Begin, none, number(0), number(10), number(10), number(2)), receiving(c.handle, "out")
		wire.SetChannel(begin, c.channel)
		wire.SetChannel(attach, c.channel)
		open := frame(wire.Open, text("peer"), none, none, message.FromBits(message.UShort, 1))
		r.equal(r.lastWordIn(c.in, slices.Concat(header, open, begin, attach, frame(wire.Close))), c.want)
	}
}

func TestASendersFlowMovesBothCounts(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	p.attach(sending(0, wire.Target.List(text("in"))))
	granted := p.expect(wire.Flow).Fields[wire.FlowCredit]
	p.send(wire.Flow, number(0), number(10), number(7), number(10), number(0), granted, number(0))
	f := p.expect(wire.Flow)
	p.equal([]uint32{f.Uint(wire.FlowNextIncomingID), f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit)}, []uint32{7, 8192, 8192})
}

func TestATerminusSaysThatItEndsWithItsLink(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	must(p.Write(receiving(0, "out")))
	p.equal(wire.Field(p.expect(wire.Attach).Fields[wire.AttachSource], 2).Str(), "link-detach")
}

func TestALinkThatWouldResumeInStepsIsRefused(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	p.send(wire.Attach, text("r"), number(0), yes, none, none, wire.Source.List(text("out")), wire.Target.List(), message.MapValue(), yes)
	p.equal(condition(p.expect(wire.Detach).Fields[wire.DetachError]), "amqp:not-implemented")
}

func TestADeclareMustNotBeSettled(t *testing.T) {
	t.Parallel()
	p := transacting(newRig(t))
	must(p.Write(wire.AppendTransfer(nil, coordinator, 0, true, false, body(wire.Declare.List()))))
	p.equal(condition(p.expect(wire.Detach).Fields[wire.DetachError]), "amqp:illegal-state")
}

func TestOneTransactionTooManyIsATransactionError(t *testing.T) {
	t.Parallel()
	p := transacting(newRig(t))
	for range 8192 {
		p.equal(p.declare().Type(), message.Bytes)
	}
	p.equal(condition(p.declare()), "amqp:transaction:rollback")
}

func TestARollbackAppliesTheDefaultOutcome(t *testing.T) {
	t.Parallel()
	for outcome, failures := range map[wire.Descriptor]uint32{wire.Released: 0, wire.Modified: 1} {
		r := newRig(t)
		p, source := transacting(r), wire.Source.List(text("out"), none, none, none, none, none, none, none, outcome.List())
		p.attach(frame(wire.Attach, text("r"), number(consumer), yes, none, none, source, wire.Target.List()))
		must(p.Write(credit(consumer, 0, 1000, 1, false)))
		r.post(must(r.session().NewSender(r.ctx, "in", nil)), "x")
		p.expect(wire.Transfer)
		id := p.declare()
		p.send(wire.Disposition, yes, number(0), none, yes, wire.TransactionalState.List(id, wire.Accepted.List()))
		p.discharge(id, yes)
		r.equal(must(must(r.session().NewReceiver(r.ctx, "out", nil)).Receive(r.ctx, nil)).Header.DeliveryCount, failures)
	}
}

func TestACommitCannotAcknowledgeWhatADetachGaveBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := transacting(r)
	receipt := r.post(must(r.session().NewSender(r.ctx, "in", nil)), "x")
	receive := func(delivery uint32) {
		p.attach(receiving(consumer, "out"))
		must(p.Write(credit(consumer, delivery, 1000, 1, false)))
		p.expect(wire.Transfer)
	}
	commit := func(delivery uint32) string {
		id := p.declare()
		p.send(wire.Disposition, yes, number(delivery), none, yes, wire.TransactionalState.List(id, wire.Accepted.List()))
		p.discharge(id, no)
		return p.refusal()
	}
	receive(0)
	p.send(wire.Detach, number(consumer))
	p.expect(wire.Detach)
	r.equal(commit(0), "amqp:transaction:rollback")
	receive(1)
	r.equal(commit(1), "")
	r.equal(must(receipt.Wait(r.ctx)), &goamqp.StateAccepted{})
}
