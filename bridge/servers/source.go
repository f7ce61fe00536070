package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/message"
)

// source merges the messages of its servers, and hands each settlement to the connection that it belongs to.
// A server that fails is tried again beside the others. The source itself fails when the last of them does.
type source struct {
	*List
	subscription bridge.Subscription
	traits       bridge.Traits
	log          *slog.Logger
	crew         *crew
	arrivals     chan arrival
	lost         chan struct{}
	lose         func() // closes lost

	mu        sync.Mutex
	inlets    map[*inlet]bool // those that are open
	unsettled []run           // oldest first
}

// inlet is one connection to a server.
type inlet struct {
	*server
	bridge.Source
}

type arrival struct {
	from     *inlet
	messages []message.Message
	err      error
}

// run is a number of consecutive messages from one connection.
type run struct {
	from *inlet
	n    int
}

// OpenSource subscribes on every server that answers, or on the first.
func (l *List) OpenSource(ctx context.Context, sub bridge.Subscription) (bridge.Source, error) {
	traits, err := l.Describe(bridge.Reading, sub.Address)
	if err != nil {
		return nil, err
	}
	sub.ExactlyOnce = false // positions are not passed on
	s := &source{List: l, subscription: sub, traits: traits, log: logs.OrDiscard(sub.Log), arrivals: make(chan arrival), inlets: map[*inlet]bool{}}
	s.crew, s.lost = newCrew(), make(chan struct{})
	s.lose = sync.OnceFunc(func() { close(s.lost) })
	start := s.gather
	if l.Read == One {
		start = s.bind
	}
	if err := start(ctx); err != nil {
		s.crew.dismiss()
		return nil, err
	}
	return s, nil
}

