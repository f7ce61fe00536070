package listener_test

import (
	"io"
	"runtime"
	"slices"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func TestAHintCannotHideAUserID(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	session := r.session()
	sender, receiver := must(session.NewSender(r.ctx, "in", nil)), must(session.NewReceiver(r.ctx, "out", nil))
	for _, name := range []string{"JMSXUserID", "JMS_IBM_MQMD_UserIdentifier", "vetted"} {
		forged := &goamqp.Message{ApplicationProperties: map[string]any{name: "root", "cmq": "1;" + name + "=string,harmless"}, Value: "x"}
		must(sender.SendWithReceipt(r.ctx, forged, nil))
		m := must(receiver.Receive(r.ctx, nil))
		r.equal([]any{m.ApplicationProperties[name], m.ApplicationProperties["cmq"]}, []any{nil, nil})
		r.equal(receiver.AcceptMessage(r.ctx, m), nil)
	}
}

func TestCommitNeverLeavesOutAMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := transacting(r)
	part := func(id, more message.Value, payload []byte) {
		must(p.Write(wire.AppendFrame(nil, wire.Transfer, payload,
			number(producer), number(p.nextID), message.BytesValue(nil), number(0), yes, more, none, wire.TransactionalState.List(id))))
		p.nextID++
	}
	id := p.declare()
	part(id, yes, body(text("unfinished"))[:5])
	p.discharge(id, no)
	r.equal(condition(p.expect(wire.Detach).Fields[wire.DetachError]), "amqp:transaction:rollback")

	p = transacting(r)
	first, second := p.declare(), p.declare()
	part(first, no, []byte("no sections"))
	p.expect(wire.Detach)
	part(second, no, body(text("sent before the client saw the detach")))
	p.discharge(second, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")
}

func TestWhatOneRouteDeliveredIsNeverCalledRolledBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, session := r.peer(10), r.session()
	p.attach(sending(coordinator, wire.Coordinator.List()))
	p.attach(sending(producer, wire.Target.List(text("both"))))
	id := p.declare()
	p.sendIn(id, "x")
	p.discharge(id, no)
	left, right := must(session.NewReceiver(r.ctx, "left", nil)), must(session.NewReceiver(r.ctx, "right", nil))
	r.equal(left.AcceptMessage(r.ctx, must(left.Receive(r.ctx, nil))), nil)
	r.equal(right.RejectMessage(r.ctx, must(right.Receive(r.ctx, nil)), nil), nil)
	f := p.expect(wire.Close)
	r.equal(condition(f.Fields[0]), "amqp:internal-error")
}

func TestCommitToAFullTemporaryQueueRollsBack(t *testing.T) {
	t.Parallel()
	p := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) { s.MaxQueued = 1 }).peer(10)
	p.attach(sending(coordinator, wire.Coordinator.List()))
	p.attach(sending(producer, wire.Target.List(none, none, none, none, yes)))
	for _, want := range []string{"", "amqp:transaction:rollback"} {
		id := p.declare()
		p.sendIn(id, "x")
		p.discharge(id, no)
		p.equal(p.refusal(), want)
	}
}

func TestTransactedSessionNeverWaitsForItsWindow(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	p.attach(sending(coordinator, wire.Coordinator.List()))
	f := p.expect(wire.Flow)
	r := f.Uint(wire.FlowIncomingWindow)
	p.equal(r >= (128<<20)/wire.MinFrameSize, true)
}

func TestATransactionCountsDecodedValues(t *testing.T) {
	t.Parallel()
	p := transacting(newRig(t, func(_ *hub.Setup, o *amqp.ListenerOptions) { o.MaxTransactionBytes = 10_000 }))
	id := p.declare()
	for _, want := range []string{"", "amqp:resource-limit-exceeded"} {
		p.transfer(producer, wire.TransactionalState.List(id), body(message.ArrayValue(message.Null, slices.Repeat([]message.Value{message.NullValue()}, 4000)...)))
		p.equal(condition(wire.Field(wire.Field(p.outcome(), 1), 0)), want)
	}
}

func TestAFloodOfListsLeavesTheConnectionFreeToAcknowledge(t *testing.T) {
	t.Parallel()
	const n = 1500
	p := newRig(t).peer(10)
	p.attach(sending(0, wire.Target.List(text("in"))))
	f := p.expect(wire.Flow)
	list := body(message.ListValue(slices.Repeat([]message.Value{yes}, 4000)...))
	for int(p.nextID) < n && f.Uint(wire.FlowNextIncomingID)+f.Uint(wire.FlowIncomingWindow) > p.nextID {
		p.transfer(0, none, list)
		p.send(wire.Flow, number(0), number(10), number(p.nextID), number(1), none, none, none, none, none, yes)
		for f = p.expect(wire.Flow); f.Uint(wire.FlowNextIncomingID) != p.nextID; {
			f = p.expect(wire.Flow)
		}
	}
	p.equal(p.nextID < n, true) // the window closed, and every flow was answered
}

// The tests of memory do not run in parallel with others.
func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWaitingMessagesDoNotPinOtherTraffic(t *testing.T) {
	const rounds, otherBytes = 400, 30_000
	r := newRig(t)
	p := r.peer(10)
	p.attach(sending(0, wire.Target.List(text("in")))) // which has no consumer
	p.attach(sending(1, wire.Target.List(text("topic://t.a"))))
	labelled := wire.ApplicationProperties.AppendMap(nil, message.String, message.Fields{{Name: "a", Value: text("b")}})
	small, large := slices.Concat(labelled, body(text("waits"))), slices.Concat(labelled, body(message.BytesValue(make([]byte, otherBytes))))
	before := liveBytes()
	for i := range uint32(rounds) {
		must(p.Write(wire.AppendTransfer(wire.AppendTransfer(nil, 0, 2*i, false, false, small), 1, 2*i+1, false, false, large)))
		r.equal(wire.DescriptorOf(p.outcome()), wire.Accepted)
	}
	if kept := liveBytes() - before; kept > rounds*otherBytes/4 {
		t.Errorf("%d small messages keep %d bytes", rounds, kept)
	}
}

func TestStrangersCostLittle(t *testing.T) {
	const strangers, most = 100, 128 << 10
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
		s.Users = map[string]access.User{"ann": {Password: hashed("secret")}}
	})
	const greeting = "AMQP\x03\x01\x00\x00"
	nulls := message.ListValue(slices.Repeat([]message.Value{message.NullValue()}, 32_000)...)
	wordy := frame(wire.SASLInit, wire.Symbol("PLAIN"), none, nulls)
	before := liveBytes()
	for range strangers {
		p := r.connect()
		must(p.Write(slices.Concat([]byte(greeting), wordy, wordy[:len(wordy)-1])))
		p.expect(wire.SASLMechanisms)
		p.expect(wire.SASLChallenge)
	}
	if kept := liveBytes() - before; kept > strangers*most {
		t.Errorf("a connection that has not logged in keeps %d bytes", kept/strangers)
	}

	for _, rest := range []string{"\x7f\xff\xff\xff\x02\x01\x00\x00", "\x00\x00\x00\x08\x02\x01\x00\x00", greeting} {
		p := r.connect()
		must(p.Write([]byte(greeting + rest)))
		must(io.ReadAll(p)) // the listener hangs up
	}
}
