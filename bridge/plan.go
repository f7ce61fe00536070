package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"sync"
)

// blueprint is one configuration as the engine runs it: which consumers feed which lanes.
// It does not change once a bridge follows it.
type blueprint struct {
	Options
	warnings   []string
	peers      map[string]*Peer
	disk       *Peer // nil without a data directory
	routes     []*Route
	consumers  []*consumer
	readers    readers
	crowd      crowd
	monitors   map[string]*monitor
	neighbours map[string][]*Port // for each route, the sources on the broker that it reads
	log        *slog.Logger
}

func newBlueprint(o Options, peers map[string]*Peer, routes []Route, log *slog.Logger) (*blueprint, error) {
	b := &blueprint{
		Options: o, peers: peers, disk: peers[LocalName], log: log,
		monitors: map[string]*monitor{}, neighbours: map[string][]*Port{}, readers: readers{byName: map[string][]*consumer{}},
	}
	for _, r := range routes {
		if err := b.add(&r); err != nil {
			return nil, err
		}
	}
	for _, step := range []func() error{b.addLeftovers, b.findNeighbours, b.guardCycles, b.planReplicas} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// add checks a route and gives it consumers and lanes.
func (b *blueprint) add(r *Route) error {
	if b.monitors[r.Name] != nil {
		return &RouteError{r.Name, "from", errors.New("another route makes one of this name")}
	}
	if setting, err := b.check(r); err != nil {
		return &RouteError{r.Name, setting, err}
	}
	source, err := b.sharedConsumer(r)
	if err != nil {
		return err
	}
	b.routes, b.monitors[r.Name] = append(b.routes, r), new(monitor)

	onward := make([]*lane, len(r.To))
	for i, to := range r.To {
		if r.Store == Yes && to.Peer != b.disk {
			onward[i] = b.addLane(b.addConsumer(r, b.queue(storeQueue(r, to))), r, to, to, "")
		}
	}
	b.addFirstLanes(source, r, onward, false)
	if b.disk != nil {
		b.addFirstLanes(b.addConsumer(r, b.queue(replayPrefix+r.Name)), r, onward, true)
	}
	if r.requests != nil {
		if err := b.add(replyRoute(r)); err != nil {
			return &RouteError{r.Name, "replies", errors.Unwrap(err)}
		}
	}
	return nil
}

// addFirstLanes adds the lanes that take messages through the route's intake: to each target, or to its disk queue.
func (b *blueprint) addFirstLanes(c *consumer, r *Route, onward []*lane, replays bool) {
	var shared *intake
	if r.Exits != nil {
		shared = &intake{slot: c.intakes, turn: make(chan struct{}, 1)}
		c.intakes++
	}
	for i, to := range r.To {
		next, role := to, ""
		if onward[i] != nil {
			next, role = onward[i].consumer.from, ".store"
		}
		if replays {
			role += ".replay"
		}
		l := b.addLane(c, r, to, next, role)
		l.intake, l.onward, l.replays = shared, onward[i], replays
		if b.disk != nil && role == "" && to.Peer != b.disk && r.answers == nil {
			l.former = b.addLane(b.newConsumer(r, b.queue(storeQueue(r, to))), r, to, to, "")
		}
	}
}

// addLane adds a lane to next, on the way to one of the route's targets.
func (b *blueprint) addLane(c *consumer, r *Route, to, next Port, role string) *lane {
	l := &lane{
		consumer: c, route: r, monitor: b.monitors[r.Name], deadLetters: map[string]*target{}, spareLists: new(sync.Pool),
		log: b.log.With("route", r.Name, "to", to.String()),
	}
	terms := Terms{
		Route: r.Name, Target: to.String(), Stage: Routed, Delivery: r.Delivery,
		DeadLetter: b.defaultDeadLetter(r), Failed: r.Failed, Expired: r.Expired,
	}
	if r.DeadLetter != nil {
		terms.DeadLetter = r.DeadLetter.String()
	}
	l.terms.persistent = terms.sealed()
	terms.Delivery = r.NonPersistentDelivery
	l.terms.nonPersistent = terms.sealed()
	l.terms.report = Terms{DeadLetter: terms.DeadLetter, Target: r.From.Name}.sealed()

	once, _ := r.promises(ExactlyOnce)
	atMostOnce, _ := r.promises(AtMostOnce)
	l.target = newTarget(next, Publication{
		ID: b.Name + "." + r.Name + "." + Identifier(to.String()) + role, Instance: b.Instance, Replies: r.answers != nil,
		AtMostOnce: atMostOnce, ExactlyOnce: once, Reflected: next.Peer == r.From.Peer || next.Peer == c.from.Peer, Log: l.log,
		PayloadSuffices: to.Envelope != nil || r.AcceptLoss || to.AcceptLoss || r.addsNoHeaders(),
	})
	back := Port{Peer: r.From.Peer, Address: AddressVariable}
	_ = back.describe(Writing) // where that fails, so does each report
	l.reporter = newTarget(back, Publication{ID: l.target.publication.ID + ".reports", Instance: b.Instance, Replies: true, Reports: true, Log: l.log})
	if r.Exits != nil && next.same(to) {
		l.target.publication.Address = "" // an exit may send a message elsewhere, but not past the route's disk queue
	}
	l.hop = Hop{Route: r.Name, From: r.From.String(), To: next.String(), FromProtocol: r.From.traits.Protocol, ToProtocol: next.traits.Protocol}
	if c.internal() {
		l.hop.From, l.hop.FromProtocol = c.from.String(), localProtocol
	}
	l.loses = len(next.traits.lost()) > 0
	c.lanes = append(c.lanes, l)
	return l
}

// route returns nil if there is none of that name.
func (b *blueprint) route(name string) *Route {
	if i := slices.IndexFunc(b.routes, func(r *Route) bool { return r.Name == name }); i >= 0 {
		return b.routes[i]
	}
	return nil
}

// planFor tells a listener what the routes read from it and write to it.
func (b *blueprint) planFor(peer *Peer) Plan {
	plan := Plan{Name: b.Name, Log: b.log.With("listener", peer.Name)}
	for _, c := range b.consumers {
		if c.from.Peer == peer {
			plan.Reads = append(plan.Reads, c.subscription)
		}
		for _, l := range c.lanes {
			if l.target.Peer == peer && !l.replays {
				plan.Writes = append(plan.Writes, l.target.publication)
			}
			if dead := l.route.DeadLetter; dead != nil && dead.Peer == peer {
				plan.Writes = append(plan.Writes, l.deadLetter(dead.String()).publication)
			}
		}
	}
	return plan
}

// defaultDeadLetter returns where dead letters go when nothing else takes them, or "".
func (b *blueprint) defaultDeadLetter(r *Route) string {
	if b.disk == nil || r.From.Peer == b.disk && r.From.Address == DeadLetterQueue {
		return ""
	}
	return LocalName + ":" + DeadLetterQueue
}

// queue returns the port of one of the routes' own disk queues.
func (b *blueprint) queue(name string) Port {
	port := Port{Peer: b.disk, Address: name}
	_ = port.describe(Writing) // the engine's names are sound
	return port
}

// sharedConsumer returns the consumer of the route's source, within the tightest bounds of the routes that share it.
func (b *blueprint) sharedConsumer(r *Route) (*consumer, error) {
	_, atMostOnce := r.promises(AtMostOnce)
	once := r.Delivery == ExactlyOnce
	for _, c := range b.readers.of(r.From.Address) {
		if !c.from.isAlso(r.From) {
			continue
		}
		if c.lanes[0].route.answers != nil {
			return nil, &RouteError{r.Name, "from", fmt.Errorf("%s serves route %s alone", r.From, c.lanes[0].route.Name)}
		}
		s := &c.subscription
		if s.AtMostOnce != atMostOnce || c.overrun != r.Overrun {
			return nil, &RouteError{r.Name, "delivery", fmt.Errorf(
				"at_most_once and overrun must be as on route %s, which shares the consumer of %s", c.lanes[0].route.Name, r.From)}
		}
		s.Window, s.WindowBytes = min(s.Window, r.window(r.From)), min(s.WindowBytes, int(r.MaxInFlightBytes))
		s.ExactlyOnce = s.ExactlyOnce && once
		return c, nil
	}
	c := b.addConsumer(r, r.From)
	c.subscription.AtMostOnce, c.subscription.ExactlyOnce, c.overrun = atMostOnce, once, r.Overrun
	return c, nil
}

func (b *blueprint) addConsumer(r *Route, from Port) *consumer {
	c := b.newConsumer(r, from)
	b.consumers = append(b.consumers, c)
	b.readers.add(c)
	return c
}

func (b *blueprint) newConsumer(r *Route, from Port) *consumer {
	log := b.log.With("from", from.String())
	return &consumer{from: from, origin: r.From, overrun: Wait, log: log, subscription: Subscription{
		Address: from.Address, ID: b.sourceID(from), Instance: b.Instance,
		Window: r.window(from), WindowBytes: int(r.MaxInFlightBytes), Log: log,
	}}
}

func (b *blueprint) sourceID(from Port) string {
	return b.Name + "." + from.Name + "." + Identifier(from.Address)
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
