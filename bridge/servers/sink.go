package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/message"
)

// sink writes to the servers that were up when it was opened, and to better ones that return. When one of them fails
// so does the sink, and the engine opens another.
type sink struct {
	*List
	publication bridge.Publication
	log         *slog.Logger
	crew        *crew

	outlets  map[*server]*outlet
	active   []*outlet    // those that take the messages which have no assigned server
	returned chan *outlet // from the crew
	chosen   []*outlet    // for each message of the batch
}

// outlet is the connection to one server. While Sink is nil, the crew is trying to make it.
type outlet struct {
	*server
	bridge.Sink
	batch []bridge.Outbound
	from  []int // where each of batch came from
}

// OpenSink connects to the first server that answers, or to all that do in its tier.
func (l *List) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	s := &sink{List: l, publication: p, log: logs.OrDiscard(p.Log), outlets: map[*server]*outlet{}, returned: make(chan *outlet, len(l.servers))}
	var failures error
	var tried []*outlet
	for rest := l.candidates(); len(s.active) == 0; {
		if len(rest) == 0 {
			return nil, failures
		}
		n := 1
		for l.Send == Spread && n < len(rest) && rest[n].Tier == rest[0].Tier {
			n++
		}
		group := make([]*outlet, n)
		attempt, cancel := allot(ctx, n == len(rest))
		failures = errors.Join(failures, each(n, func(i int) error {
			group[i] = &outlet{server: rest[i]}
			return s.open(attempt, group[i], p)
		}))
		cancel()
		for _, o := range group {
			if o.Sink != nil {
				s.adopt(o)
			}
		}
		tried, rest = append(tried, group...), rest[n:]
	}
	if failures != nil {
		s.log.Warn("servers are down; others take their messages", "error", failures)
	}
	s.crew = newCrew()
	for _, o := range tried {
		if o.Sink == nil && (l.Send == Spread || o.Tier < s.active[0].Tier) {
			s.watch(o)
		}
	}
	return s, nil
}

func (s *sink) open(ctx context.Context, o *outlet, p bridge.Publication) error {
	opened, err := o.Endpoint.OpenSink(ctx, p)
	if err == nil {
		o.Sink = opened
	}
	return s.blame(ctx, o.server, err)
}

// watch has the crew connect to a server that is down, so that no send waits for it.
func (s *sink) watch(down *outlet) {
	s.outlets[down.server] = down
	s.crew.running.Go(func() {
		var back atomic.Bool
		up, p := &outlet{server: down.server}, s.publication
		p.Retrying = func(cause error) {
			if back.Load() && s.publication.Retrying != nil { // until then its trouble is not the route's
				s.publication.Retrying(cause)
			}
		}
		if s.crew.retry(s.ReturnInterval, func(ctx context.Context) error { return s.open(ctx, up, p) }) {
			back.Store(true)
			s.returned <- up
		}
	})
}

// adopt takes a connected server into use, if none is better.
func (s *sink) adopt(o *outlet) {
	s.outlets[o.server] = o
	switch {
	case len(s.active) == 0 || o.Tier < s.active[0].Tier:
		s.active = []*outlet{o}
	case o.Tier == s.active[0].Tier && s.Options.Send == Spread:
		s.active = append(s.active, o)
	default:
		return
	}
	s.log.Info("writing to server", "server", o.id, "tier", o.Tier)
}

// adoptReturned is called between batches, when nothing is in flight. A connection that is no longer needed is closed,
// since it would otherwise fail unnoticed.
func (s *sink) adoptReturned() {
	for len(s.returned) > 0 {
		before := s.active
		s.adopt(<-s.returned)
		for _, o := range before {
			if !slices.Contains(s.active, o) {
				_ = bridge.CloseSoon(o) // whatever is unsettled comes again
				delete(s.outlets, o.server)
			}
		}
	}
}

