package listener_test

import (
	"bytes"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func frame(kind wire.Descriptor, fields ...message.Value) []byte {
	return wire.AppendFrame(nil, kind, nil, fields...)
}

func credit(handle, nextIncoming, window, n uint32, drain bool) []byte {
	return frame(wire.Flow, number(nextIncoming), number(window), number(0), number(math.MaxInt32), number(handle), number(0), number(n), none, message.BoolValue(drain))
}

func TestBadFramesCloseTheConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) { s.MaxMessageSize = 1000 })
	in := wire.Target.List(text("in"))
	var unfinished []byte
	for handle := range uint32(5) {
		unfinished = wire.AppendTransfer(append(unfinished, sending(handle, in)...), handle, handle, false, true, make([]byte, 1000))
	}
	for name, c := range map[string]struct {
		bytes []byte
		want  string
	}{
		"oversize":      {[]byte("\x7f\x00\x00\x00\x02\x00\x00\x00"), "amqp:connection:framing-error"},
		"bad offset":    {[]byte("\x00\x00\x00\x08\x09\x00\x00\x00"), "amqp:connection:framing-error"},
		"second header": {[]byte("AMQP\x00\x01\x00\x00"), "amqp:connection:framing-error"},
		"cut list":      {[]byte("\x00\x00\x00\x0e\x02\x00\x00\x00\x00\x53\x13\xc0\x09\x01"), "amqp:decode-error"},
		"section":       {frame(wire.Accepted), "amqp:decode-error"},
		"bad begin":     {append(frame(wire.End), frame(wire.Begin)...), "amqp:invalid-field"},
		"second open":   {frame(wire.Open, text("again")), "amqp:not-allowed"},
		"no session":    {append(frame(wire.End), frame(wire.Detach, number(0))...), "amqp:not-allowed"},
		"handle in use": {append(sending(0, in), sending(0, in)...), "amqp:session:handle-in-use"},
		"unfinished":    {unfinished, "amqp:resource-limit-exceeded"},
		"high channel":  {[]byte("\x00\x00\x00\x08\x02\x00\x10\x00"), "amqp:connection:framing-error"},
	} {
		if got := r.lastWord(append(opening(10), c.bytes...)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestASessionsFaultEndsOnlyThatSession(t *testing.T) {
	t.Parallel()
	r, in := newRig(t), wire.Target.List(text("in"))
	for name, c := range map[string]struct {
		bytes []byte
		want  string
	}{
		"wrong type":     {frame(wire.Detach, text("0")), "amqp:decode-error"},
		"missing field":  {frame(wire.Detach), "amqp:invalid-field"},
		"wrong way":      {wire.AppendTransfer(receiving(0, "out"), 0, 0, false, false, nil), "amqp:not-allowed"},
		"no delivery id": {append(sending(0, in), frame(wire.Transfer, number(0))...), "amqp:invalid-field"},
		"interleaved":    {wire.AppendTransfer(wire.AppendTransfer(sending(0, in), 0, 0, false, true, nil), 0, 1, false, false, nil), "amqp:invalid-field"},
		"long answer":    {receiving(0, "topic://t."+strings.Repeat("a", 400)), "amqp:frame-size-too-small"},
		"no transaction": {frame(wire.Disposition, yes, number(0), none, yes, wire.TransactionalState.List(message.BytesValue(nil))), "amqp:transaction:unknown-id"},
	} {
		p := r.peer(10)
		must(p.Write(c.bytes))
		if got := condition(p.expect(wire.End).Fields[0]); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		p.send(wire.End)
		p.send(wire.Begin, none, number(0), number(10), number(10))
		p.attach(receiving(0, "out"))
	}
}

// lastWord sends a whole conversation, and returns the condition that the listener closed with.
func (r rig) lastWord(conversation []byte) string { return r.lastWordIn(wire.Close, conversation) }

func (r rig) lastWordIn(kind wire.Descriptor, conversation []byte) (last string) {
	p := r.connect()
	defer p.Close()
	_, _ = p.Write(conversation) // the listener may have hung up already
	_ = p.Conn.(*net.TCPConn).CloseWrite()
	var f wire.Frame
	for {
		err := p.frames.Next(&f)
		if timeout, ok := err.(net.Error); ok && timeout.Timeout() || err != nil && strings.Contains(err.Error(), "frame") { //nolint:errorlint // it is not wrapped
			r.Fatal(err)
		} else if err != nil {
			return last
		}
		if f.Kind == kind {
			last = condition(f.Fields[0])
		}
	}
}

func TestOtherProtocolsGetOurHeader(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, greeting := range []string{"AMQP\x00\x00\x09\x01", "GET / HTTP/1.1\r\n\r\n"} {
		p := r.connect()
		must(p.Write([]byte(greeting)))
		r.equal(string(must(io.ReadAll(p))), "AMQP\x00\x01\x00\x00")
	}
}

func TestBadMessagesAreRejectedAndAbortedOnesDropped(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) { s.MaxMessageSize = 1000 })
	receiver := must(r.session().NewReceiver(r.ctx, "topic://t.a", nil))
	p := r.peer(10)
	p.attach(sending(0, wire.Target.List(text("topic://t.a"))))
	p.transfer(0, none, []byte("no sections"))
	r.equal(condition(wire.Field(p.outcome(), 0)), "amqp:decode-error")
	p.transfer(0, none, body(text(strings.Repeat("x", 1001))))
	r.equal(condition(wire.Field(p.outcome(), 0)), "amqp:link:message-size-exceeded")
	p.transfer(0, none, make([]byte, 2001))
	r.equal(condition(wire.Field(p.outcome(), 0)), "amqp:link:message-size-exceeded")
	must(p.Write(wire.AppendTransfer(nil, 0, p.nextID, false, true, body(text("aborted")))))
	p.send(wire.Transfer, number(0), none, none, none, none, none, none, none, none, yes)
	p.nextID++
	p.transfer(0, none, body(text("whole")))
	r.equal(wire.DescriptorOf(p.outcome()), wire.Accepted)
	r.equal(must(receiver.Receive(r.ctx, nil)).Value, "whole")

	must(p.Write(wire.AppendTransfer(nil, 0, p.nextID, true, false, []byte("settled"))))
	f := p.expect(wire.Detach)
	r.equal(condition(f.Fields[wire.DetachError]), "amqp:decode-error")
}

