package bridge

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// LocalName is the endpoint of the disk queues.
const LocalName = "local"

const (
	localProtocol = "local"
	fileProtocol  = "file"
	mqttProtocol  = "mqtt"
)

// Options are the settings of a whole bridge.
type Options struct {
	Name         string        `yaml:"name" help:"Required. Client ids, consumer groups and subscription names derive from it and the source, so a new name starts afresh."`
	Instance     string        `yaml:"instance" help:"Tells replicas of one name apart."`
	DrainTimeout time.Duration `yaml:"drain_timeout" help:"How long a stopping bridge goes on delivering what it has taken."`
}

// DefaultOptions returns the defaults.
func DefaultOptions() Options { return Options{DrainTimeout: 10 * time.Second} }

// Bridge is a set of routes that has been checked and can be run. Its methods may be called while it runs.
type Bridge struct {
	// Options and Warnings are from New, whatever is reloaded later. Warnings are what the check found that
	// does not stop the bridge.
	Options
	Warnings []string
	// Tracer may be set before Run.
	Tracer Tracer

	plan    atomic.Pointer[blueprint]
	reloads chan func(*runner)
	ended   chan struct{}
}

// New checks the routes without connecting. A fault in one is a *RouteError.
// peers holds the routes' endpoints by name, with the disk queues under LocalName if there are any.
func New(o Options, peers map[string]*Peer, routes []Route, log *slog.Logger) (*Bridge, error) {
	plan, err := newBlueprint(o, peers, routes, log)
	if err != nil {
		return nil, err
	}
	b := &Bridge{Options: o, Warnings: plan.warnings, reloads: make(chan func(*runner)), ended: make(chan struct{})}
	b.follow(plan)
	return b, nil
}

func (b *Bridge) follow(plan *blueprint) {
	for _, c := range plan.consumers {
		c.plan.Store(plan)
	}
	b.plan.Store(plan)
}

// Routes returns the routes, in the order given.
func (b *Bridge) Routes() []*Route { return b.plan.Load().routes }

// Peers returns the endpoints, by name.
func (b *Bridge) Peers() []*Peer {
	return slices.SortedFunc(maps.Values(b.plan.Load().peers), func(a, b *Peer) int { return strings.Compare(a.Name, b.Name) })
}

// Route returns the route of that name, or an error that lists those there are.
func (b *Bridge) Route(name string) (*Route, error) {
	var names []string
	for _, r := range b.Routes() {
		if r.Name == name {
			return r, nil
		}
		names = append(names, r.Name)
	}
	return nil, fmt.Errorf("there is no route %.80q; there are %s", name, strings.Join(names, ", "))
}

// Stats returns a route's figures.
func (b *Bridge) Stats(route string) Stats { return b.plan.Load().monitors[route].stats() }
