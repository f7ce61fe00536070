package bridge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// reads reports whether a source could get a message that is written to address on its broker.
func (p *Port) reads(address string) bool {
	if p.traits.Overlaps != nil {
		return p.traits.Overlaps(address)
	}
	return message.ParsePlace(p.Address).Name == message.ParsePlace(address).Name || unqualified(p.Address) == unqualified(address)
}

// feeds reports whether c may read what a route writes to a port. It errs towards yes, and sure says that it did not.
func feeds(r *Route, to Port, c *consumer) (may, sure bool) {
	from := c.from
	if !to.sharesBroker(from.Peer) || c.internal() {
		return false, false
	}
	if !to.varies() {
		return from.reads(to.Address), true
	}
	restores := r.From.traits.Escape != nil && to.traits.Escape == nil
	if !restores && r.From.traits.Overlaps == nil && !to.template.has(func(p *part) bool { return p.field != "" }) {
		_, address, _ := addressed(&message.Message{Address: message.ParseAddress(r.From.Address).Name}, &r.From, &to)
		return from.reads(address), true
	}
	if !restores && from.traits.Overlaps != nil && to.Address == AddressVariable && !strings.HasPrefix(r.From.Address, "$") {
		return from.reads(r.From.Address), false
	}
	prefix, _, _ := strings.Cut(to.Address, "${")
	if from.traits.Overlaps != nil {
		return from.reads(prefix[:strings.LastIndex(prefix, "/")+1] + "#"), false
	}
	if to.traits.Escape != nil && prefix != "" {
		prefix = to.traits.Escape(prefix)
	}
	return strings.HasPrefix(from.Address, prefix) || strings.HasPrefix(unqualified(from.Address), unqualified(prefix)), false
}

// readers finds sources by address, so that checking each lane does not take a look at every source.
type readers struct {
	byName   map[string][]*consumer
	wildcard []*consumer
}

func (r *readers) add(c *consumer) {
	if name := message.ParseAddress(c.from.Address).Name; c.from.traits.Overlaps == nil {
		r.byName[name] = append(r.byName[name], c)
	} else {
		r.wildcard = append(r.wildcard, c)
	}
}

// of returns the consumers that may read an address, on any endpoint.
func (r *readers) of(address string) []*consumer {
	return slices.Concat(r.byName[message.ParseAddress(address).Name], r.wildcard)
}

// candidates returns the consumers that are worth asking feeds about.
func (b *blueprint) candidates(to Port) []*consumer {
	if to.varies() {
		return b.consumers
	}
	return b.readers.of(to.Address)
}

// fed returns the consumers that read what the lane writes.
func (b *blueprint) fed(l *lane, onlySure bool) []*consumer {
	if l.onward != nil {
		return []*consumer{l.onward.consumer}
	}
	if l.route.answers != nil {
		return nil // checkReplyAddress keeps answers out of the routes
	}
	var fed []*consumer
	for _, c := range b.candidates(l.target.Port) {
		if may, sure := feeds(l.route, l.target.Port, c); may && (sure || !onlySure) {
			fed = append(fed, c)
		}
	}
	return fed
}

// returns reports whether a message that leaves along l can come back to home.
func (b *blueprint) returns(l *lane, home *consumer, onlySure bool, seen map[*consumer]bool) bool {
	for _, c := range b.fed(l, onlySure) {
		if c == home {
			return true
		}
		if !seen[c] {
			seen[c] = true
			if slices.ContainsFunc(c.lanes, func(next *lane) bool { return b.returns(next, home, onlySure, seen) }) {
				return true
			}
		}
	}
	return false
}

// guardCycles gives a loopGuard to each lane whose messages can come back to it, and refuses the cycles that no
// guard can make safe.
func (b *blueprint) guardCycles() error {
	for _, c := range b.consumers {
		for _, l := range c.lanes {
			if err := b.checkDeadLetterCycle(l); err != nil {
				return &RouteError{l.route.Name, "dead_letter", err}
			}
			if !b.returns(l, c, false, map[*consumer]bool{}) {
				continue
			}
			if !c.origin.traits.Topic && b.returns(l, c, true, map[*consumer]bool{}) {
				return &RouteError{l.route.Name, "from", fmt.Errorf(
					"%s is a queue that these routes also fill, so the bridge would take back what it has delivered: use a queue for each direction", c.origin)}
			}
			for _, next := range b.fed(l, true) {
				if l.onward == nil && next.from.Location != l.target.Location && b.returns(l, c, true, map[*consumer]bool{}) {
					return &RouteError{l.route.Name, "to", fmt.Errorf(
						"%s and %s share only some servers, so an echo in this loop could not be recognized: give both the same servers", l.target.Port, next.from)}
				}
			}
			if l.onward == nil {
				b.guard(l)
			}
		}
	}
	return nil
}

// checkDeadLetterCycle only warns if other routes bring dead letters back, since those may mend them.
func (b *blueprint) checkDeadLetterCycle(l *lane) error {
	dead := l.route.DeadLetter
	if dead == nil {
		return nil
	}
	for _, c := range b.candidates(*dead) {
		switch may, sure := feeds(l.route, *dead, c); {
		case !may || !sure:
		case c == l.consumer:
			return fmt.Errorf("the route would read its own dead letters from %s", dead)
		case slices.ContainsFunc(c.lanes, func(next *lane) bool { return b.returns(next, l.consumer, true, map[*consumer]bool{}) }):
			b.warn(l.route, "other routes bring dead letters back from %s, so one that always fails goes round for ever", dead)
		}
	}
	return nil
}

func (b *blueprint) guard(l *lane) {
	l.loop = &loopGuard{bridgeID: b.Name + "." + b.Instance, from: l.route.From, to: l.target.Port}
	from, to := l.route.From, l.target.Port
	inGroup := strings.HasSuffix(from.Address, "/"+to.Address) && from.reads(to.Address) // as in $share/GROUP/TOPIC
	if to.Location == from.Location && (to.Address == AddressVariable || to.hasAddress(from.Address) || inGroup) {
		b.warn(l.route, "%s is where its messages come from, so one whose body it leaves unchanged is dropped as an echo", to)
	}
	if !l.target.traits.Headerless && !l.target.traits.Trailless {
		return
	}
	l.loop.readBack = b.fed(l, false)
	for _, c := range l.loop.readBack {
		if c.echoes == nil {
			c.echoes = new(echoMemory)
		}
	}
	b.warn(l.route, "%s is part of a loop and has no header for a hop count: echoes are recognized by content, "+
		"within this process only, and a loop through other bridges is not stopped", l.target.Port)
}
