package bridge

import (
	"sync"
)

// intake is the work that a route does once for each message, whatever the number of its targets.
// The lane that comes to a message first does it, and leaves the result with the message for the others.
type intake struct {
	slot int // in held.passages
	mu   sync.Mutex
}

// routed sets the message that each parcel has after the route's exits. It returns the parcels at the front that
// are settled, which is none only in a drain.
func (l *lane) routed(life drainable, parcels []parcel) []parcel {
	if l.intake == nil {
		return parcels
	}
	l.intake.mu.Lock()
	defer l.intake.mu.Unlock()
	skipped := Passage{Verdict: Pass}
	at := func(i int) *Passage {
		p := &parcels[i]
		if p.done || p.stage != Admitted {
			return &skipped
		}
		passage := &p.source.passages[l.intake.slot]
		if passage.Message == nil {
			passage.Message = p.source.Message
		}
		return passage
	}
	parcels = parcels[:decide(life, l.route.Exits, l.route.Name, l.counters, l.log, len(parcels), at)]
	for i := range parcels {
		switch p, passage := &parcels[i], at(i); {
		case passage == &skipped:
		case passage.Verdict == Pass:
			p.letter, p.redirect, p.stage = passage.Message, passage.Address, Routed
		case passage.Verdict == Drop:
			p.done = true
			l.counters.filtered.Add(1)
		default:
			p.fault = exitFault(passage)
		}
	}
	return parcels
}