// The memory of frames, and that in which they are joined, is reused while the messages wait.
func TestMessagesInInterleavedFramesStayWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.peer(10)
	for handle := range uint32(2) {
		p.attach(sending(handle, wire.Target.List(text("in"))))
	}
	var want []string
	for i, size := range slices.Repeat([]int{300_000, 10, 70_000, 1000}, 3) {
		pair := []string{strings.Repeat(string(rune('a'+i)), size), strings.Repeat(string(rune('A'+i)), size)}
		parts := [][]byte{body(text(pair[0])), body(text(pair[1]))}
		for len(parts[0]) > 0 {
			for handle, rest := range parts {
				n := min(len(rest), 16_000)
				must(p.Write(wire.AppendTransfer(nil, uint32(handle), p.nextID+uint32(handle), true, n < len(rest), rest[:n])))
				parts[handle] = rest[n:]
			}
		}
		p.nextID, want = p.nextID+2, append(want, pair...)
	}
	receiver := must(r.session().NewReceiver(r.ctx, "out", &goamqp.ReceiverOptions{Credit: 100}))
	var got []string
	for range want {
		m := must(receiver.Receive(r.ctx, nil))
		got = append(got, m.Value.(string))
		r.equal(receiver.AcceptMessage(r.ctx, m), nil)
	}
	slices.Sort(got)
	slices.Sort(want)
	r.equal(slices.Equal(got, want), true)
}

func TestWindowAndDrain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.peer(1)
	p.attach(receiving(0, "topic://t.a"))
	sender := must(r.session().NewSender(r.ctx, "topic://t.a", nil))
	values := []string{strings.Repeat("a", 1000), "b", strings.Repeat("c", 600)}
	for _, v := range values {
		r.equal(sender.Send(r.ctx, &goamqp.Message{Value: v}, nil), nil)
	}
	frames := uint32(0)
	for _, v := range values {
		var data []byte
		for more := true; more; frames++ {
			if frames%2 == 0 {
				p.send(wire.Flow, number(frames), number(0), number(0), number(1), none, none, none, none, none, yes)
				f := p.expect(wire.Flow)
				r.equal(f.Uint(2), frames) // no frame went beyond the window
				must(p.Write(credit(0, frames, 2, 5, true)))
			}
			f := p.expect(wire.Transfer)
			data, more = append(data, f.Payload...), f.Fields[wire.TransferMore].Bool()
		}
		r.equal(bytes.HasSuffix(data, body(text(v))), true)
	}
	must(p.Write(credit(0, frames, 2, 5, true)))
	f := p.expect(wire.Flow)
	r.equal([]uint32{f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit)}, []uint32{5, 0})
}

