package amqp

import (
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// describeQueue answers a look-up of the queue Q on a session that the source has begun.
func (p *puppet) describeQueue(kind string) {
	p.t.Helper()
	p.begin(1)
	p.flow(p.attach(wire.SendsSettled, 0), number(0), number(1))
	replies := p.attach(wire.SendsSettled, 0)
	p.expect(wire.Flow)
	p.expect(wire.Transfer)
	reply := wire.Properties.AppendList(nil, none, none, none, text("200"))
	reply = wire.Append(wire.Value.Append(reply), message.MapValue(text("name"), text("Q"), text("type"), text(kind)))
	must(p.socket.Write(wire.AppendTransfer(nil, uint32(replies.Bits()), 0, true, false, reply)))
	p.expect(wire.End)
	p.send(wire.End)
}

// refuseRequest ends a session of management that the source has begun.
func (p *puppet) refuseRequest() {
	p.t.Helper()
	p.expect(wire.Attach)
	p.begin(1)
	p.send(wire.End, wire.Error.List(wire.Symbol("amqp:unauthorized-access")))
	p.expect(wire.End)
}

func TestARabbitMQStreamIsRefused(t *testing.T) {
	p := newPuppet(t)
	p.product = rabbitMQ
	opened := p.openSource()
	p.accept()
	p.refuseRequest() // the lock
	p.expect(wire.Begin)
	p.describeQueue("stream")
	_, err := opened()
	says(t, err, "is a stream")
}

func TestARabbitMQStreamIsReadWhereLossIsAllowed(t *testing.T) {
	p := newPuppet(t)
	p.product = rabbitMQ
	for senderMode, sub := range map[uint64]bridge.Subscription{
		0:                 {Address: "Q", ID: "in", Temporary: true},
		wire.SendsSettled: {Address: "Q", ID: "in", AtMostOnce: true},
	} {
		opened := meanwhile(func() (bridge.Source, error) { return p.OpenSource(t.Context(), sub) })
		p.accept()
		p.begin(0)
		p.attach(senderMode, 0)
		must(opened())
	}
}

func TestRabbitMQGetsAStreamFilterValueOnlyAsAString(t *testing.T) {
	const key = "x-stream-filter-value"
	encoder := mapping.NewEncoder(dialect{Dialect: rabbitMQ}.profile(""))
	for value, native := range map[any]bool{"north": true, int64(5): false, goamqp.Symbol("north"): false} {
		var arrived, restored message.Message
		new(mapping.Decoder).Decode(&arrived, must((&goamqp.Message{Annotations: goamqp.Annotations{key: value}, Value: "x"}).MarshalBinary()), 0)
		data := must(encoder.Append(nil, &arrived, mapping.Hop{}))
		var sent goamqp.Message
		if err := sent.UnmarshalBinary(data); err != nil {
			t.Fatal(err)
		}
		equal(t, sent.Annotations[key] != nil, native)
		new(mapping.Decoder).Decode(&restored, data, 0)
		equal(t, messagetest.Canonical(&restored), messagetest.Canonical(&arrived))
	}
}

func TestARabbitMQSubscriptionIsReadDuringAnAlarm(t *testing.T) {
	p := newPuppet(t)
	p.product = rabbitMQ
	opened := meanwhile(func() (bridge.Source, error) {
		return p.OpenSource(t.Context(), bridge.Subscription{Address: "topic://T", ID: "in", Instance: "a", Window: 10})
	})
	beginShut := func() { p.send(wire.Begin, message.FromBits(message.UShort, 0), number(0), number(0), number(100)) }
	p.accept()
	beginShut()
	p.send(wire.Flow, number(0), number(0), number(0), number(100), p.attach(wire.SendsSettled, 0), number(0), number(1))
	p.expect(wire.End)
	p.send(wire.End)
	p.expect(wire.Begin)
	beginShut()
	p.attach(0, 0)
	s := must(opened())
	p.expect(wire.Flow)
	must(p.socket.Write(wire.AppendTransfer(nil, 0, 0, false, false, wire.Append(wire.Value.Append(nil), text("x")))))
	equal(t, len(must(s.Receive(t.Context()))), 1)

	p.flow() // the window opens, and the queue may yet lack its binding
	_, err := s.Receive(t.Context())
	says(t, err, "alarm is over")
}
