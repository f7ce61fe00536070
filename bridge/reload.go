package bridge

import (
	"errors"
	"slices"
)

// Changes is what a reload did.
type Changes struct {
	// Started, Stopped and Restarted name routes.
	Started, Stopped, Restarted []string
	// Closed are the listeners that were stopped, which cannot serve again.
	Closed []*Peer
}

// Reload makes the running bridge become next, which must never have run. It waits for Run to begin.
//
// A route goes on untouched if its Version and its *Peers are the same, and so are those of the routes that share its
// source. The others drain first. Figures, pauses, taps and pending requests stay with a route's name.
//
// If a listener cannot start, only the untouched routes run on, until the caller reloads something that works.
func (b *Bridge) Reload(next *Bridge) (changes Changes, err error) {
	done := make(chan struct{})
	select {
	case b.reloads <- func(r *runner) {
		defer close(done)
		changes, err = r.reload(next.plan.Load())
	}:
		<-done
		return changes, err
	case <-b.ended:
		return changes, errors.New("the bridge has stopped")
	}
}

func (r *runner) reload(next *blueprint) (changes Changes, err error) {
	old := r.plan.Load()
	twins := twinsOf(old, next)
	changed := r.changedRoutes(old, next, twins)
	for name, m := range old.monitors {
		if changed[name] && next.monitors[name] != nil {
			m.restarting.Store(true)
			defer m.restarting.Store(false)
		}
	}

	// The error of a source that gave up is in the log, and it now gets another chance.
	_ = stopJobs(r.consumers, func(c *consumer) bool { return changed[c.lanes[0].route.Name] })
	gone := func(p *Peer) bool { return next.peers[p.Name] != p }
	for peer := range r.servers {
		if gone(peer) {
			changes.Closed = append(changes.Closed, peer)
		}
	}
	if err := stopJobs(r.servers, gone); err != nil {
		old.log.Warn("a listener did not stop cleanly", "error", err)
	}
	if err := r.listen(next); err != nil {
		return changes, err
	}

	for name, peer := range next.peers {
		if heir, ok := peer.Endpoint.(Heir); ok && old.peers[name] != nil && old.peers[name] != peer {
			heir.Inherit(old.peers[name].Endpoint)
		}
	}
	for _, route := range old.routes {
		if next.monitors[route.Name] == nil {
			changes.Stopped = append(changes.Stopped, route.Name)
			old.monitors[route.Name].endTaps()
			old.logCounts(route.Name)
		}
	}
	for i, route := range next.routes {
		switch before := old.route(route.Name); {
		case before == nil:
			changes.Started = append(changes.Started, route.Name)
			continue
		case !changed[route.Name]:
			next.routes[i] = before
		default:
			changes.Restarted = append(changes.Restarted, route.Name)
			if route.requests != nil && before.requests != nil {
				route.requests.inherit(before.requests)
			}
		}
		next.monitors[route.Name] = old.monitors[route.Name]
	}
	for i, c := range next.consumers {
		if !changed[c.lanes[0].route.Name] {
			next.consumers[i] = twins[c]
			continue
		}
		if twin := twins[c]; twin != nil && twin.echoes != nil && c.echoes != nil {
			c.echoes = twin.echoes
		}
		for _, l := range c.lanes {
			l.monitor = next.monitors[l.route.Name]
		}
	}
	r.follow(next)
	r.start()
	return changes, nil
}

// twinsOf pairs the consumers of two blueprints that read the same source, in both directions.
func twinsOf(old, next *blueprint) map[*consumer]*consumer {
	bySource, twins := map[string]*consumer{}, map[*consumer]*consumer{}
	for _, c := range old.consumers {
		bySource[c.from.String()] = c
	}
	for _, c := range next.consumers {
		if twin := bySource[c.from.String()]; twin != nil {
			twins[c], twins[twin] = twin, c
		}
	}
	return twins
}

// changedRoutes names the routes of either blueprint that cannot simply go on.
func (r *runner) changedRoutes(old, next *blueprint, twins map[*consumer]*consumer) map[string]bool {
	changed := map[string]bool{}
	mark := func(names []string) {
		for _, name := range names {
			changed[name] = true
		}
	}
	for _, c := range old.consumers {
		if j := r.consumers[c]; j == nil || j.ended() && j.err != nil {
			mark(c.family())
		}
	}
	all := slices.Concat(old.consumers, next.consumers)
	for _, c := range all {
		if twins[c] == nil || !c.sameAs(twins[c]) {
			mark(c.family())
		}
	}
	for before := 0; before < len(changed); {
		before = len(changed)
		for _, c := range all {
			if family := c.family(); slices.ContainsFunc(family, func(name string) bool { return changed[name] }) {
				mark(family)
			}
		}
	}
	return changed
}

// family names the routes that share state through the consumer, and so start and stop together.
func (c *consumer) family() (routes []string) {
	for _, l := range c.lanes {
		routes = append(routes, l.route.Name)
		if l.route.answers != nil {
			routes = append(routes, l.route.answers.route.Name)
		}
		if l.loop != nil {
			for _, reader := range l.loop.readBack {
				routes = append(routes, reader.lanes[0].route.Name)
			}
		}
	}
	return routes
}

func (c *consumer) sameAs(other *consumer) bool {
	mine, theirs := c.subscription, other.subscription
	mine.Log = theirs.Log
	return mine == theirs && c.from.same(other.from) && (c.echoes == nil) == (other.echoes == nil) &&
		c.standby.sameAs(other.standby) && slices.EqualFunc(c.lanes, other.lanes, (*lane).sameAs)
}

func (l *lane) sameAs(other *lane) bool {
	a, b := l.route, other.route
	return a.Name == b.Name && a.Version == b.Version && a.From.same(b.From) && l.target.same(other.target.Port) &&
		(a.DeadLetter == nil) == (b.DeadLetter == nil) && (a.DeadLetter == nil || a.DeadLetter.same(*b.DeadLetter)) &&
		(l.loop == nil) == (other.loop == nil) && (l.loop == nil || l.loop.bridgeID == other.loop.bridgeID)
}
