package amqp

import (
	"testing"

	"github.com/crossmq/crossmq/bridge"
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
