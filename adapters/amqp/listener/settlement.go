package listener

import (
	"slices"
	"sort"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// unwrap returns the count of the delivery that has this id.
func (s *session) unwrap(id uint32) int64 { return s.lastID - int64(int32(uint32(s.lastID)-id)) }

// within returns our deliveries with ids from first to last.
func (s *session) within(first, last uint32) []sent {
	position := func(id uint32, beyond int64) int {
		whole := s.unwrap(id) + beyond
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
			if o.final || !s.settleLater(d) {
				o.apply(*d)
			}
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
		out.answered()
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
	out.answered()
}

// answered counts a verdict. A sender that lingers stops after its last.
func (out *sender) answered() {
	if out.owed--; out.owed == 0 && out.lingers != nil {
		out.wake()
	}
}

func (v *verdicts) flush() {
	if v.sender != nil {
		v.sender.consumer.Settle(v.first, v.last, v.verdict)
		v.sender = nil
	}
}
