package listener

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// turnSize is about what a link sends before the next one has its turn.
const turnSize = writeSize / 2

// sender is a link that the client receives on.
type sender struct {
	*link
	job
	consumer   *hub.Consumer
	presettled bool
	maxSize    uint64
	wild       bool
	unanswered hub.Verdict // on a delivery that ends with no outcome
	durable    string      // the subscription's name
	owed       int         // deliveries without a verdict
	lingers    *time.Timer
	name       linkName
	interest   interest
	stolen     atomic.Bool // or it has lingered for too long
	recalled   bool        // the client attached with no source
	orphaned   bool        // its temporary queue has gone

	deliveryCount, credit uint32
	drain, starved        bool
	id                    uint32       // of the delivery that is under way
	rest                  wire.Payload // what is yet to go of it
}

// sent is a delivery of ours. It has no sender once it is settled.
type sent struct {
	id     int64
	tag    uint64
	sender *sender
	txn    *transaction // the last that was given an outcome for it
}

func (out *sender) flow() {
	out.session.flow(wire.UInt(out.handle), wire.UInt(out.deliveryCount), wire.UInt(out.credit), message.Value{}, message.BoolValue(out.drain))
}

func (out *sender) takeFlow(f *wire.Frame) {
	if f.Fields[wire.FlowCredit].Present() {
		out.credit = wire.Allowance(f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit), out.deliveryCount)
		out.tellCredit()
	}
	if out.drain = f.Fields[wire.FlowDrain].Bool(); out.drain {
		out.wake()
	} else if f.Fields[wire.FlowEcho].Bool() {
		out.flow()
	}
}

func (out *sender) tellCredit() { out.consumer.SetCredit(int(min(out.credit, math.MaxInt32))) }

// pump sends one turn's worth, and comes back until there is nothing to send.
func (out *sender) pump() {
	c, s := out.conn, out.session
	if out.lingers != nil && (out.owed == 0 || out.stolen.Load()) {
		out.stop()
	}
	if !out.attached() || c.ended() {
		return
	}
	if out.stolen.Load() {
		out.detach(failf(stolen, "another connection has attached this link"))
		return
	}
	if out.orphaned {
		out.detach(failf(resourceDeleted, "the temporary queue has gone with the link that made it"))
		return
	}
	if out.transfer(); s.room() == 0 {
		if !out.starved {
			out.starved, s.starved = true, append(s.starved, out)
		}
		return
	}
	if out.rest.Len() == 0 {
		c.deliveries = out.consumer.Take(c.deliveries, s.room(), turnSize)
	}
	if len(c.deliveries) > 0 || out.rest.Len() > 0 {
		out.send(c.deliveries)
		c.deliveries = emptied(c.deliveries)
		out.wake()
	} else if out.drain {
		out.deliveryCount, out.credit = out.deliveryCount+out.credit, 0
		out.tellCredit()
		out.flow()
		out.drain = false
	}
}

func (out *sender) send(deliveries []hub.Delivery) {
	c, s, now := out.conn, out.session, time.Now().UnixMilli()
	for i, d := range deliveries {
		if out.rest.Len() > 0 || s.room() == 0 {
			c.verdicts.flush()
			out.consumer.Settle(d.Tag, deliveries[len(deliveries)-1].Tag, hub.Release)
			out.tellCredit()
			break
		}
		if fault := out.encode(&deliveries[i], now); fault != nil {
			out.consumer.Reject(d.Tag, d.Tag, fault)
			out.consumer.SetCredit(int(min(out.credit, math.MaxInt32)) - len(deliveries[i+1:]))
			continue
		}
		s.lastID++
		out.owed++
		out.id, out.deliveryCount, out.credit = uint32(s.lastID), out.deliveryCount+1, out.credit-1
		if out.presettled {
			c.verdicts.add(out, d.Tag, hub.Ack)
		} else {
			s.unsettled, s.live = append(s.unsettled, sent{id: s.lastID, tag: d.Tag, sender: out}), s.live+1
		}
		if out.transfer(); out.rest.Len() > 0 || cap(c.encoded) > turnSize {
			c.encoded = nil
		}
	}
	c.verdicts.flush()
}

// encode makes d the delivery that is under way.
func (out *sender) encode(d *hub.Delivery, now int64) *message.Fault {
	c, m := out.conn, d.Message
	if out.wild && !m.Headers.Get(message.Destination).Present() { // or the client could not tell the topic
		edited := m.Edit()
		edited.Headers = m.Headers.With(message.Destination, message.StringValue("topic://"+d.Address))
		m = &edited
	}
	payload, err := c.encoder.Lend(c.encoded[:0], m, mapping.Hop{Now: now, Failures: d.Failures})
	if c.encoded = payload.Head; err != nil {
		return message.AsFault(err, message.ReasonFormat)
	}
	if uint64(payload.Len()) > out.maxSize {
		return message.Faultf(message.ReasonTooBig, "the message takes %d bytes in AMQP, and the client takes %d", payload.Len(), out.maxSize)
	}
	out.rest = payload
	return nil
}

// transfer writes as much of the delivery that is under way as the window and the buffer allow.
func (out *sender) transfer() {
	c, s := out.conn, out.session
	for out.rest.Len() > 0 && s.room() > 0 && len(c.out) < 2*writeSize {
		start := len(c.out)
		c.out = out.rest.AppendFrame(c.out, out.handle, out.id, out.presettled, c.peerFrameSize)
		wire.SetChannel(c.out[start:], s.channel)
		s.nextOutgoing++
	}
}

func (out *sender) stop() {
	s := out.session
	if out.lingers != nil {
		out.stopLingering()
	}
	for i := range s.unsettled {
		if d := &s.unsettled[i]; d.sender == out {
			d.sender, s.live, s.givenBack = nil, s.live-1, max(s.givenBack, d.id)
			if out.unanswered == hub.Release {
				out.conn.verdicts.add(out, d.tag, hub.Release)
			}
		}
	}
	s.forgetSettled()
	out.conn.verdicts.flush()
	out.consumer.Close()
	out.conn.named.remove(out)
	delete(out.conn.readers[message.ParseAddress(out.interest.address).Name], out)
	out.rest = wire.Payload{}
}
