package bridge

import (
	"time"

	"github.com/crossmq/crossmq/message"
)

// intake runs a route's message exits once for each message, whatever the number of its targets.
// The lane that comes to a message first does it, and leaves the result with the message for the others.
type intake struct {
	slot int           // in annex.passages
	turn chan struct{} // a lock that is held while an exit is down
}

// routed takes parcels through the route's selector, edits and exits. It returns the parcels at the front that
// are settled, which is none only in a drain.
func (l *lane) routed(life drainable, parcels []parcel, now time.Time) []parcel {
	if r := l.route; r.Selector != nil || r.edits() {
		for i := range parcels {
			if p := &parcels[i]; p.ready() && p.stage == Admitted {
				l.selectAndEdit(p, now)
			}
		}
	}
	if l.intake == nil {
		return parcels
	}
	skipped := Passage{Verdict: Pass}
	at := func(i int) *Passage {
		p := &parcels[i]
		if !p.ready() || p.stage != Admitted {
			return &skipped
		}
		passage := &p.source.more.passages[l.intake.slot]
		if passage.Message == nil {
			passage.Message, passage.Trail = p.message, p.watch.newTrail()
		}
		return passage
	}
	parcels = parcels[:l.decide(life, l.route.Exits, l.intake.turn, len(parcels), at)]
	for i := range parcels {
		p, passage := &parcels[i], at(i)
		switch p.watch.retrace(passage.Trail); {
		case passage == &skipped:
		case passage.Verdict == Pass:
			p.message, p.redirect = l.keepTrail(p.message, passage.Message), passage.Address
		case passage.Verdict == Drop:
			p.done, p.fate = true, Filtered
			l.monitor.filtered.Add(1)
		default:
			p.fault = exitFault(passage)
		}
	}
	return parcels
}

func (l *lane) selectAndEdit(p *parcel, now time.Time) {
	if s := l.route.Selector; s != nil && !s.Match(p.letter) {
		if rest := l.consumer.leftovers; rest != nil && l == l.consumer.lanes[0] && rest.Match(p.letter) {
			p.fault = message.Faultf(message.ReasonSelector, "the broker's filter let a message through that no route selects")
			return
		}
		if l.declined(p) {
			return
		}
		p.done, p.fate = true, Unselected
		l.monitor.unselected.Add(1)
		return
	}
	if l.route.edits() {
		if p.message, p.fault = l.route.edited(p.letter, now); p.fault == nil {
			p.message = l.keepTrail(p.letter, p.message)
			p.watch.sight("edited", p.message, nil)
		}
	}
}
