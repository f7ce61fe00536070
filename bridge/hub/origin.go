package hub

import "github.com/crossmq/crossmq/message"

// A route from a listener to itself must bring back who published a message, for NoLocal, and at which QoS.
// Neither is a field of the message, so they travel as the Stream of a Position that has no Seq: a byte, then the client.

// QoS is how surely a client asked for its message to be delivered.
type QoS uint8

// From QoS0 on these rise as MQTT's levels do.
const (
	NoQoS QoS = iota
	QoS0
	QoS1
	QoS2
)

// Mark gives m, which must have no Position, this QoS before it is published. See Delivery.QoS.
func (q QoS) Mark(m *message.Message) { m.Position.Stream = "\x00\x01\x02\x03"[q : q+1] }

func (p *Publisher) markOrigin(m *message.Message) {
	if m.Position.Seq != 0 {
		return
	}
	qos, _ := origin(m)
	if m.Position.Stream = ""; !p.to.plan.reflects {
		return
	}
	if p.mark == "" || QoS(p.mark[0]) != qos {
		p.mark = string(rune(qos)) + p.conn.origin
	}
	m.Position.Stream = p.mark
}

func origin(m *message.Message) (qos QoS, client string) {
	if mark := m.Position.Stream; m.Position.Seq == 0 && mark != "" && QoS(mark[0]) <= QoS2 {
		return QoS(mark[0]), mark[1:]
	}
	return NoQoS, ""
}
