package bridge

import (
	"time"

	"github.com/crossmq/crossmq/message"
)

// parcel is a message's progress along a lane.
type parcel struct {
	source held
	terms  *Terms
	stage  Stage
	// letter is the message as far as it has come, unconverted: what a dead letter would hold.
	letter   *message.Message
	redirect string // the address that an exit chose
	// message and address are what the target gets.
	message  *message.Message
	address  string
	fault    *message.Fault
	attempts int
	done     bool
}

func (p *parcel) ready() bool { return !p.done && p.fault == nil }

// prepare appends a parcel for each of the first messages, ready to send, done or faulty.
// It appends one at least, except in a drain.
func (l *lane) prepare(life drainable, parcels []parcel, messages []held) []parcel {
	for _, m := range messages {
		parcels = append(parcels, l.parcel(m))
	}
	parcels = l.routed(life, parcels)
	now := time.Now()
	for i := range parcels {
		if p := &parcels[i]; p.ready() {
			p.stage, p.message, p.address = Routed, p.letter, l.target.Address
			if l.onward == nil {
				l.dispatch(p, now)
			}
		}
	}
	return l.seal(life, l.target, parcels)
}

func (l *lane) parcel(m held) parcel {
	p := parcel{source: m, terms: l.terms.persistent, stage: Admitted, letter: m.Message, fault: m.Fault}
	if nonPersistent(m.Message) {
		p.terms = l.terms.nonPersistent
	}
	if l.consumer.internal() {
		kept := l.kept.of(m.Message)
		if p.redirect = kept.Address; kept.Stage == Routed {
			p.stage = Routed
		}
		if l.replays {
			p.done = kept.Target != "" && kept.Target != p.terms.Target
		} else if kept.Delivery != "" {
			p.terms = kept
		}
	}
	if m.Fault != nil {
		p.stage = Arrived
	}
	return p
}

func nonPersistent(m *message.Message) bool {
	mode, _ := m.Headers.Get(message.DeliveryMode).Int()
	return mode == message.NonPersistent
}

// dispatch makes the message that the target gets, or finds why there can be none.
func (l *lane) dispatch(p *parcel, now time.Time) {
	to := &l.target.Port
	var substituted int
	if p.message, substituted, p.fault = l.route.Convert.Apply(p.letter, to.traits.KeepsCCSID); p.fault != nil {
		return
	}
	if substituted > 0 {
		l.counters.substituted.Add(int64(substituted))
	}
	if p.address = p.redirect; p.address == "" {
		p.message, p.address = addressed(p.message, &l.route.From, to)
	}
	if l.loop != nil {
		if p.done, p.fault = l.loop.stamp(p); p.done {
			l.counters.echoes.Add(1)
		}
		if !p.ready() {
			return
		}
	}
	size := p.source.size
	if p.message != p.source.Message {
		size = p.message.Size()
	}
	if p.fault = to.checkSize(p.message, size); p.fault == nil {
		p.message, p.fault = to.enclose(p.message, now)
	} else if size != p.source.size {
		p.fault = message.Faultf(p.fault.Reason, "%s; its body arrived as %d bytes", p.fault.Text, len(p.source.Body.Data))
	}
}

// seal takes the ready parcels through a target's send exits, and returns those at the front that are settled.
func (l *lane) seal(life drainable, to *target, parcels []parcel) []parcel {
	if to.SendExits == nil || len(parcels) == 0 {
		return parcels
	}
	passages := make([]Passage, len(parcels))
	for i := range parcels {
		if passages[i].Message = parcels[i].message; !parcels[i].ready() {
			passages[i].Verdict = Pass
		}
	}
	parcels = parcels[:decide(life, to.SendExits, l.route.Name, l.counters, l.log, len(passages), func(i int) *Passage { return &passages[i] })]
	for i := range parcels {
		if parcels[i].message = passages[i].Message; passages[i].Verdict != Pass {
			parcels[i].fault = exitFault(&passages[i])
		}
	}
	return parcels
}
