package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/crossmq/crossmq/message"
)

// State is what a route is doing.
type State string

// The states.
const (
	Running    State = "running"
	Starting   State = "starting"
	Standby    State = "standby"     // another replica runs it
	TargetDown State = "target_down" // or full, or silent
	SourceDown State = "source_down"
	Held       State = "held" // at a message that it can neither deliver nor set aside, or at an exit
	Paused     State = "paused"
	Stopped    State = "stopped"
)

// States lists them all. A route that is in several at once shows the last.
var States = []State{Running, Starting, Standby, TargetDown, SourceDown, Held, Paused, Stopped}

// stalledAfter is how long messages may wait with none done before their route no longer counts as running.
const stalledAfter = 5 * time.Second

// RouteStatus is a route as an operator sees it.
type RouteStatus struct {
	Name, From string
	To         []string
	DeadLetter string
	// Queues are the disk queues that the route reads: its own, and its source if that is one.
	Queues []string

	State State
	// Cause says why the route is not running, or is about to stop. It holds no secret and no body.
	Cause string
	Since time.Time
	// Blocked says that messages wait on their way from the source, and not only in the route's own queues.
	Blocked bool

	// InFlight counts the unsettled messages, and Waiting is the age of the oldest.
	InFlight int
	Waiting  time.Duration
	// Lag is how many messages wait at the source, or -1 if it does not say.
	Lag int64
	Stats
	Traffic
	// Latency is the time from reading a message, from the source or the route's own queue, until a target has it.
	Latency Histogram

	stuck *message.Message
}

// Status returns that of each route, in the order given.
func (b *Bridge) Status() []RouteStatus {
	plan := b.plan.Load()
	all, byName := make([]RouteStatus, len(plan.routes)), map[string]*RouteStatus{}
	for i, r := range plan.routes {
		m := plan.monitors[r.Name]
		s := &all[i]
		*s = RouteStatus{Name: r.Name, From: r.From.String(), State: Running, Lag: -1, Stats: m.stats(), Traffic: m.traffic(), Latency: m.latency.read()}
		for _, to := range r.To {
			s.To = append(s.To, to.String())
		}
		s.consider(m.resumed.present.Load())
		if pause := m.paused.Load(); pause != nil {
			s.consider(&condition{Paused, "an operator has paused it", pause.since})
		}
		byName[r.Name] = s
	}
	for _, c := range plan.consumers {
		c.report(byName)
		for _, l := range c.lanes {
			if l.backlog.Load() != nil {
				l.former.consumer.report(byName)
			}
		}
	}
	for name, s := range byName {
		if s.State == Stopped && plan.monitors[name].restarting.Load() {
			s.State, s.Cause = Starting, "a reload is restarting it"
		}
	}
	return all
}

// Stuck returns the message, as it was read, at which a route stands, or nil if there is none.
func (b *Bridge) Stuck(route string) *message.Message {
	for _, s := range b.Status() {
		if s.Name == route && s.State != Running {
			return s.stuck
		}
	}
	return nil
}

// consider takes the condition for the route's, if it is graver, and reports whether it is as grave. c may be nil.
func (s *RouteStatus) consider(c *condition) bool {
	if c == nil {
		return false
	}
	graver := slices.Index(States, c.state) - slices.Index(States, s.State)
	if graver > 0 || graver == 0 && c.state == Running && c.since.After(s.Since) {
		s.State, s.Cause, s.Since = c.state, c.cause, c.since
	}
	return graver >= 0
}

