package native

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/message"
)

// grace is how long a conversation that has ended waits for outcomes, so that its channel's next sender need not
// send those messages again.
const grace = time.Second

func afterGrace(f func()) (stop func() bool) { return time.AfterFunc(grace, f).Stop }

var errUndecided = wire.Errorf(wire.Unavailable, "a route closed before it had settled every message")

// inflow is a conversation in which the client sends. It publishes on a goroutine of its own, since a route that is
// far behind must not hold up the connection's other conversations.
type inflow struct {
	session   *session
	id        uint16
	request   wire.Open
	window    int
	publisher *hub.Publisher
	arrival   chan struct{}
	outcome   chan struct{}
	advance   chan struct{} // of the channel
	ctx       context.Context
	end       context.CancelCauseFunc

	// These are the connection goroutine's.
	unpacker wire.Unpacker
	// These are the publishing goroutine's.
	stream, scoped string

	mu       sync.Mutex // guards the rest
	claim    *claim
	granted  *wire.Opened // until it is said
	begun    bool
	over     bool
	received uint64
	held     []wire.Run // until the commit
	inbox    []wire.Run
	// spans has the messages that have no answer, in order, and the first published of those that the hub has.
	spans               []span
	pending, bytes      int
	published           int
	results             []hub.Result
	answers             []wire.Settle
	answered, recorded  uint64
	refused, seenBefore uint64 // the last refusal, and the number before the first that the client may not have seen
	unsaid, unsaidBytes int
	warned              bool
}

type span struct {
	first    uint64
	n, bytes int
}

func (s *session) newInflow(id uint16, request wire.Open) *inflow {
	in := &inflow{
		session: s, id: id, request: request, window: max(1, min(request.Window, wire.MaxWindow)),
		arrival: make(chan struct{}, 1), outcome: make(chan struct{}, 1), advance: make(chan struct{}, 1),
		unpacker: wire.Unpacker{Address: request.Address, MaxMessageSize: s.terms.MaxMessageSize},
	}
	in.ctx, in.end = context.WithCancelCause(context.Background())
	in.publisher = s.conn.NewPublisher(func() {
		if s.wake(); in.ctx.Err() != nil {
			chans.Signal(in.outcome)
		}
	})
	s.workers.Go(in.run)
	return in
}

func (in *inflow) has(mode wire.Mode) bool { return in.request.Mode&mode != 0 }

func (in *inflow) run() {
	err := in.begin()
	for left := false; err == nil && !left; {
		select {
		case <-in.arrival:
		case <-in.ctx.Done():
			if left = true; !errors.Is(context.Cause(in.ctx), context.Canceled) {
				continue // it was evicted
			}
		}
		err = in.publish()
	}
	in.end(err)
	in.drain(err != nil)

	in.mu.Lock()
	if in.over = true; in.claim != nil {
		in.claim.release()
	}
	in.mu.Unlock()
	in.session.wake()
}

func (in *inflow) begin() (err error) {
	s, r := in.session, &in.request
	if r.Address != "" {
		if route := s.conn.Route(r.Address); route.Status == hub.NotAuthorized {
			return wire.Errorf(wire.NotAuthorized, "%v", route.Fault)
		} else if route.Status != hub.Accepted {
			return wire.Errorf(wire.BadAddress, "%v", route.Fault)
		} else if err := in.checkOnce(r.Address, route); err != nil {
			return err
		}
	}
	granted := wire.Opened{Window: in.window, Answered: r.Answered}
	var c *claim
	if r.Name != "" {
		if in.has(wire.Direct) {
			return wire.Errorf(wire.Mismatch, "a named channel cannot be direct")
		}
		if c, err = s.channels.claim(in.ctx, Channel{
			Listener: s.name, User: s.conn.Identity().Login, Name: r.Name, Incarnation: r.Incarnation,
			SequenceWrap: s.terms.SequenceWrap, Client: s.conn.RemoteAddr().String(),
		}, in.end); err != nil {
			return err
		}
		granted.Incarnation, granted.Answered, in.scoped = c.Incarnation, max(r.Answered, c.Answered), c.stream()
	}
	in.mu.Lock()
	in.claim, in.granted, in.begun, in.received, in.answered = c, &granted, true, granted.Answered, granted.Answered
	in.mu.Unlock()
	s.wake()
	return nil
}

func (in *inflow) checkOnce(address string, route hub.Route) error {
	if in.has(wire.ExactlyOnce) && !route.ExactlyOnce {
		return wire.Errorf(wire.NotExactlyOnce, "a route that reads %.200q there lacks delivery: exactly_once", address)
	}
	return nil
}

func (in *inflow) hear(f wire.Frame) (err error) {
	var run wire.Run
	var commit wire.Number
	var seen wire.Settle
	switch f.Type {
	case wire.TypeData, wire.TypeSegment:
		run, err = in.unpacker.Add(f)
	case wire.TypeCommit:
		err = f.Parse(&commit)
	case wire.TypeSettle:
		err = f.Parse(&seen)
	default:
		err = wire.Unexpected(f)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case err != nil || in.ctx.Err() != nil:
		return err
	case !in.begun:
		return wire.Unexpected(f)
	case f.Type == wire.TypeSettle:
		if in.seenBefore = max(in.seenBefore, min(seen.Last, in.refused)); in.seenBefore == in.refused {
			in.refused = 0
		}
		in.record()
	case f.Type == wire.TypeCommit && len(in.held) > 0 && uint64(commit) >= in.received:
		in.inbox, in.held = append(in.inbox, in.held...), nil
		chans.Signal(in.arrival)
	case len(run.Messages) > 0:
		return in.admit(run)
	}
	return nil
}

