package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// RouteError is a fault in one setting of a route.
type RouteError struct {
	Route, Setting string
	Err            error
}

func (e *RouteError) Error() string {
	return fmt.Sprintf("route %s: %s: %v", e.Route, e.Setting, e.Err)
}
func (e *RouteError) Unwrap() error { return e.Err }

// add checks a route and gives it a consumer and a lane for each target.
func (b *Bridge) add(r *Route) error {
	if setting, err := b.check(r); err != nil {
		return &RouteError{r.Name, setting, err}
	}
	c, err := b.consumerFor(r)
	if err != nil {
		return &RouteError{r.Name, "delivery", err}
	}
	b.routes, b.counters[r.Name] = append(b.routes, r), new(counters)
	for i, to := range r.To {
		id := b.Name + "." + r.Name + ".to" + strconv.Itoa(i+1)
		l := &lane{route: r, sourceID: c.subscription.ID, counters: b.counters[r.Name], log: b.log.With("route", r.Name, "to", to.String())}
		l.target = newTarget(to, Publication{ID: id, Instance: b.Instance, AtMostOnce: r.Delivery == AtMostOnce, Log: l.log})
		if dead := r.DeadLetter; dead != nil {
			log := b.log.With("route", r.Name, "dead_letter", dead.String())
			l.deadLetter = newTarget(*dead, Publication{ID: id + "-dead", Instance: b.Instance, Log: log})
		}
		c.lanes = append(c.lanes, l)
	}
	return nil
}

// check learns the traits of a route's addresses, and refuses a route that would lose something unasked.
func (b *Bridge) check(r *Route) (setting string, err error) {
	if r.From.varies() {
		return "from", errors.New(AddressVariable + " stands only in a target")
	}
	if err := b.describe(r, &r.From, Reading); err != nil {
		return "from", err
	}
	r.To = slices.Clone(r.To)
	for i := range r.To {
		if slices.ContainsFunc(r.To[:i], r.To[i].same) {
			return "to", fmt.Errorf("%s is listed twice", r.To[i])
		}
		if err := b.checkTarget(r, &r.To[i], r.From.traits.Headerless); err != nil {
			return "to", err
		}
	}
	if r.DeadLetter != nil {
		r.DeadLetter = new(*r.DeadLetter)
		if err := b.checkTarget(r, r.DeadLetter, false); err != nil {
			return "dead_letter", err
		}
	}
	return "", nil
}

func (p Port) same(other Port) bool { return p.Peer == other.Peer && p.Address == other.Address }

func (b *Bridge) checkTarget(r *Route, to *Port, headerlessSource bool) error {
	if err := b.describe(r, to, Writing); err != nil {
		return err
	}
	lost := strings.Join(to.traits.Lost(), "; ")
	switch {
	case lost == "" || headerlessSource:
		return nil
	case r.AcceptLoss || to.AcceptLoss:
		b.warn(r, "%s loses %s", to, lost)
		return nil
	case to.traits.Headerless:
		return fmt.Errorf("%s would lose %s: give the endpoint an envelope, or set accept_loss: true", to, lost)
	default:
		return fmt.Errorf("%s would lose %s: change the endpoint's settings, or set accept_loss: true", to, lost)
	}
}

// Lost lists what a message with every field loses when it is written here.
func (t Traits) Lost() []string {
	if t.Headerless {
		return []string{"the header fields (JMSMessageID, JMSCorrelationID, JMSReplyTo and the rest), the properties, the key, and the body's kind and CCSID"}
	}
	return t.Loses
}

func (b *Bridge) describe(r *Route, p *Port, use Use) (err error) {
	// Any plain word shows whether the rest of the address is sound.
	if p.traits, err = p.Endpoint.Describe(use, strings.ReplaceAll(p.Address, AddressVariable, "address")); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	for _, warning := range p.traits.Warnings {
		b.warn(r, "%s: %s", p, warning)
	}
	return nil
}

func (b *Bridge) warn(r *Route, format string, args ...any) {
	b.Warnings = append(b.Warnings, "route "+r.Name+": "+fmt.Sprintf(format, args...))
}

// consumerFor returns the consumer of the route's source, within the tightest bounds of the routes that share it.
func (b *Bridge) consumerFor(r *Route) (*consumer, error) {
	atMostOnce := r.Delivery == AtMostOnce
	for _, c := range b.consumers {
		if !c.from.same(r.From) {
			continue
		}
		s := &c.subscription
		if s.AtMostOnce != atMostOnce {
			return nil, fmt.Errorf("must be that of route %s, which shares the consumer of %s", c.lanes[0].route.Name, r.From)
		}
		s.Window, s.WindowBytes = min(s.Window, r.MaxInFlight), min(s.WindowBytes, int(r.MaxInFlightBytes))
		return c, nil
	}
	log := b.log.With("from", r.From.String())
	c := &consumer{from: r.From, drainTimeout: b.DrainTimeout, log: log, subscription: Subscription{
		Address: r.From.Address, ID: b.Name + "." + r.From.Name + "." + Identifier(r.From.Address), Instance: b.Instance,
		Window: r.MaxInFlight, WindowBytes: int(r.MaxInFlightBytes), AtMostOnce: atMostOnce, Log: log,
	}}
	b.consumers = append(b.consumers, c)
	return c, nil
}

var notInIdentifier = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// Identifier returns a short word for any text, fit for a client id or a group's name. Different texts give different words.
func Identifier(text string) string {
	const longest = 64
	word := notInIdentifier.ReplaceAllString(text, "_")
	if word == text && len(word) <= longest {
		return word
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%.*s-%x", longest, word, sum[:4])
}
