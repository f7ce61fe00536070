package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Replicas says what the replicas of a bridge do with a route's source.
type Replicas string

// The choices.
const (
	AutoReplicas Replicas = "auto"
	Share        Replicas = "share"
	One          Replicas = "one"
	Each         Replicas = "each"
)

// casting settles the part that this replica has in reading one source. Every replica must come to the same result.
type casting struct {
	*blueprint
	source *consumer
	routes []*Route
	// What the routes ask for, and the first that asks for anything.
	replicas         Replicas
	election, onlyOn string
	asker            *Route
}

// planReplicas is called when every source and cycle is known.
func (b *blueprint) planReplicas() error {
	for _, c := range b.consumers {
		if c.internal() || c.lanes[0].route.answers != nil {
			continue
		}
		cast := casting{blueprint: b, source: c, routes: c.routes()}
		if setting, err := cast.run(); err != nil {
			return &RouteError{cast.asker.Name, setting, err}
		}
	}
	b.scopeTrails()
	return nil
}

func (c *casting) run() (setting string, err error) {
	if setting, err := c.gather(); err != nil {
		return setting, err
	}
	from := &c.source.from
	switch elects := c.election != "" || c.replicas == One; {
	case c.onlyOn != "" && (c.election != "" || c.replicas != AutoReplicas):
		return "only_on", errors.New("has the route run on one replica with no standby, so leave out replicas and election")
	case c.onlyOn != "" && c.Instance == "":
		return "only_on", errors.New("names an instance, and this bridge has none")
	case c.election != "" && c.replicas != AutoReplicas && c.replicas != One:
		return "election", fmt.Errorf("has no effect beside replicas: %s", c.replicas)
	case from.private() && (elects || c.onlyOn != ""):
		return "from", fmt.Errorf("each replica has its own %s, so there is nothing to stand by for", from)
	case c.replicas == Each && !from.traits.Topic && !from.private():
		return "replicas", fmt.Errorf("each needs a topic, and %s is a queue", from)
	case c.onlyOn != "":
		c.pin()
		return "", nil
	case elects:
		return c.elect(c.hazards())
	case c.Instance == "":
		return "", nil
	case c.replicas == Each || from.private() || c.replicas == AutoReplicas && from.traits.Protocol == mqttProtocol && !from.namesGroup():
		c.keepApart()
		return "", nil
	}
	// An election gives an MQTT source another session and takes a log's partitions from their readers, so those need asking for.
	hazards := c.hazards()
	if c.replicas == Share || len(hazards) == 0 || from.traits.Partitioned || from.namesGroup() {
		return "replicas", c.share(hazards)
	}
	return c.elect(hazards)
}

// gather merges the settings of the routes, which have one consumer between them.
func (c *casting) gather() (setting string, err error) {
	c.replicas, c.asker = AutoReplicas, c.routes[0]
	asked := false
	for _, r := range c.routes {
		replicas := cmp.Or(r.Replicas, AutoReplicas)
		if replicas == AutoReplicas && r.Election == "" && r.OnlyOn == "" {
			continue
		}
		if asked && (replicas != c.replicas || r.Election != c.election || r.OnlyOn != c.onlyOn) {
			other := c.asker
			c.asker = r
			return "replicas", fmt.Errorf("replicas, election and only_on must be as on route %s, which shares the consumer of %s", other.Name, r.From)
		}
		asked, c.asker, c.replicas, c.election, c.onlyOn = true, r, replicas, r.Election, r.OnlyOn
	}
	return "", nil
}

// private reports whether each replica has its own messages at the port.
func (p *Port) private() bool {
	return p.serves() || p.traits.Protocol == localProtocol || p.traits.Protocol == fileProtocol
}

// feedsOwnClients reports whether what is written to the port is for every subscriber of this replica's listener.
func (p Port) feedsOwnClients() bool { return p.serves() && p.traits.Topic }

// namesGroup reports whether the address is an MQTT shared subscription.
func (p *Port) namesGroup() bool {
	return p.traits.Protocol == mqttProtocol && strings.HasPrefix(p.Address, "$share/")
}

// fansOut reports whether the messages are for the replicas' own subscribers, who each want them all.
func (c *casting) fansOut() bool {
	return !slices.ContainsFunc(c.routes, func(r *Route) bool {
		return slices.ContainsFunc(r.To, func(to Port) bool { return !to.feedsOwnClients() })
	})
}

func (c *casting) share(hazards []hazard) error {
	from := &c.source.from
	for _, h := range hazards {
		if h.fatal && c.replicas == Share {
			return fmt.Errorf("%s, so it cannot be shared", h.what)
		}
		c.warn(c.asker, "it is shared, though %s: %s", h.what, h.remedy())
	}
	c.source.subscription.Role = Sharing
	if from.traits.Partitioned {
		c.note("shared by partition, each in order")
	} else {
		c.note("shared")
		c.warn(c.routes[0], "replicas share %s message by message, so order holds only within each replica's share: replicas: one keeps it", from)
	}
	if from.traits.Protocol == mqttProtocol {
		c.warn(c.routes[0], "a shared subscription is sent no stored retained messages, and a replica that is down goes on being given its share: "+
			"keep instances stable, and list one under the endpoint's retired before it goes for good")
	}
	for _, r := range c.routes {
		c.warnOfStored(r)
		if i := slices.IndexFunc(r.To, Port.feedsOwnClients); i >= 0 {
			c.warn(r, "the subscribers of %s get only their replica's share: replicas: each gives them all of a topic", r.To[i])
		}
	}
	return nil
}

