// Package servers makes one bridge.Endpoint of a list of servers. It knows no protocol: each server is an endpoint
// of its own. docs/servers.md says which server gets a message, and where order holds.
package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/bridge"
)

// MaxServers is the longest list.
const MaxServers = 64

// Options are the settings of a whole list.
type Options struct {
	Send           string        `yaml:"send" enum:"bind,spread" help:"With a list of servers: write to one of them, or to all of the best tier that is up."`
	Read           string        `yaml:"read" enum:"gather,one" help:"With a list of servers: read from all of them, or from one. Use one where they share their messages."`
	Units          string        `yaml:"units" enum:"hash,stored" help:"How a key or a group keeps to one server. By hash it moves when that server is down. A stored assignment waits for it, and needs a data_dir."`
	FirstTier      string        `yaml:"first_tier" enum:"preferred,required" help:"Whether later tiers stand in while the first is down."`
	Affinity       bool          `yaml:"affinity" help:"Every connection of this host tries the servers in the same order, with those that failed last. Otherwise each draws its own."`
	ReturnInterval time.Duration `yaml:"return_interval" help:"How often servers that are down are tried, to return to them."`
}

// The values of Options that are not the default.
const (
	Spread   = "spread"
	One      = "one"
	Stored   = "stored"
	Required = "required"
)

// Defaults returns the defaults.
func Defaults() Options {
	return Options{Send: "bind", Read: "gather", Units: "hash", FirstTier: "preferred", Affinity: true, ReturnInterval: 5 * time.Second}
}

// Rank is one server's place in a list.
type Rank struct {
	Name   string `yaml:"name" help:"In the query of a listed URL: what the server is known by, in place of its address."`
	Weight int    `yaml:"weight" min:"0" max:"99" help:"In the query of a listed URL: servers of weight 0 go first, by name and then as listed. The others are chosen in proportion."`
	Tier   int    `yaml:"tier" min:"1" help:"In the query of a listed URL: a server is used only while all of lower tiers are down."`
}

// Server is one of a list.
type Server struct {
	Rank
	// Location names the server if Name is empty. It holds no secret.
	Location string
	Endpoint bridge.Endpoint
}

// Setup is what a list needs from around it.
type Setup struct {
	Servers []Server
	// Host seeds the order that affinity keeps.
	Host string
	// Ledger returns where assignments are kept. It is nil without a disk.
	Ledger func() (bridge.Ledger, error)
}

type server struct {
	Server
	id     string
	seed   uint64
	failed atomic.Int64 // the number of its last failure among the list's
}

// List is the endpoint.
type List struct {
	Options
	servers  []*server
	host     uint64
	failures atomic.Int64
	// units holds the stored assignments, and askers the server on which each reply address was named.
	units, askers *assignments
}

// New checks the settings. It does not connect.
func New(setup Setup, o Options) (*List, error) {
	switch {
	case len(setup.Servers) == 0 || len(setup.Servers) > MaxServers:
		return nil, fmt.Errorf("a list has 1 to %d servers", MaxServers)
	case o.ReturnInterval <= 0:
		return nil, errors.New("return_interval must be above zero")
	case o.Units == Stored && setup.Ledger == nil:
		return nil, errors.New("units: stored needs a data_dir")
	}
	l := &List{Options: o, host: hash(setup.Host)}
	byID := map[string]*server{}
	for _, s := range setup.Servers {
		id := cmp.Or(s.Name, s.Location)
		if byID[id] != nil || slices.ContainsFunc(l.servers, func(other *server) bool { return other.Location == s.Location }) {
			return nil, fmt.Errorf("server %s is listed twice", id)
		}
		byID[id] = &server{Server: s, id: id, seed: hash(id)}
		l.servers = append(l.servers, byID[id])
	}
	slices.SortStableFunc(l.servers, func(a, b *server) int { return cmp.Or(cmp.Compare(a.Tier, b.Tier), cmp.Compare(a.Name, b.Name)) })
	l.units = &assignments{prefix: "unit/", servers: byID, ledger: setup.Ledger}
	l.askers = &assignments{prefix: "asker/", servers: byID, ledger: setup.Ledger}
	return l, nil
}

// First returns the endpoint of a server of the first tier.
func (l *List) First() bridge.Endpoint { return l.servers[0].Endpoint }

// Inherit implements bridge.Heir: pending requests outlast a reload, and so must the servers of their askers.
func (l *List) Inherit(old bridge.Endpoint) {
	if before, ok := old.(*List); ok && before != l && l.askers.ledger == nil {
		l.askers.inherit(before.askers)
	}
}

// Describe returns what holds on every server. Nothing that exactly_once needs does: a server cannot know what
// another has committed, and positions on two servers cannot be compared.
func (l *List) Describe(use bridge.Use, address string) (bridge.Traits, error) {
	var all bridge.Traits
	for i, s := range l.servers {
		t, err := s.Endpoint.Describe(use, address)
		switch {
		case err != nil:
			return t, err
		case i == 0:
			all = t
		case t.Protocol != all.Protocol || t.Topic != all.Topic || t.Headerless != all.Headerless || t.KeepsCCSID != all.KeepsCCSID:
			return t, fmt.Errorf("servers %s and %s differ in protocol or version", l.servers[0].id, s.id)
		}
		all.Filters, all.DropsBacklog = all.Filters && t.Filters, all.DropsBacklog || t.DropsBacklog
		all.Loses, all.Warnings = union(all.Loses, t.Loses), union(all.Warnings, t.Warnings)
	}
	all.Positions, all.Commits, all.Deduplicates = false, false, false
	if use == bridge.Reading && l.Read == One {
		all.Warnings = append(all.Warnings, "with read: one, messages on the other servers stay there unless the servers share them")
	}
	return all, nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// candidates returns the servers in the order in which a new connection tries them.
func (l *List) candidates() []*server {
	draw := l.host
	if !l.Affinity {
		draw = rand.Uint64()
	}
	failed := map[*server]int64{}
	var order []*server
	for _, s := range l.servers {
		if l.Affinity {
			failed[s] = s.failed.Load()
		}
		if l.FirstTier != Required || s.Tier == l.servers[0].Tier {
			order = append(order, s)
		}
	}
	turn := func(s *server) float64 {
		if s.Weight == 0 {
			return -1
		}
		return s.distance(draw)
	}
	slices.SortStableFunc(order, func(a, b *server) int {
		return cmp.Or(cmp.Compare(a.Tier, b.Tier), cmp.Compare(failed[a], failed[b]), cmp.Compare(turn(a), turn(b)))
	})
	return order
}

// distance is weighted rendezvous hashing: each server is the nearest for its weight's share of all draws, and taking
// one away moves only its own. Like hash it must never change, or keys would change servers with an upgrade.
func (s *server) distance(draw uint64) float64 {
	x := draw ^ s.seed
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9 // SplitMix64's finalizer
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return -math.Log((float64((x^x>>31)>>11)+0.5)/(1<<53)) / float64(max(s.Weight, 1))
}

// hash is FNV-1a, without the allocations of hash/fnv.
func hash(text string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(text) {
		h = (h ^ uint64(text[i])) * 1099511628211
	}
	return h
}

// blame moves a server behind the others of its tier, unless the failure was our own giving up.
func (l *List) blame(ctx context.Context, s *server, err error) error {
	if err == nil {
		return nil
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.failed.Store(l.failures.Add(1))
	}
	return fmt.Errorf("server %s: %w", s.id, err)
}