// The handles of a client that uses transactions.
const coordinator, producer, consumer = 0, 1, 2

func (p *peer) declare() (id message.Value) {
	p.transfer(coordinator, none, body(wire.Declare.List()))
	return wire.Field(p.outcome(), 0)
}

func (p *peer) sendIn(id message.Value, s string) string {
	p.transfer(producer, wire.TransactionalState.List(id), body(text(s)))
	return condition(wire.Field(wire.Field(p.outcome(), 1), 0))
}

func (p *peer) discharge(id, fail message.Value) {
	p.transfer(coordinator, none, body(wire.Discharge.List(id, fail)))
}

func (p *peer) refusal() string { return condition(wire.Field(p.outcome(), 0)) }

func transacting(r rig) *peer {
	p := r.peer(1000)
	p.attach(sending(coordinator, wire.Coordinator.List()))
	p.attach(sending(producer, wire.Target.List(text("in"))))
	return p
}

func TestCommitIsAllOrNothingOrInDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(_ *hub.Setup, o *amqp.ListenerOptions) { o.MaxTransactionMessages = 2 })
	p, receiver := transacting(r), must(r.session().NewReceiver(r.ctx, "out", nil))
	next := func(want string) *goamqp.Message {
		m := must(receiver.Receive(r.ctx, nil))
		r.equal(m.Value, want)
		return m
	}
	id := p.declare()
	r.equal([]string{p.sendIn(id, "1"), p.sendIn(id, "2"), p.sendIn(id, "3")}, []string{"", "", "amqp:resource-limit-exceeded"})
	p.discharge(id, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")
	p.discharge(id, no)
	r.equal(p.refusal(), "amqp:transaction:unknown-id")

	id = p.declare()
	p.sendIn(id, "committed")
	p.discharge(id, no)
	m := next("committed")
	id = p.declare() // its answer comes first, as no route has settled yet
	r.equal(id.Type(), message.Bytes)
	r.equal(receiver.AcceptMessage(r.ctx, m), nil)
	r.equal(wire.DescriptorOf(p.outcome()), wire.Accepted)

	p.sendIn(id, "taken")
	p.sendIn(id, "refused")
	p.discharge(id, no)
	r.equal(receiver.AcceptMessage(r.ctx, next("taken")), nil)
	r.equal(receiver.RejectMessage(r.ctx, next("refused"), nil), nil)
	f := p.expect(wire.Close)
	r.equal(condition(f.Fields[0]), "amqp:internal-error")
}

func TestAcknowledgementsWaitForTheCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := transacting(r)
	p.attach(receiving(consumer, "out"))
	must(p.Write(credit(consumer, 0, 1000, 100, false)))
	receipt := r.post(must(r.session().NewSender(r.ctx, "in", nil)), "x")
	acknowledge := func(delivery uint32, settled message.Value) (id message.Value) {
		id = p.declare()
		p.send(wire.Disposition, yes, number(delivery), none, settled, wire.TransactionalState.List(id, wire.Accepted.List()))
		return id
	}
	p.expect(wire.Transfer)
	p.discharge(acknowledge(0, yes), yes)
	p.outcome()
	p.expect(wire.Transfer) // what was settled comes again
	p.discharge(acknowledge(1, no), yes)
	p.outcome() // what was not stays with the client

	id := acknowledge(1, yes)
	p.send(wire.Detach, number(consumer), yes)
	p.expect(wire.Detach)
	p.discharge(id, no)
	r.equal(p.refusal(), "amqp:transaction:rollback")

	p.attach(receiving(consumer, "out"))
	must(p.Write(credit(consumer, 2, 1000, 100, false)))
	p.expect(wire.Transfer)
	p.discharge(acknowledge(2, no), no)
	r.equal(must(receipt.Wait(r.ctx)), &goamqp.StateAccepted{})
}