// admit queues the messages that are new, if the window has room for them.
func (in *inflow) admit(run wire.Run) error {
	if run.First <= in.received {
		if run.Skip(int(min(in.received-run.First+1, uint64(len(run.Messages))))); len(run.Messages) == 0 {
			return nil
		}
	}
	n := len(run.Messages)
	switch {
	case len(in.held) > 0 && !run.Held:
		return wire.Errorf(wire.BadFrame, "message %d is not held, though a batch is open", run.First)
	case in.pending+n > in.window:
		return wire.Errorf(wire.BadFrame, "message %d is past the window of %d messages", run.First+uint64(n)-1, in.window)
	case len(in.spans) > 0 && in.bytes-in.spans[0].bytes >= wire.WindowBytes: // part of the first may be answered
		return wire.Errorf(wire.BadFrame, "message %d is past the window of %d bytes", run.First, wire.WindowBytes)
	}
	in.spans = append(in.spans, span{run.First, n, run.Size})
	in.received, in.pending, in.bytes = run.First+uint64(n)-1, in.pending+n, in.bytes+run.Size
	if run.Held {
		in.held = append(in.held, run)
	} else {
		in.inbox = append(in.inbox, run)
		chans.Signal(in.arrival)
	}
	return nil
}

// publish hands the inbox to the hub. An error ends the conversation.
func (in *inflow) publish() error {
	in.mu.Lock()
	runs := in.inbox
	in.inbox = nil
	in.mu.Unlock()
	for _, run := range runs {
		for first, rest := run.First, run.Messages; len(rest) > 0; {
			messages, refused, halt := in.screen(rest)
			in.position(first, messages)
			first, rest = first+uint64(len(messages)), rest[len(messages):]
			in.mu.Lock()
			in.published += len(messages)
			in.mu.Unlock()
			if err := cmp.Or(in.publisher.Publish(messages), halt); err != nil {
				return err
			}
			if refused && !in.awaitSeen(first-1) {
				return context.Cause(in.ctx)
			}
		}
	}
	return nil
}

// screen returns the leading messages that may be published together. They end before the first whose route would not
// drop a repeat, if the client counts on that. They end with those that are sure to be refused, if the client wants none
// to pass such a one or has a channel.
func (in *inflow) screen(messages []message.Message) (leading []message.Message, refused bool, halt error) {
	heeds := in.has(wire.Halt) || in.request.Name != ""
	if !heeds && !in.has(wire.ExactlyOnce) {
		return messages, false, nil
	}
	conn := in.session.conn
	var route hub.Route
	for i := range messages {
		m := &messages[i]
		if i == 0 || m.Address != messages[i-1].Address {
			if route = conn.Route(m.Address); route.Status == hub.Accepted && !refused {
				if err := in.checkOnce(m.Address, route); err != nil {
					return messages[:i], false, err
				}
			}
		}
		switch doomed := heeds && (route.Status != hub.Accepted || conn.CheckReplies(m) != nil); {
		case doomed && in.has(wire.Halt):
			return messages[:i+1], true, wire.Errorf(wire.Halted, "a message was refused")
		case doomed:
			refused = true
		case refused:
			return messages[:i], true, nil
		}
	}
	return messages, refused, nil
}

// awaitSeen waits until the client knows of every refusal up to that number, and reports false if the conversation ends.
// A later message would move the route's mark, and one that came again once it had a route would pass for a repeat.
func (in *inflow) awaitSeen(number uint64) bool {
	for {
		in.mu.Lock()
		seen := in.answered >= number && in.refused == 0
		in.mu.Unlock()
		if seen {
			return true
		}
		select {
		case <-in.advance:
		case <-in.ctx.Done():
			return false
		}
	}
}

// position numbers a channel's messages. The streams that a client names are kept apart from other users'.
func (in *inflow) position(first uint64, messages []message.Message) {
	for i := range messages {
		switch at := &messages[i].Position; {
		case in.request.Name != "":
			*at = message.Position{Stream: in.scoped, Seq: first + uint64(i)}
		case at.Seq != 0:
			if at.Stream != in.stream || in.scoped == "" {
				in.stream, in.scoped = at.Stream, "peer/"+strconv.Quote(in.session.conn.Identity().Login)+"/"+at.Stream
			}
			at.Stream = in.scoped
		}
	}
}

// drain waits for the outcomes of what was published: for all of them if the client is waiting to hear why the
// conversation ended, and for a moment if they can still advance a channel.
func (in *inflow) drain(awaited bool) {
	var limit <-chan time.Time
	var over <-chan struct{}
	switch {
	case awaited && in.request.Name == "":
		over = in.session.conn.Context().Done()
	case in.request.Name != "":
		limit = time.After(grace)
	default:
		return
	}
	for {
		in.mu.Lock()
		in.collect()
		left := in.published
		in.mu.Unlock()
		if left == 0 {
			return
		}
		select {
		case <-in.outcome:
		case <-limit:
			return
		case <-over:
			return
		}
	}
}

func (in *inflow) leave(bool) { in.end(nil) }
