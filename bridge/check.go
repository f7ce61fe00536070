package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

// check learns the traits of a route's addresses and settles what the route leaves to the engine.
// It refuses a route that would lose something unasked, or cannot keep its promise.
func (b *blueprint) check(r *Route) (setting string, err error) {
	r.NonPersistentDelivery = cmp.Or(r.NonPersistentDelivery, r.Delivery)
	if err := b.describe(&r.From, Reading); err != nil {
		return "from", err
	}
	if r.From.varies() {
		return "from", errors.New("a variable stands only in a target")
	}
	if r.From.traits.Protocol == fileProtocol {
		r.Reports = false // a dump's senders are not there, so their requests are passed on as they are
	}
	if setting, err := r.Edits.check(&r.From); err != nil {
		return setting, err
	}
	r.Convert.chosen = r.Edits.Set
	if err := r.Convert.Load(); err != nil {
		return "convert", err
	}
	r.To = slices.Clone(r.To)
	for i := range r.To {
		if slices.ContainsFunc(r.To[:i], r.To[i].same) {
			return "to", fmt.Errorf("%s is listed twice", r.To[i])
		}
		if err := b.checkTarget(r, &r.To[i], r.addsNoHeaders()); err != nil {
			return "to", err
		}
	}
	if r.DeadLetter != nil {
		r.DeadLetter = new(*r.DeadLetter)
		if err := b.checkTarget(r, r.DeadLetter, false); err != nil {
			return "dead_letter", err
		}
		if b.disk == nil && (r.Exits != nil || r.From.ReceiveExits != nil) && !r.From.serves() && r.Failed == DeadLetter {
			b.warn(r, "a message that an exit rejects may not go to %s, and would hold the route: set data_dir", r.DeadLetter)
		}
	}
	if err := b.checkOnce(r); err != nil {
		return "delivery", err
	}
	if err := b.chooseStore(r); err != nil {
		return "store", err
	}
	if err := b.checkReplies(r); err != nil {
		return "replies", err
	}
	if setting, err := contradiction(r); err != nil {
		return setting, err
	}
	if !r.From.traits.DropsBacklog || r.Store == No && !b.allLocal(r) {
		b.warnOf(r, r.From)
	}
	return "", nil
}

// addsNoHeaders reports whether the route's messages are payloads and nothing more.
func (r *Route) addsNoHeaders() bool { return r.From.traits.Headerless && r.Exits == nil && !r.edits() }

// contradiction finds settings that undo one another.
func contradiction(r *Route) (setting string, err error) {
	once, _ := r.promises(ExactlyOnce)
	_, atMostOnce := r.promises(AtMostOnce)
	for _, c := range []struct {
		found        bool
		setting, why string
	}{
		{r.Overrun != Wait && !atMostOnce, "overrun", "drops messages, so it needs delivery: at_most_once"},
		{r.Order == ByKey && once, "order", "key lets messages pass one another, and exactly_once needs each stream in order"},
		{r.Order == ByKey && slices.ContainsFunc(r.To, func(to Port) bool { return to.serves() }), "order", "key does not apply to a listener's subscribers"},
		{r.Sync != SyncAlways && once && r.Store == Yes && r.NonPersistentDelivery == ExactlyOnce, "sync", "lets a loss of power undo exactly_once"},
		{r.TTL > 0 && r.DefaultTTL > 0, "default_ttl", "has no effect beside ttl"},
		{r.Selector == nil && (r.Unmatched != nil || r.DropUnmatched), "unmatched", "has no effect without a selector"},
		{r.Replies != "" && r.ReplyTimeout == 0, "reply_timeout", "must be above zero"},
		{r.DeadLetter != nil && r.Expired != DeadLetter && (r.Failed == Discard || r.Failed == Log), "dead_letter", "has no effect when failed messages are discarded"},
		{r.DeadLetter != nil && slices.ContainsFunc(r.To, func(to Port) bool { return to.same(*r.DeadLetter) }), "dead_letter", "is one of the route's targets"},
	} {
		if c.found {
			return c.setting, errors.New(c.why)
		}
	}
	return "", nil
}

func (b *blueprint) checkTarget(r *Route, to *Port, headerlessSource bool) error {
	if err := b.describe(to, Writing); err != nil {
		return err
	}
	if err := to.template.check(&r.From); err != nil {
		return err
	}
	b.warnOf(r, *to)
	lost := strings.Join(to.traits.lost(), "; ")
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

// lost lists what a message with every field loses when it is written here.
func (t *Traits) lost() []string {
	if t.Headerless {
		return []string{"the header fields (JMSMessageID, JMSCorrelationID, JMSReplyTo and the rest), the properties, the key, and the body's kind and CCSID"}
	}
	return t.Loses
}

func (b *blueprint) checkOnce(r *Route) error {
	if some, _ := r.promises(ExactlyOnce); !some {
		return nil
	}
	for _, to := range r.To {
		if !to.traits.knowsRepeats() {
			return fmt.Errorf("exactly_once needs a target that can recognize a repeat, and %s cannot: Kafka, a cmq connector, "+
				"a disk queue, or AMQP with dialect artemis or servicebus", to)
		}
	}
	switch from := r.From; {
	case from.traits.Positions:
		return nil
	case from.traits.Headerless:
		return fmt.Errorf("exactly_once needs message ids, and %s has no headers", from)
	case b.disk == nil:
		return fmt.Errorf("exactly_once from %s needs a data_dir, for the window of message ids that were seen", from)
	case r.Store == No && !b.allLocal(r):
		return fmt.Errorf("exactly_once from %s stores each message together with its id, so store cannot be false", from)
	}
	b.warn(r, "exactly_once from %s goes by JMSMessageID: a message without one may be repeated", r.From)
	return nil
}

func (b *blueprint) chooseStore(r *Route) error {
	once, _ := r.promises(ExactlyOnce)
	_, atMostOnce := r.promises(AtMostOnce)
	needed := once && !r.From.traits.Positions || r.From.traits.DropsBacklog && !atMostOnce
	switch {
	case r.Store == Yes && b.disk == nil:
		return errors.New("needs a data_dir")
	case r.Store == Auto && b.disk != nil && needed && !b.allLocal(r):
		r.Store = Yes
	case r.Store == Auto:
		r.Store = No
	}
	return nil
}

func (b *blueprint) allLocal(r *Route) bool {
	return !slices.ContainsFunc(r.To, func(to Port) bool { return to.Peer != b.disk })
}

func (b *blueprint) describe(p *Port, use Use) error {
	if p.Peer == b.disk && Owned(p.Address) {
		return fmt.Errorf("%s: names that start with %s or %s are the routes' own", p, storePrefix, replayPrefix)
	}
	if err := p.describe(use); err != nil {
		return fmt.Errorf("%.200s: %w", p, err)
	}
	return nil
}

func (b *blueprint) warnOf(r *Route, p Port) {
	for _, warning := range p.traits.Warnings {
		b.warn(r, "%s: %s", p, warning)
	}
}

func (b *blueprint) warn(r *Route, format string, args ...any) {
	if warning := "route " + r.Name + ": " + fmt.Sprintf(format, args...); !slices.Contains(b.warnings, warning) {
		b.warnings = append(b.warnings, warning)
	}
}