// conversation uses every frame that a client sends.
func conversation() []byte {
	first, topic := message.BytesValue([]byte("1")), wire.Symbol("topic")
	filter := message.MapValue(wire.Symbol("f"), message.DescribedValue(wire.ULong(wire.SelectorCode), text("a IS NULL")))
	durable := wire.Source.List(text("t.#"), number(2), none, number(1), none, none, none, filter, none, none, topic)
	return slices.Concat(
		[]byte("AMQP\x03\x01\x00\x00"), frame(wire.SASLInit, wire.Symbol("ANONYMOUS")), opening(100),
		sending(0, wire.Coordinator.List()), sending(1, wire.Target.List(text("topic://t.a"))),
		frame(wire.Attach, text("d"), number(2), yes, none, none, durable), credit(2, 0, 100, 10, true),
		sending(3, wire.Target.List(none, none, none, none, yes)),
		wire.AppendTransfer(nil, 0, 0, false, false, body(wire.Declare.List())),
		wire.AppendTransfer(nil, 1, 1, false, true, body(text("x"))[:2]), wire.AppendTransfer(nil, 1, 1, false, false, body(text("x"))[2:]),
		wire.AppendFrame(nil, wire.Transfer, body(text("y")), number(1), number(2), first, number(0), no, no, none, wire.TransactionalState.List(first)),
		frame(wire.Disposition, yes, number(0), number(9), yes, wire.TransactionalState.List(first, wire.Accepted.List())),
		wire.AppendTransfer(nil, 0, 3, false, false, body(wire.Discharge.List(first))),
		frame(wire.Detach, number(2)), frame(wire.Attach, text("d"), number(2), yes), frame(wire.Detach, number(2), yes),
		frame(wire.End), frame(wire.Close))
}

func TestDamagedConversationsEnd(t *testing.T) {
	t.Parallel()
	r, random := newRig(t), rand.New(rand.NewPCG(3, 4))
	r.equal(r.lastWord(conversation()), "")
	for range 500 {
		damaged := conversation()
		for range 1 + random.IntN(3) {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		r.lastWord(damaged)
	}
	r.equal(must(r.session().NewSender(r.ctx, "in", nil)).Address(), "in")
}

func FuzzConnection(f *testing.F) {
	r := newRig(f)
	f.Add(conversation())
	f.Add(slices.Concat([]byte("AMQP\x03\x01\x00\x00"), frame(wire.SASLInit, wire.Symbol("PLAIN")), frame(wire.SASLResponse, text("\x00u\x00p")), opening(1)))
	f.Fuzz(func(t *testing.T, data []byte) { rig{TB: t, addr: r.addr}.lastWord(data) })
}

func TestACommittedAcknowledgementOutlivesALossOfPower(t *testing.T) {
	on := func(disk *storetest.Disk) rig {
		data := must(store.Open("data", store.Options{FS: disk}))
		return newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
			s.Store = func() (*store.Store, error) { return data, nil }
		})
	}
	durable := frame(wire.Attach, text("d"), number(consumer), yes, none, none, wire.Source.List(text("topic://t.a"), number(2)), wire.Target.List())
	disk := storetest.NewDisk()
	r := on(disk)
	p := transacting(r)
	p.attach(durable)
	r.equal(must(r.post(must(r.session().NewSender(r.ctx, "topic://t.a", nil)), "x").Wait(r.ctx)), &goamqp.StateAccepted{})
	stored := func() int {
		return len(must(must(store.Open("data", store.Options{FS: disk.Synced()})).Table("listener.app")).Keys("m/"))
	}
	r.equal(stored(), 1)
	must(p.Write(credit(consumer, 0, 1000, 100, false)))
	p.expect(wire.Transfer)
	id := p.declare()
	p.send(wire.Disposition, yes, number(0), none, yes, wire.TransactionalState.List(id, wire.Accepted.List()))
	p.discharge(id, no)
	r.equal(wire.DescriptorOf(p.outcome()), wire.Accepted)
	r.equal(stored(), 0)
}