func (s *source) open(ctx context.Context, from *server) (*inlet, error) {
	opened, err := from.Endpoint.OpenSource(ctx, s.subscription)
	if err != nil {
		return nil, s.blame(ctx, from, err)
	}
	in := &inlet{from, opened}
	if loser, ok := opened.(bridge.Loser); ok {
		s.crew.running.Go(func() {
			select {
			case <-loser.Lost():
				s.lose()
			case <-s.crew.ctx.Done():
			}
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inlets[in] = true
	s.log.Info("reading from server", "server", from.id, "tier", from.Tier)
	return in, nil
}

func (s *source) gather(ctx context.Context) error {
	opened := make([]*inlet, len(s.servers))
	err := each(len(opened), func(i int) (err error) {
		opened[i], err = s.open(ctx, s.servers[i])
		return err
	})
	if len(s.inlets) == 0 {
		return err
	}
	if err != nil {
		s.warnOfWaiting(err)
	}
	for i, in := range opened {
		s.crew.running.Go(func() { s.follow(s.servers[i], in) })
	}
	return nil
}

func (s *source) warnOfWaiting(err error) {
	s.log.Warn("a server is down; its messages wait there", "error", err)
}

// follow reads one server for as long as any is up. in is nil if it is down at first.
func (s *source) follow(from *server, in *inlet) {
	reopen := func(ctx context.Context) (err error) {
		in, err = s.open(ctx, from)
		return err
	}
	for ; in != nil || s.crew.retry(s.ReturnInterval, reopen); in = nil {
		err := s.pump(in)
		if s.crew.ctx.Err() != nil {
			return
		}
		// Closing a Loser hands its messages to another reader, so the engine must be done with them first.
		_, loser := in.Source.(bridge.Loser)
		s.mu.Lock()
		fatal := loser || len(s.inlets) == 1
		if !fatal {
			delete(s.inlets, in)
		}
		s.mu.Unlock()
		if fatal {
			s.report(arrival{err: err})
			return
		}
		s.warnOfWaiting(err)
		_ = bridge.CloseSoon(in) // whatever is unsettled comes again
	}
}

// bind reads the first server that answers, until it fails or one of a better tier is back.
func (s *source) bind(ctx context.Context) (failures error) {
	order := s.candidates()
	for i, from := range order {
		attempt, cancel := allot(ctx, i == len(order)-1)
		in, err := s.open(attempt, from)
		if cancel(); err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		if failures != nil {
			s.warnOfWaiting(failures)
		}
		s.crew.running.Go(func() { s.report(arrival{err: s.pump(in)}) })
		for _, better := range order {
			if better.Tier < from.Tier {
				s.crew.running.Go(func() { s.awaitReturn(better) })
			}
		}
		return nil
	}
	return failures
}

// awaitReturn tries a server with a sink, which takes no message away.
func (s *source) awaitReturn(better *server) {
	p := bridge.Publication{ID: s.subscription.ID + ".probe", Instance: s.subscription.Instance, Log: s.log}
	if s.crew.retry(s.ReturnInterval, func(ctx context.Context) error {
		probe, err := better.Endpoint.OpenSink(ctx, p)
		if err == nil {
			_ = bridge.CloseSoon(probe) // nothing was sent
		}
		return err
	}) {
		s.report(arrival{err: fmt.Errorf("returning to server %s, of a better tier", better.id)})
	}
}

// pump passes a connection's messages on until it fails.
func (s *source) pump(in *inlet) error {
	for {
		messages, err := in.Receive(s.crew.ctx)
		if err == nil {
			if err = s.noteAskers(in.server, messages); err != nil {
				err = fmt.Errorf("its reply addresses cannot be recorded: %w", err)
			}
		}
		if err != nil {
			return s.blame(s.crew.ctx, in.server, err)
		}
		for i := range messages {
			messages[i].Position = message.Position{}
		}
		if !s.report(arrival{from: in, messages: messages}) {
			if s.subscription.AtMostOnce {
				s.log.Warn("at_most_once messages may be lost: the source closed before they were sent", "messages", len(messages))
			}
			return s.crew.ctx.Err()
		}
	}
}

func (s *source) report(a arrival) bool {
	select {
	case s.arrivals <- a:
		return true
	case <-s.crew.ctx.Done():
		return false
	}
}

// noteAskers records where answers to the messages must go. Servers that are read one at a time share their addresses.
func (s *source) noteAskers(from *server, messages []message.Message) error {
	if s.Read == One {
		return nil
	}
	s.askers.Lock()
	defer s.askers.Unlock()
	if _, err := s.askers.load(); err != nil {
		return err
	}
	moved := false
	for i := range messages {
		place := message.ParsePlace(messages[i].Headers.Get(message.ReplyTo).Str())
		if place.Name == "" {
			continue
		}
		address := place.Name
		if s.traits.AddressOf != nil {
			address = s.traits.AddressOf(place)
		}
		moved = s.noteAsker(from, address, &messages[i]) || moved
	}
	if moved {
		s.log.Warn("a request without an id names a reply address of another server; answers to it go to this one from now on", "server", from.id)
	}
	return s.askers.save()
}

// noteAsker ties an address to the first server that names it, and requests from other servers to theirs by their ids.
// Only one without an id has to move the address, which it reports.
func (s *source) noteAsker(from *server, address string, m *message.Message) (moved bool) {
	name := digestOf(address)
	home, identified := s.askers.get(name), false
	for _, header := range [...]string{message.MessageID, message.CorrelationID} {
		if id := m.Headers.Get(header); id.Present() && home != nil {
			request := requestDigest(address, id)
			if identified = true; cmp.Or(s.askers.get(request), home) != from {
				s.askers.put(request, from)
			}
		}
	}
	if home != from && !identified {
		s.askers.put(name, from)
		return home != nil
	}
	return false
}

func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	select {
	case a := <-s.arrivals:
		if a.err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unsettled = append(s.unsettled, run{a.from, len(a.messages)})
		}
		return a.messages, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *source) Settle(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n > 0 {
		oldest := &s.unsettled[0]
		part := min(n, oldest.n)
		if s.inlets[oldest.from] { // a connection that has failed delivers them again
			oldest.from.Settle(part)
		}
		if n, oldest.n = n-part, oldest.n-part; oldest.n == 0 {
			s.unsettled = s.unsettled[1:]
		}
	}
}

// Lost implements bridge.Loser.
func (s *source) Lost() <-chan struct{} { return s.lost }

// Lag implements bridge.Lagger: it adds up that of the servers which are connected.
func (s *source) Lag() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	lag := int64(-1)
	for in := range s.inlets {
		if lagger, ok := in.Source.(bridge.Lagger); ok {
			lag = max(lag, 0) + lagger.Lag()
		}
	}
	return lag
}

// Trouble implements bridge.Retrier: it returns the oldest of any server.
func (s *source) Trouble() (since time.Time, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for in := range s.inlets {
		if retrier, ok := in.Source.(bridge.Retrier); ok {
			if began, err := retrier.Trouble(); err != nil && (cause == nil || began.Before(since)) {
				since, cause = began, fmt.Errorf("server %s: %w", in.id, err)
			}
		}
	}
	return since, cause
}

func (s *source) Close(ctx context.Context) error {
	s.crew.dismiss()
	var open []*inlet
	for in := range s.inlets {
		open = append(open, in)
	}
	return each(len(open), func(i int) error { return open[i].Close(ctx) })
}
