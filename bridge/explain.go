package bridge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Forecast is what one of a route's targets would get.
type Forecast struct {
	To Port
	// Traits are those of the target's endpoint, without its envelope.
	Traits  Traits
	Address string
	// Message is not yet in the target's envelope. It is nil if nothing is sent, and Why then gives the reason.
	Message *message.Message
	Why     string

	lane *lane
}

// Explain takes a message, as the source would have decoded it, along a route's own lanes, without their exits.
// It is for a bridge that does not run. It connects to nothing and writes nothing.
func (b *Bridge) Explain(r *Route, m message.Message, now time.Time) []Forecast {
	var forecasts []Forecast
	for _, c := range b.plan.Load().consumers {
		for _, l := range c.lanes {
			if l.route == r && l.onward == nil && !l.replays {
				forecasts = append(forecasts, l.forecast(&m, now))
			}
		}
	}
	return forecasts
}

func (l *lane) forecast(m *message.Message, now time.Time) Forecast {
	f := Forecast{To: l.target.Port, Traits: l.target.bare, lane: l}
	if s := l.route.Selector; s != nil && !s.Match(m) {
		f.Why = "passed over: the selector is not true for it; " + l.leftover(m)
		return f
	}
	// A stand-in for the lane leaves the envelope open and the ledger alone.
	route, peer := l.route.withoutLedger(), *l.target.Peer
	dry := &lane{consumer: l.consumer, route: route, target: &target{Port: l.target.Port}, loop: l.loop, terms: l.terms, monitor: l.monitor, log: l.log}
	peer.Envelope, dry.target.Peer = nil, &peer
	p := parcel{source: held{Message: m, size: m.Size()}, terms: l.terms.persistent, letter: m, message: m}
	if p.fault = route.From.checkSize(m, p.source.size); p.ready() {
		dry.selectAndEdit(&p, now)
	}
	if p.ready() {
		l.leaveReportsToFirst(&p)
		p.stage, p.letter = Routed, p.message
		_ = dry.dispatch(&p, now) // with no ledger and nothing pending, nothing waits
	}
	if p.ready() {
		p.expire(now.UnixMilli())
	}
	switch {
	case p.fault != nil:
		f.Why = f.Undeliverable(m, p.fault)
	case p.done:
		f.Why = "passed over: it has been at the target before"
	default:
		f.Address, f.Message = p.address, p.message
	}
	return f
}

// withoutLedger returns a copy of the route that has no pending requests, and stores none.
func (r Route) withoutLedger() *Route {
	if r.Ledger = nil; r.requests != nil {
		r.requests = newRequests(&r)
	}
	if r.answers != nil {
		r.answers = r.answers.route.withoutLedger().requests
	}
	return &r
}

// leftover says what becomes of a message that the lane's route does not select.
func (l *lane) leftover(m *message.Message) string {
	var takers []string
	for _, r := range l.plan().routes {
		if r.From.same(l.route.From) && (r.Selector == nil || r.Selector.Match(m)) {
			takers = append(takers, r.Name)
		}
	}
	switch {
	case len(takers) > 0:
		return "it is taken by route " + strings.Join(takers, " and ")
	case slices.ContainsFunc(l.plan().consumers, func(c *consumer) bool { return c.from.same(l.route.From) && c.leftovers != nil }):
		return "it stays on the queue"
	default:
		return "it is acknowledged and counted"
	}
}

// Undeliverable says what the route would do with m, given that fault.
func (f *Forecast) Undeliverable(m *message.Message, fault *message.Fault) string {
	l := f.lane
	p := parcel{terms: l.terms.persistent, letter: m, fault: fault}
	fate := "it holds the route, which has no place for dead letters"
	switch policy, _ := l.policy(&p); {
	case policy == Discard || policy == Log:
		fate = "discarded"
	case p.terms.DeadLetter != "":
		fate = "a dead letter on " + p.terms.DeadLetter
	case l.route.From.serves() && p.terms.Delivery != ExactlyOnce:
		fate = "refused to its publisher"
	}
	return fmt.Sprintf("%s: %s (reason %d)", fate, fault.Text, fault.Reason)
}
