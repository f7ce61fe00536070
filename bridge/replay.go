package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/crossmq/crossmq/message"
)

// AllTargets stands for each of a route's targets in a replay.
const AllTargets = "all"

// Replay prepares a dead letter to resume at the stage where it stopped.
// It returns the disk queue to move it to. route and to, if not empty, take the place of the message's own.
func (b *Bridge) Replay(m *message.Message, route, to string) (queue string, replayed message.Message, err error) {
	if bare := withoutCause(m.Properties); len(bare) < len(m.Properties) {
		m = new(m.Edit())
		m.Properties = bare
	}
	return b.Resume(m, route, to)
}

// Resume is Replay for a message in one of the routes' own queues. Any cause that it has came with it, and stays.
func (b *Bridge) Resume(m *message.Message, route, to string) (queue string, replayed message.Message, err error) {
	terms, plan := *ParseTerms(m.Terms), b.plan.Load()
	detour := route != "" && route != terms.Route && plan.route(terms.Route) != nil
	if detour && terms.Stage == Routed {
		terms.Stage, terms.Address = Admitted, "" // it has passed another route's selector, edits and exits, not these
	}
	if route != "" && terms.Stage == Undecoded {
		terms.Stage = Arrived
	}
	terms.Route = cmp.Or(route, terms.Route)
	r := plan.route(terms.Route)
	switch {
	case terms.Route == "":
		return "", replayed, errors.New("the message came from no route: name one with --route")
	case terms.Stage == Undecoded:
		return "", replayed, errors.New("its source could not decode the message: --route sends the bytes that arrived as a body")
	case r == nil:
		return "", replayed, fmt.Errorf("there is no route %q: name one with --route", terms.Route)
	}
	switch terms.Target = cmp.Or(to, terms.Target); {
	case terms.Target == "" || r.hasTarget(terms.Target):
	case to == AllTargets, to == "" && (detour || route != "" && len(r.To) == 1):
		terms.Target = ""
	default: // the route's other targets have had their own copies
		return "", replayed, fmt.Errorf("route %s has no target %s: name one of %s with --to, or %s", r.Name, terms.Target, r.To, AllTargets)
	}
	terms.Stage = cmp.Or(terms.Stage, Admitted)
	replayed = *m
	// One that failed on arrival has a dead letter for each route of its source, and any of those may select it.
	opened := terms.Stage == Admitted || terms.Stage == Arrived && route != "" && r.From.Envelope == nil && r.From.ReceiveExits == nil
	if opened && r.Selector != nil && !r.Selector.Match(&replayed) {
		return "", replayed, fmt.Errorf("the selector of route %s would discard the message", r.Name)
	}
	if terms.Named = ""; route != "" && terms.Stage == Arrived && !opened {
		terms.Named = "true"
	}
	replayed.Terms = terms.sealed().text
	return replayPrefix + r.Name, replayed, nil
}

func (r *Route) hasTarget(name string) bool {
	return slices.ContainsFunc(r.To, func(to Port) bool { return to.String() == name })
}

// claim leaves a replayed message to the lane of its target. If the route has lost that target since the replay,
// the first lane makes the message a dead letter again.
func (l *lane) claim(p *parcel, target string) {
	if target == "" || target == p.terms.Target {
		return
	}
	if p.done = l != l.consumer.lanes[0] || l.route.hasTarget(target); p.done {
		return
	}
	l.giveBack(p, target, message.Faultf(message.ReasonUnknownAddress, "the route no longer has the target %s", target))
}

// declined makes a dead letter again of a message that the selector does not take, if a replay named the route.
// It reports whether it did, which one lane does.
func (l *lane) declined(p *parcel) bool {
	if !l.replays {
		return false
	}
	kept := l.kept.of(p.source.Message)
	if kept.Named == "" || kept.Target == "" && l != l.consumer.lanes[0] {
		return false
	}
	l.giveBack(p, kept.Target, message.Faultf(message.ReasonSelector, "the selector of route %s does not take the replayed message", l.route.Name))
	return true
}

// giveBack sends a replayed message back to the dead letters, whatever the route's policy.
func (l *lane) giveBack(p *parcel, target string, why *message.Fault) {
	terms := *p.terms
	terms.Target, terms.Failed, terms.DeadLetter = target, DeadLetter, cmp.Or(l.plan().defaultDeadLetter(l.route), terms.DeadLetter)
	terms.Delivery = AtLeastOnce // this lane's marks may have passed the message while it was another's
	p.terms = terms.sealed()
	p.fault = cmp.Or(p.fault, why)
}