// report adds the consumer and its lanes to the status of their routes.
func (c *consumer) report(routes map[string]*RouteStatus) {
	bound, own := c.binding.Load(), c.present.Load()
	if own == nil {
		own = &condition{state: Starting, since: time.Now()}
	}
	lag, retrying := c.standing(bound)
	inFlight := 0
	var hindrance *lane // one that keeps the source's messages from being settled
	var hindered time.Time
	for i, l := range c.lanes {
		s := routes[l.route.Name]
		if c.leads(i) {
			inFlight, s.DeadLetter, s.Lag = 0, l.terms.persistent.DeadLetter, max(s.Lag, lag)
			s.consider(own)
			if s.consider(retrying); c.from.traits.Protocol == localProtocol {
				s.Queues = append(s.Queues, c.from.Address)
			}
		}
		if bound == nil {
			continue
		}
		n, oldest := bound.window.unpassed(i)
		s.InFlight, inFlight = s.InFlight+max(n-inFlight, 0), max(n, inFlight)
		trouble := l.trouble(oldest)
		troubled := trouble != nil && trouble.state != Running
		gravest := s.consider(trouble) && troubled
		s.consider(l.recovery())
		s.Blocked = s.Blocked || troubled && !c.internal()
		if n > 0 && (troubled || l.paused()) {
			hindrance, hindered = l, oldest.arrived.time()
		}
		if n > 0 {
			waiting := oldest.arrived.age()
			if gravest || s.stuck == nil || s.State == Paused && waiting > s.Waiting {
				s.stuck = oldest.Message
			}
			s.Waiting = max(s.Waiting, waiting)
		}
	}
	if hindrance != nil {
		c.reportHindrance(routes, hindrance.route, hindered, bound.window.isFull())
	}
}

// standing returns what the source says of itself: its lag or -1, and any failure that it is riding out. bound may be nil.
func (c *consumer) standing(bound *binding) (lag int64, retrying *condition) {
	if lag = -1; bound == nil {
		return lag, nil
	}
	if lagger, ok := bound.source.(Lagger); ok && !c.internal() {
		lag = lagger.Lag()
	}
	if retrier, ok := bound.source.(Retrier); ok {
		if since, cause := retrier.Trouble(); cause != nil {
			retrying = &condition{SourceDown, cause.Error(), since}
		}
	}
	return lag, retrying
}

// reportHindrance tells the other routes of the source that they stand, or soon will, because one does.
func (c *consumer) reportHindrance(routes map[string]*RouteStatus, by *Route, since time.Time, full bool) {
	cause := fmt.Sprintf("it shares its source with route %s, whose messages wait", by.Name)
	for _, l := range c.lanes {
		switch s := routes[l.route.Name]; {
		case l.route == by || s.Blocked:
		case full:
			s.consider(&condition{Held, cause, since})
			s.Blocked = true
		case s.State == Running:
			s.Cause = cause
		}
	}
}

// recovery returns since when the lane is no longer held, or nil.
func (l *lane) recovery() *condition {
	if c := l.holding.present.Load(); c != nil && c.state == Running {
		return c
	}
	return nil
}

// trouble returns the lane's condition, or nil. oldest is its oldest message, if it has one.
func (l *lane) trouble(oldest held) *condition {
	if b := l.backlog.Load(); b != nil {
		return &condition{Starting, "it first delivers what it had stored for " + l.target.String(), b.since}
	}
	if holding := l.holding.present.Load(); l.holding.troubled() && l.monitor.held.Load() > 0 {
		return holding
	}
	target := l.target.present.Load()
	if target != nil && target.state != Running {
		return &condition{target.state, fmt.Sprintf("%s: %s", l.target.Port, target.cause), target.since}
	}
	for _, asked := range [...]*time.Time{l.askedExit.Load(), l.consumer.askedExit.Load()} {
		if asked != nil && time.Since(*asked) > stalledAfter {
			return &condition{Held, "an exit is down, does not answer, or asks for the message again", *asked}
		}
	}
	if oldest.Message == nil {
		return target
	}
	switch silent := max(oldest.arrived, instant(l.progress.Load())); {
	case silent.age() <= stalledAfter:
		return target
	case l.route.requests.crowded():
		return &condition{TargetDown, "max_pending requests are waiting for their answers", silent.time()}
	case l.target.serves:
		return &condition{TargetDown, l.target.String() + ": no application has acknowledged the oldest message", silent.time()}
	default:
		return &condition{TargetDown, l.target.String() + ": there is no answer: the target is full or slow, or the link is silent", silent.time()}
	}
}
