package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

// LocalName is the endpoint of the disk queues.
const LocalName = "local"

const (
	localProtocol = "local"
	fileProtocol  = "file"
)

// Options are the settings of a whole bridge.
type Options struct {
	Name         string        `yaml:"name" help:"Required. Client ids, consumer groups and subscription names derive from it and the source, so a new name starts afresh."`
	Instance     string        `yaml:"instance" help:"Tells replicas of one name apart."`
	DrainTimeout time.Duration `yaml:"drain_timeout" help:"How long a stopping bridge goes on delivering what it has taken."`
}

// DefaultOptions returns the defaults.
func DefaultOptions() Options { return Options{DrainTimeout: 10 * time.Second} }

// Bridge is a set of routes that has been checked and can be run.
type Bridge struct {
	Options
	// Warnings are what the check found that does not stop the bridge.
	Warnings []string

	peers     map[string]*Peer
	disk      *Peer // nil without a data directory
	routes    []*Route
	consumers []*consumer
	counters  map[string]*counters
	log       *slog.Logger
}

// New checks the routes without connecting. A fault in one is a *RouteError.
// peers holds the routes' endpoints by name, with the disk queues under LocalName if there are any.
func New(o Options, peers map[string]*Peer, routes []Route, log *slog.Logger) (*Bridge, error) {
	b := &Bridge{Options: o, peers: peers, disk: peers[LocalName], counters: map[string]*counters{}, log: log}
	for _, r := range routes {
		if err := b.add(&r); err != nil {
			return nil, err
		}
	}
	if err := b.addLeftovers(); err != nil {
		return nil, err
	}
	if err := b.findNeighbours(); err != nil {
		return nil, err
	}
	if err := b.guardCycles(); err != nil {
		return nil, err
	}
	return b, nil
}

// Routes returns the routes, in the order given.
func (b *Bridge) Routes() []*Route { return b.routes }

// Stats returns a route's figures. It may be called while the bridge runs.
func (b *Bridge) Stats(route string) Stats { return b.counters[route].stats() }

// Run moves messages until ctx ends, then drains. It returns sooner only if a listener fails, or if every source
// has ended or used up its attempts to reconnect; the error names the latter.
func (b *Bridge) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stopServers, err := b.serve(stop)
	if err != nil {
		return errors.Join(err, stopServers())
	}

	// The routes' own queues are read until the sources have drained into them.
	stored, stopStored := context.WithCancel(context.WithoutCancel(ctx))
	defer stopStored()
	errs := make([]error, len(b.consumers))
	var sources, queues sync.WaitGroup
	for i, c := range b.consumers {
		if c.internal() {
			queues.Go(func() { errs[i] = c.run(stored) })
		} else {
			sources.Go(func() { errs[i] = c.run(ctx) })
		}
	}
	sources.Wait()
	b.waitForStored(ctx)
	stopStored()
	queues.Wait()
	for _, r := range b.routes {
		s := b.Stats(r.Name)
		b.log.Info("route stopped", "route", r.Name, "delivered", s.Delivered, "dead_letters", s.DeadLetters, "refused", s.Refused,
			"expired", s.Expired, "discarded", s.Discarded, "unselected", s.Unselected, "dropped", s.Dropped,
			"filtered", s.Filtered, "echoes", s.Echoes, "repeats", s.Repeats, "overtaking", s.Overtaking,
			"substituted", s.Substituted)
	}
	return errors.Join(append(errs, stopServers())...)
}

// waitForStored lets the routes' own queues empty when the sources have ended by themselves.
func (b *Bridge) waitForStored(ctx context.Context) {
	const poll, idlePolls = 50 * time.Millisecond, 10
	for idle := 0; b.disk != nil && idle < idlePolls && sleep(ctx, poll); idle++ {
		if slices.ContainsFunc(b.consumers, func(c *consumer) bool { return c.internal() && c.busy() }) {
			idle = 0
		}
	}
}

// serve starts every listener, and returns what stops those that it started. One that fails later calls failed.
func (b *Bridge) serve(failed func()) (stop func() error, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	errs := make([]error, len(b.peers))
	var serving sync.WaitGroup
	stop = func() error {
		cancel()
		serving.Wait()
		return errors.Join(errs...)
	}
	for i, name := range slices.Sorted(maps.Keys(b.peers)) {
		server, ok := b.peers[name].Endpoint.(Server)
		if !ok {
			continue
		}
		if err := server.Listen(b.planFor(b.peers[name])); err != nil {
			return stop, fmt.Errorf("%s: %w", name, err)
		}
		serving.Go(func() {
			if err := server.Serve(ctx); err != nil {
				errs[i] = fmt.Errorf("%s: %w", name, err)
				failed()
			}
		})
	}
	return stop, nil
}

func (b *Bridge) planFor(peer *Peer) Plan {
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
