package bridge

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// Selector chooses a route's messages. It is safe for concurrent use.
type Selector interface {
	Match(m *message.Message) bool
	// Portable returns the selector for a broker to apply, if a broker would choose the same messages.
	Portable() (text string, ok bool)
}

// leftovers selects what no other route of a source does.
type leftovers []Selector

func (l leftovers) Match(m *message.Message) bool {
	return !slices.ContainsFunc(l, func(s Selector) bool { return s.Match(m) })
}

func (leftovers) Portable() (string, bool) { return "", false }

// addLeftovers makes sure that a message which no route of its source selects is not destroyed unasked.
func (b *blueprint) addLeftovers() error {
	for _, c := range b.consumers {
		routes := c.routes()
		var selectors leftovers
		for _, r := range routes {
			selectors = append(selectors, r.Selector)
		}
		if c.internal() || slices.Contains(selectors, nil) {
			continue
		}
		if err := b.addLeftoversOf(c, routes, selectors); err != nil {
			return &RouteError{routes[0].Name, "selector", err}
		}
	}
	return nil
}

func (b *blueprint) addLeftoversOf(c *consumer, routes []*Route, selectors leftovers) error {
	var named *Route
	for _, r := range routes {
		if r.Unmatched == nil && !r.DropUnmatched {
			continue
		}
		if named != nil && (r.DropUnmatched != named.DropUnmatched || r.Unmatched != nil && !r.Unmatched.same(*named.Unmatched)) {
			return fmt.Errorf("routes %s and %s share a source, and differ in unmatched", named.Name, r.Name)
		}
		named = r
	}
	switch {
	case named != nil && named.Unmatched != nil:
		rest := Route{
			Name: named.Name + ".unmatched", From: named.From, To: []Port{*named.Unmatched}, DeadLetter: named.DeadLetter,
			Selector: selectors, RouteOptions: DefaultRouteOptions(),
		}
		rest.AcceptLoss, rest.Overrun, rest.MaxInFlight, rest.MaxInFlightBytes = named.AcceptLoss, named.Overrun, named.MaxInFlight, named.MaxInFlightBytes
		rest.Delivery, rest.NonPersistentDelivery = named.Delivery, named.NonPersistentDelivery
		rest.Reports, rest.ReplyTo, rest.Expired = named.Reports, named.ReplyTo, named.Expired
		return errors.Unwrap(b.add(&rest))
	case named != nil || c.from.traits.Topic && !c.from.serves():
		return nil
	}

	filters := make([]string, len(selectors))
	for i, s := range selectors {
		text, portable := s.Portable()
		if !portable || !c.from.traits.Filters || c.from.Envelope != nil || c.from.ReceiveExits != nil {
			return fmt.Errorf("a message that no route selects cannot stay on %s: set unmatched to drop, or to an address", c.from)
		}
		filters[i] = "(" + text + ")"
	}
	c.subscription.Filter, c.leftovers = strings.Join(filters, " OR "), selectors
	return nil
}
