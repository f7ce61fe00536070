package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/crossmq/crossmq/message"
)

// Replay prepares a dead letter, or a message that a route stored, to resume at the stage where it stopped.
// It returns the disk queue to move it to. route, if not empty, takes the place of the message's own, and the message
// then goes to all of its targets.
func (b *Bridge) Replay(m *message.Message, route string) (queue string, replayed message.Message, err error) {
	terms, plan := *ParseTerms(m.Terms), b.plan.Load()
	if route != "" {
		if terms.Route != route && terms.Stage == Routed && plan.route(terms.Route) != nil {
			terms.Stage, terms.Address = Admitted, "" // it has passed another route's selector, edits and exits, not these
		}
		if terms.Stage == Undecoded {
			terms.Stage = Arrived
		}
		terms.Route, terms.Target = route, ""
	}
	r := plan.route(terms.Route)
	switch {
	case terms.Route == "":
		return "", replayed, errors.New("the message came from no route: name one with --route")
	case terms.Stage == Undecoded:
		return "", replayed, errors.New("its source could not decode the message: --route sends the bytes that arrived as a body")
	case r == nil:
		return "", replayed, fmt.Errorf("there is no route %q: name one with --route", terms.Route)
	case terms.Target != "" && !slices.ContainsFunc(r.To, func(to Port) bool { return to.String() == terms.Target }):
		return "", replayed, fmt.Errorf("route %s no longer has the target %s: --route sends to those it has", r.Name, terms.Target)
	}
	terms.Stage = cmp.Or(terms.Stage, Admitted)
	replayed = *m
	if bare := withoutCause(m.Properties); len(bare) < len(m.Properties) {
		replayed = m.Edit()
		replayed.Properties = bare
	}
	// One that failed on arrival has a dead letter for each route of its source, and any of those may select it.
	opened := terms.Stage == Admitted || terms.Stage == Arrived && route != "" && r.From.Envelope == nil && r.From.ReceiveExits == nil
	if opened && r.Selector != nil && !r.Selector.Match(&replayed) {
		return "", replayed, fmt.Errorf("the selector of route %s would discard the message", r.Name)
	}
	replayed.Terms = terms.sealed().text
	return replayPrefix + r.Name, replayed, nil
}
