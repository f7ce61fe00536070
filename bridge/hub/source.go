package hub

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/message"
)

const (
	// maxBacklog bounds the bytes that wait for one source, from all publishers, present and gone.
	maxBacklog = 64 << 20
	// overhead is about what a message takes in memory beyond its Size.
	overhead = 256
)

// intake is the way in, from publishers to the routes' sources.
type intake struct {
	mu       sync.Mutex // guards the inlets and the publishers; Hub.mu is never taken under it
	room     sync.Cond
	runs     uint64
	stopped  bool
	finished bool           // only wills are taken
	heldBack map[string]int // by client id: old wills that are still on disk
}

// inlet holds what is published for one planned source, whether or not that is open.
type inlet struct {
	at      place
	since   int // the version of the first plan that has it
	arrival chan struct{}

	queued, received fifo[*part]
	backlog          int // bytes queued
	open             bool
	gone             int // the version of the first plan without it, or 0
}

// part is one source's copy of a run. A rerouted one has only a stretch of it, and starts settled up to there.
type part struct {
	run      *run
	inlet    *inlet
	messages []message.Message
	arrived  []message.Message // the messages as they were, while the engine may overwrite them
	settled  int
	lost     bool // no more will be settled
}

func (p *part) done() bool { return p.settled == len(p.messages) }

func (p *part) weight() int { return p.run.bytes + p.run.n*overhead }

func (in *inlet) add(p *part) {
	if in.queued.len() == 0 {
		chans.Signal(in.arrival)
	}
	in.queued.push(p)
	in.backlog += p.weight()
}

func (p *part) lose() {
	p.lost, p.run.publisher.broken = true, true
	p.run.publisher.wake()
}

func loseAll(parts *fifo[*part]) {
	for _, p := range parts.items() {
		p.lose()
	}
	parts.drop(parts.len())
}

// stopIntake gives every message that has no outcome yet the outcome Unknown.
func (h *Hub) stopIntake() {
	in := &h.in
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopped = true
	for _, r := range h.plan.Load().reads {
		inlet := r.inlet
		loseAll(&inlet.received)
		loseAll(&inlet.queued)
		chans.Signal(inlet.arrival)
	}
	in.room.Broadcast()
}

// OpenSource implements bridge.Endpoint. The source is a bridge.Refuser and a bridge.Voucher.
func (h *Hub) OpenSource(_ context.Context, s bridge.Subscription) (bridge.Source, error) {
	h.in.mu.Lock()
	defer h.in.mu.Unlock()
	if in := h.plan.Load().find(s); in != nil && !in.open {
		in.open = true
		return &source{intake: &h.in, inlet: in, atMostOnce: s.AtMostOnce, unpacked: h.setup.Unpacked}, nil
	}
	return nil, fmt.Errorf("the listener's plan has no free source for %q", s.Address)
}

type source struct {
	*intake
	*inlet
	atMostOnce, unpacked bool

	// The result of the last Receive, less what Vouch has passed, and who published it.
	unvouched []message.Message
	sender    *Conn
}

// Receive returns one run at a time, which saves copying. The engine's window gathers them.
func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	for {
		if messages, err := s.next(); messages != nil || err != nil {
			return messages, err
		}
		select {
		case <-s.arrival:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *source) next() ([]message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, ErrShutdown
	}
	for s.queued.len() > 0 {
		p := s.queued.take(0)
		if s.backlog >= maxBacklog {
			s.room.Broadcast()
		}
		s.backlog -= p.weight()
		messages := p.messages[p.settled:]
		switch {
		case p.run.publisher.broken: // it would overtake the messages that the client has to send again
			p.lose()
			continue
		case s.atMostOnce:
			p.settled = len(p.messages)
			p.run.publisher.wake()
		default:
			if s.received.push(p); s.unpacked {
				p.arrived = slices.Clone(p.messages)
			}
		}
		s.unvouched, s.sender = messages, p.run.publisher.conn
		return messages, nil
	}
	s.unvouched, s.sender = nil, nil
	return nil, nil
}

func (s *source) Settle(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n > 0 && s.received.len() > 0 {
		p := s.received.items()[0]
		step := min(n, len(p.messages)-p.settled)
		p.settled, n = p.settled+step, n-step
		if p.done() {
			s.received.drop(1)
		}
		if n == 0 || s.received.len() == 0 || s.received.items()[0].run.publisher != p.run.publisher {
			p.run.publisher.wake()
		}
	}
}

func (s *source) Refuse(m *message.Message, cause *message.Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.received.items() {
		for i := p.settled; i < len(p.messages); i++ {
			if &p.messages[i] == m {
				p.run.refuse(i, cause)
				return
			}
		}
	}
}

// Vouch takes the messages of the last Receive, in order, on that goroutine.
func (s *source) Vouch(m, opened *message.Message) *message.Fault {
	for len(s.unvouched) > 0 && &s.unvouched[0] != m {
		s.unvouched = s.unvouched[1:]
	}
	if len(s.unvouched) == 0 {
		return message.Faultf(message.ReasonNotAuthorized, "the envelope's publisher is not known")
	}
	c := s.sender
	if !c.identity.Trusted {
		opened.Original = message.Original{} // its bytes may claim more than was decoded from them
	}
	stamper := c.hub.stampers.Get().(*stamper)
	defer c.hub.stampers.Put(stamper)
	return c.vet(opened, stamper, true)
}

// Close keeps what is unsettled for the next source, so that its publishers need not notice.
func (s *source) Close(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = false
	if s.gone != 0 {
		loseAll(&s.received)
	}
	for _, p := range slices.Backward(s.received.items()) {
		if p.arrived != nil {
			p.messages, p.arrived = p.arrived, nil
		}
		s.queued.insert(0, p)
		s.backlog += p.weight()
	}
	s.received = fifo[*part]{}
	return nil
}
