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
	for _, name := range []string{"JMSXUserID", "JMS_IBM_MQMD_UserIdentifier"} {
		forged := &goamqp.Message{ApplicationProperties: map[string]any{name: "root", "cmq": "1;" + name + "=string,harmless"}, Value: "x"}
		must(sender.SendWithReceipt(r.ctx, forged, nil))
		m := must(receiver.Receive(r.ctx, nil))
		r.equal(m.ApplicationProperties, map[string]any{"harmless": "root"})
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
	r.equal(p.refusal(), "amqp:transaction:rollback")

	p = transacting(r)
	first, second := p.declare(), p.declare()
	part(first, no, []byte("no sections"))
	p.expect(wire.Detach)
	part(second, no, body(text("sent before the client saw the detach")))
	p.discharge(second, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")
}

func TestTransactedSessionNeverWaitsForItsWindow(t *testing.T) {
	t.Parallel()
	p := newRig(t).peer(10)
	p.attach(sending(coordinator, wire.Coordinator.List()))
	f := p.expect(wire.Flow)
	r := f.Uint(wire.FlowIncomingWindow)
	p.equal(r >= (128<<20)/wire.MinFrameSize, true)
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