func (c *casting) warnOfStored(r *Route) {
	if r.Store == Yes {
		c.warn(r, "what a replica has stored waits on its own disk while it is down, and is overtaken by what the others forward")
	}
}

// keepApart has each replica read its own source, or its own copy of a topic.
func (c *casting) keepApart() {
	from, s := &c.source.from, &c.source.subscription
	for _, r := range c.routes {
		if c.replicas == AutoReplicas && c.sharesReplies(r) {
			c.warn(r, "an answer must reach the replica that passed its request on: put the instance in replies, as in %s.%s, "+
				"or set replicas: share if each replica's address is its own already", r.Replies, c.Instance)
		}
		if once, _ := r.promises(ExactlyOnce); once && from.serves() {
			c.warn(r, "exactly_once holds on each replica: a message that a client sends again to another replica is repeated")
		}
	}
	if from.private() {
		return
	}
	if c.replicas == AutoReplicas && !c.fansOut() {
		c.warn(c.asker, "each replica gets every message of %s, so a target that they have in common gets a copy from each: "+
			"set replicas to share, one or each", from)
	}
	if s.Role = Copying; from.traits.Protocol != mqttProtocol { // whose client ids have the instance in any case
		s.ID += "." + c.Instance
	}
	c.note("each replica gets every message")
}

// pin has the source read on one instance, and on no other.
func (c *casting) pin() {
	c.note("only on instance " + c.onlyOn)
	if c.onlyOn != c.Instance {
		c.standBy(&standby{onlyOn: c.onlyOn})
	}
}

// elect has the source read by one replica at a time.
func (c *casting) elect(hazards []hazard) (setting string, err error) {
	peer, err := c.elector()
	if err != nil {
		return "election", err
	}
	why := ""
	if len(hazards) > 0 && c.replicas == AutoReplicas {
		why = ", since " + hazards[0].what
	}
	if peer == nil {
		c.note("one replica, with no standby")
		c.warn(c.asker, "it must run as one replica%s. There is no Kafka endpoint to elect one through, so every replica that is started runs it: "+
			"start only one, or name it in only_on", why)
		return "", nil
	}
	c.note("one replica, with standbys elected through " + peer.Name + why)
	for _, h := range hazards {
		if h.bound {
			c.warn(c.asker, "%s, so that does not hold across a change of leader: %s", h.what, h.remedy())
		}
	}
	for _, r := range c.routes {
		if c.warnOfStored(r); c.sharesReplies(r) {
			c.warn(r, "after a change of leader, answers to the old leader's requests are dead letters, unless replies has the instance in it")
		}
	}
	s := &c.source.subscription
	s.Role = Elected
	c.standBy(&standby{
		elector: peer, candidacy: Candidacy{ID: s.ID + ".leader", Instance: c.Instance, Log: c.source.log},
		unasked: c.replicas == AutoReplicas && c.election == "",
	})
	return "", nil
}

// elector returns the endpoint that is named, else the routes' own, else the first in the alphabet. It may return nil.
func (c *casting) elector() (*Peer, error) {
	elects := func(p *Peer) bool {
		_, can := p.Endpoint.(Elector)
		return can
	}
	if c.election != "" {
		if peer := c.peers[c.election]; peer != nil && elects(peer) {
			return peer, nil
		}
		return nil, fmt.Errorf("%.80q is not an endpoint that connects to Kafka with one URL", c.election)
	}
	peers := []*Peer{c.source.from.Peer}
	for _, r := range c.routes {
		for _, to := range r.To {
			peers = append(peers, to.Peer)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.peers)) {
		peers = append(peers, c.peers[name])
	}
	if i := slices.IndexFunc(peers, elects); i >= 0 {
		return peers[i], nil
	}
	return nil, nil
}

// standBy puts the source under s, together with the answers that only its reader may take.
func (c *casting) standBy(s *standby) {
	s.consumers, s.ended = []*consumer{c.source}, make(chan struct{})
	for _, other := range c.consumers {
		if answers := other.lanes[0].route.answers; answers != nil && !other.internal() && slices.Contains(c.routes, answers.route) && c.sharesReplies(answers.route) {
			other.subscription.Role = c.source.subscription.Role
			s.consumers = append(s.consumers, other)
		}
	}
	for _, member := range s.consumers {
		member.standby = s
	}
}

// note says what was decided, for Route.String.
func (c *casting) note(placement string) {
	for _, r := range c.routes {
		r.placement = placement
	}
}

// scopeTrails lets replicas know one another's echoes, except in a cycle that each of them has for itself.
func (b *blueprint) scopeTrails() {
	for _, c := range b.consumers {
		for _, l := range c.lanes {
			if l.loop == nil || slices.ContainsFunc(b.consumers, func(other *consumer) bool { return b.ownStop(l, other) }) {
				continue
			}
			l.loop.bridgeID = b.Name + "."
		}
	}
}

// ownStop reports whether the lane's cycle passes through c, and each replica has its own messages there.
func (b *blueprint) ownStop(l *lane, c *consumer) bool {
	own := !c.internal() && (c.from.private() || c.subscription.Role == Copying)
	return own && b.returns(l, c, false, map[*consumer]bool{}) &&
		slices.ContainsFunc(c.lanes, func(next *lane) bool { return b.returns(next, l.consumer, false, map[*consumer]bool{}) })
}
