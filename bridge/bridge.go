package bridge

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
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

	routes    []*Route
	consumers []*consumer
	counters  map[string]*counters
	log       *slog.Logger
}

// New checks the routes without connecting. A fault in one is a *RouteError.
func New(o Options, routes []Route, log *slog.Logger) (*Bridge, error) {
	b := &Bridge{Options: o, counters: map[string]*counters{}, log: log}
	for _, r := range routes {
		if err := b.add(&r); err != nil {
			return nil, err
		}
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

// Run moves messages until ctx ends, then drains. It returns sooner only if every source has used up its attempts
// to reconnect; the error names those that did.
func (b *Bridge) Run(ctx context.Context) error {
	errs := make([]error, len(b.consumers))
	var running sync.WaitGroup
	for i, c := range b.consumers {
		running.Go(func() { errs[i] = c.run(ctx) })
	}
	running.Wait()
	for _, r := range b.routes {
		s := b.Stats(r.Name)
		b.log.Info("route stopped", "route", r.Name, "delivered", s.Delivered, "dead_letters", s.DeadLetters,
			"dropped", s.Dropped, "echoes", s.Echoes, "overtaking", s.Overtaking, "substituted", s.Substituted)
	}
	return errors.Join(errs...)
}
