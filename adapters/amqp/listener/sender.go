package listener

import (
	"math"
	"slices"
	"sort"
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
	recalled   bool        // the client attached with no source

	deliveryCount, credit uint32
	drain, starved        bool
	id                    uint32 // of the delivery that is under way
	rest                  []byte // what is yet to go of it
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
	if !out.attached() || c.ended() {
		return
	}
	if out.rest = out.transfer(out.rest); s.room() == 0 {
		if !out.starved {
			out.starved, s.starved = true, append(s.starved, out)
		}
		return
	}
	if out.rest == nil {
		c.deliveries = out.consumer.Take(c.deliveries, s.room(), turnSize)
	}
	if len(c.deliveries) > 0 || out.rest != nil {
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
		if out.rest != nil || s.room() == 0 {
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
		out.id, out.deliveryCount, out.credit = uint32(s.lastID), out.deliveryCount+1, out.credit-1
		if out.presettled {
			c.verdicts.add(out, d.Tag, hub.Ack)
		} else {
			s.unsettled, s.live = append(s.unsettled, sent{id: s.lastID, tag: d.Tag, sender: out}), s.live+1
		}
		if out.rest = out.transfer(c.encoded); out.rest != nil || cap(c.encoded) > turnSize {
			c.encoded = nil
		}
	}
	c.verdicts.flush()
}

func (out *sender) encode(d *hub.Delivery, now int64) *message.Fault {
	c, m := out.conn, d.Message
	if out.wild && !m.Headers.Get(message.Destination).Present() { // or the client could not tell the topic
		edited := m.Edit()
		edited.Headers = m.Headers.With(message.Destination, message.StringValue("topic://"+d.Address))
		m = &edited
	}
	var err error
	if c.encoded, err = c.encoder.Append(c.encoded[:0], m, mapping.Hop{Now: now, Failures: d.Failures}); err != nil {
		return message.AsFault(err, message.ReasonFormat)
	}
	if uint64(len(c.encoded)) > out.maxSize {
		return message.Faultf(message.ReasonTooBig, "the message takes %d bytes in AMQP, and the client takes %d", len(c.encoded), out.maxSize)
	}
	return nil
}

// transfer writes as much of a delivery as the window and the buffer allow, and returns the rest or nil.
func (out *sender) transfer(data []byte) []byte {
	c, s := out.conn, out.session
	for len(data) > 0 {
		if s.room() == 0 || len(c.out) >= 2*writeSize {
			return data
		}
		start, n := len(c.out), min(len(data), c.peerFrameSize-wire.TransferOverhead)
		c.out, data = wire.AppendTransfer(c.out, out.handle, out.id, out.presettled, n < len(data), data[:n]), data[n:]
		wire.SetChannel(c.out[start:], s.channel)
		s.nextOutgoing++
	}
	return nil
}

func (out *sender) stop() {
	s := out.session
	for i := range s.unsettled {
		if d := &s.unsettled[i]; d.sender == out {
			d.sender, s.live = nil, s.live-1
			if out.unanswered == hub.Release {
				out.conn.verdicts.add(out, d.tag, hub.Release)
			}
		}
	}
	s.forgetSettled()
	out.conn.verdicts.flush()
	out.consumer.Close()
	out.rest = nil
}

// within returns our deliveries with ids from first to last, which wrap.
func (s *session) within(first, last uint32) []sent {
	position := func(id uint32, beyond int64) int {
		whole := s.lastID - int64(int32(uint32(s.lastID)-id)) + beyond
		return sort.Search(len(s.unsettled), func(i int) bool { return s.unsettled[i].id >= whole })
	}
	from := position(first, 0)
	return s.unsettled[from:max(from, position(last, 1))]
}

func (s *session) forgetSettled() {
	for len(s.unsettled) > 0 && s.unsettled[0].sender == nil {
		s.unsettled = s.unsettled[1:]
	}
	if len(s.unsettled) > 2*s.live {
		s.unsettled = slices.DeleteFunc(s.unsettled, func(d sent) bool { return d.sender == nil })
	}
}

// takeOutcomes reads the client's disposition of our deliveries.
func (s *session) takeOutcomes(f *wire.Frame) error {
	first, last := f.Range()
	state, settled := f.Fields[wire.DispositionState], f.Fields[wire.DispositionSettled].Bool()
	if wire.DescriptorOf(state) == wire.TransactionalState {
		return s.retireLater(first, last, state, settled)
	}
	if o := outcomeOf(state); o.final || settled {
		s.retire(s.within(first, last), o)
		if !settled {
			s.settle(first, last, o.state())
		}
	}
	return nil
}

func (s *session) settle(first, last uint32, state message.Value) {
	s.frame(wire.Disposition, message.BoolValue(false), wire.UInt(first), wire.UInt(last), message.BoolValue(true), state)
}

func (s *session) retire(deliveries []sent, o outcome) {
	for i := range deliveries {
		if d := &deliveries[i]; d.sender != nil {
			o.apply(*d)
			d.sender, s.live = nil, s.live-1
		}
	}
	s.forgetSettled()
}

// outcome is a delivery state (3.4) in the hub's terms.
type outcome struct {
	final   bool
	verdict hub.Verdict
	fault   *message.Fault // makes the message a dead letter
}

func outcomeOf(state message.Value) outcome {
	const failed, undeliverableHere = 0, 1
	switch wire.DescriptorOf(state) {
	case wire.Accepted:
		return outcome{final: true, verdict: hub.Ack}
	case wire.Released:
		return outcome{final: true, verdict: hub.Release}
	case wire.Rejected:
		why := wire.Field(state, 0)
		return outcome{final: true, fault: message.Faultf(message.ReasonPutInhibited,
			"the subscriber rejected the message: %.80q %.200q", wire.Field(why, 0).Str(), wire.Field(why, 1).Str())}
	case wire.Modified:
		if wire.Field(state, undeliverableHere).Bool() {
			return outcome{final: true, fault: message.Faultf(message.ReasonPutInhibited, "the subscriber will not take the message again")}
		}
		if wire.Field(state, failed).Bool() {
			return outcome{final: true, verdict: hub.Requeue}
		}
		return outcome{final: true, verdict: hub.Release}
	default:
		return outcome{}
	}
}

func (o outcome) apply(d sent) {
	switch out := d.sender; {
	case o.fault != nil:
		out.consumer.Reject(d.tag, d.tag, o.fault)
	case o.final:
		out.conn.verdicts.add(out, d.tag, o.verdict)
	default:
		out.conn.verdicts.add(out, d.tag, out.unanswered)
	}
}

// verdicts gathers like verdicts on deliveries in a row, as clients mostly give them one by one.
// It is flushed before the connection's lock is let go.
type verdicts struct {
	sender      *sender
	first, last uint64
	verdict     hub.Verdict
}

func (v *verdicts) add(out *sender, tag uint64, verdict hub.Verdict) {
	if v.sender != out || v.verdict != verdict || v.last+1 != tag {
		v.flush()
		v.sender, v.first, v.verdict = out, tag, verdict
	}
	v.last = tag
}

func (v *verdicts) flush() {
	if v.sender != nil {
		v.sender.consumer.Settle(v.first, v.last, v.verdict)
		v.sender = nil
	}
}