func (s *sink) Send(ctx context.Context, batch []bridge.Outbound) error {
	s.adoptReturned()
	if err := s.choose(ctx, batch); err != nil {
		for i := range batch {
			batch[i].Outcome = bridge.Outcome{Status: bridge.Retry, Cause: err}
		}
		return err
	}
	var busy []*outlet
	for i, o := range s.chosen {
		if o.Sink == nil {
			batch[i].Outcome = bridge.Outcome{Status: bridge.Retry, Cause: fmt.Errorf("the message belongs on server %s, which is down", o.id)}
			continue
		}
		if len(o.from) == 0 {
			busy = append(busy, o)
		}
		o.batch, o.from = append(o.batch, batch[i]), append(o.from, i)
	}
	return each(len(busy), func(i int) error {
		o := busy[i]
		err := o.Send(ctx, o.batch)
		for j, at := range o.from {
			batch[at].Outcome = o.batch[j].Outcome
		}
		clear(o.batch)
		o.batch, o.from = o.batch[:0], o.from[:0]
		return s.blame(ctx, o.server, err)
	})
}

// choose finds each message's outlet.
func (s *sink) choose(ctx context.Context, batch []bridge.Outbound) error {
	servers := make([]*server, len(batch))
	if s.publication.Replies {
		if err := s.findAskers(batch, servers); err != nil {
			return fmt.Errorf("the servers of reply addresses: %w", err)
		}
	}
	if s.Units == Stored {
		if err := s.assignUnits(batch, servers); err != nil {
			return fmt.Errorf("stored assignments: %w", err)
		}
	}
	s.chosen = s.chosen[:0]
	for i, assigned := range servers {
		if assigned == nil {
			s.chosen = append(s.chosen, s.nearest(&batch[i]))
		} else {
			s.chosen = append(s.chosen, s.outletTo(ctx, assigned))
		}
	}
	return nil
}

// findAskers sends a reply or a report to the server where its asker waits.
func (s *sink) findAskers(batch []bridge.Outbound, servers []*server) error {
	s.askers.Lock()
	defer s.askers.Unlock()
	if _, err := s.askers.load(); err != nil || len(s.askers.young)+len(s.askers.old) == 0 {
		return err
	}
	for i := range batch {
		address, id := batch[i].Address, batch[i].Message.Headers.Get(message.CorrelationID)
		servers[i] = cmp.Or(s.askers.get(requestDigest(address, id)), s.askers.get(digestOf(address)))
	}
	return nil
}

// assignUnits returns once the assignments are on disk, which must be before any of their messages leaves.
func (s *sink) assignUnits(batch []bridge.Outbound, servers []*server) error {
	s.units.Lock()
	defer s.units.Unlock()
	orphans, err := s.units.load()
	if err != nil {
		return err
	}
	if orphans > 0 {
		s.log.Warn("units whose server has left the list are assigned anew", "units", orphans)
	}
	for i := range batch {
		if unit, ok := unitOf(&batch[i]); ok && servers[i] == nil {
			name := digestOf(unit)
			if servers[i] = s.units.get(name); servers[i] == nil {
				servers[i] = s.nearest(&batch[i]).server
				s.units.put(name, servers[i])
			}
		}
	}
	return s.units.save()
}

func (s *sink) outletTo(ctx context.Context, assigned *server) *outlet {
	o := s.outlets[assigned]
	if o != nil {
		return o
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if o = (&outlet{server: assigned}); s.open(ctx, o, s.publication) != nil {
		s.watch(o)
	}
	s.outlets[assigned] = o
	return o
}

// unitOf goes by what the server gets, which a send exit may have changed, and else by what an envelope hides.
func unitOf(o *bridge.Outbound) (string, bool) {
	if unit, ok := bridge.UnitOf(o.Message); ok || o.Letter == nil {
		return unit, ok
	}
	return bridge.UnitOf(o.Letter)
}

// nearest returns the active outlet for a message: by its unit's hash, or at random if it has none.
func (s *sink) nearest(m *bridge.Outbound) *outlet {
	if len(s.active) == 1 {
		return s.active[0]
	}
	draw := rand.Uint64()
	if unit, ok := unitOf(m); ok {
		draw = hash(unit)
	}
	best, least := s.active[0], s.active[0].distance(draw)
	for _, o := range s.active[1:] {
		d := o.distance(draw)
		if first, bestFirst := o.Weight == 0, best.Weight == 0; first && !bestFirst || first == bestFirst && d < least {
			best, least = o, d
		}
	}
	return best
}

func (s *sink) Close(ctx context.Context) error {
	s.crew.dismiss()
	var open []*outlet
	for len(s.returned) > 0 {
		open = append(open, <-s.returned)
	}
	for _, o := range s.outlets {
		if o.Sink != nil {
			open = append(open, o)
		}
	}
	return each(len(open), func(i int) error { return open[i].Close(ctx) })
}
