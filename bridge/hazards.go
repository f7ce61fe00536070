package bridge

import (
	"cmp"
	"regexp"
	"slices"
)

// hazard is a promise that sharing a source would break.
type hazard struct {
	what string
	// bound says that a standby breaks it too, since it rests on what one replica has on its disk or in its memory.
	bound bool
	// fatal says that replicas: share is refused.
	fatal bool
}

func (h hazard) remedy() string {
	if h.bound {
		return "name one instance in only_on"
	}
	return "replicas: one has one replica read at a time"
}

func (c *casting) hazards() (found []hazard) {
	from := &c.source.from
	add := func(is bool, h hazard) {
		if is && !slices.Contains(found, h) {
			found = append(found, h)
		}
	}
	for _, r := range c.routes {
		once, _ := r.promises(ExactlyOnce)
		ordered, order := r.Order == Strict || r.Order == ByKey, "order: "+string(r.Order)
		onDisk := r.Store == Yes || slices.ContainsFunc(r.To, func(to Port) bool { return to.Peer == c.disk })
		add(once && onDisk, hazard{what: "exactly_once knows a repeat by what is on this replica's disk", bound: true, fatal: true})
		add(once && !from.traits.Partitioned, hazard{what: "exactly_once needs one reader of " + from.String(), fatal: true})
		add(ordered && r.Store == Yes, hazard{what: order + " needs what is stored on this replica's disk to go first", bound: true})
		add(ordered && !from.traits.Partitioned, hazard{what: order + " needs one reader of " + from.String()})
		add(c.sharesReplies(r), hazard{what: "replies does not have the instance in it, and an answer must reach the replica that passed its request on"})
	}
	add(c.inHeaderlessLoop(), hazard{what: "an echo in a loop without headers is known only to the replica that wrote it", bound: true})
	add(from.traits.Protocol == mqttProtocol && from.bare.Headerless && !from.namesGroup(),
		hazard{what: "an MQTT 3.1.1 broker need not have shared subscriptions, and cannot say so"})
	return found
}

// sharesReplies reports whether a route's answers may come to an address that the other replicas read too.
func (c *casting) sharesReplies(r *Route) bool {
	if r.Replies == "" || r.replyPort.private() {
		return false
	}
	return !regexp.MustCompile(`(^|[^A-Za-z0-9])` + regexp.QuoteMeta(c.Instance) + `($|[^A-Za-z0-9])`).MatchString(r.Replies)
}

func (c *casting) inHeaderlessLoop() bool {
	return c.source.echoes != nil || slices.ContainsFunc(c.source.lanes, func(l *lane) bool {
		l = cmp.Or(l.onward, l)
		return l.loop != nil && len(l.loop.readBack) > 0
	})
}
