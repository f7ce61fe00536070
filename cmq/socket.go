package cmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/internal/clock"
)

// farewell is how long a connection that is ending may go on writing.
const farewell = time.Second

// socket carries some conversations over one link after another.
type socket struct {
	client *Client
	ctx    context.Context
	stop   context.CancelFunc
	due    chan struct{} // there may be something to write
	ended  chan struct{}

	// mu guards the rest, and every conversation.
	mu            sync.Mutex
	terms         wire.Terms
	cut           context.CancelCauseFunc // ends the link; nil while there is none
	conversations []*conversation         // by id, from 1; nil is a free place
	pinged        uint64
	ponged        uint64
	pingDue       bool
	heard         time.Time
	closing       bool
}

func newSocket(c *Client, l *link) *socket {
	s := &socket{client: c, terms: l.terms, due: make(chan struct{}, 1), ended: make(chan struct{})}
	s.conversations = make([]*conversation, l.terms.Conversations)
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *socket) wake() { chans.Signal(s.due) }

func (s *socket) each(visit func(v *conversation)) {
	for _, v := range s.conversations {
		if v != nil {
			visit(v)
		}
	}
}

func (s *socket) empty() bool {
	return !slices.ContainsFunc(s.conversations, func(v *conversation) bool { return v != nil })
}

// join gives the conversation a place, if there is one.
func (s *socket) join(v *conversation) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.conversations, nil)
	if i < 0 || i >= s.terms.Conversations || s.closing {
		return false
	}
	s.conversations[i], v.socket, v.id = v, s, uint16(i+1)
	s.wake()
	return true
}

// leave frees the conversation's place.
func (s *socket) leave(v *conversation) {
	s.conversations[v.id-1], v.state = nil, gone
	if v.notify(); s.closing && s.empty() {
		s.stop()
	}
}

// sendAcks sends the acknowledgements that wait for a timer.
func (s *socket) sendAcks() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.each(func(v *conversation) {
		if c, ok := v.role.(*Consumer); ok {
			c.sendAcks()
		}
	})
}

// quiesce lets no more conversations join, and returns those that are there.
func (s *socket) quiesce() (open []*conversation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing = true; s.empty() {
		s.stop()
	}
	s.each(func(v *conversation) {
		if v.err == nil {
			open = append(open, v)
		}
	})
	return open
}

// awaitEnd waits until the socket is closed, unless a handler is running.
func (s *socket) awaitEnd(ctx context.Context) bool {
	s.mu.Lock()
	handling := slices.ContainsFunc(s.conversations, func(v *conversation) bool { return v != nil && v.handlers > 0 })
	s.mu.Unlock()
	if !handling {
		defer context.AfterFunc(ctx, s.stop)()
		<-s.ended
	}
	return !handling
}

func (s *socket) run(l *link) {
	defer close(s.ended)
	defer s.stop()
	var err error
	for err == nil {
		if err = s.serve(l); s.lose(err) {
			l, err = s.redial()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
	s.each(func(v *conversation) { v.fail(fmt.Errorf("%w: %w", ErrDisconnected, err)) })
}

// lose applies the reconnect policy, and reports whether anything is left to restore.
func (s *socket) lose(cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cut = nil
	policy := s.client.options.Reconnect
	// Exits that do not match would fail every opening, which had better say so than try for ever.
	garbled := errors.Is(cause, &wire.Error{Code: wire.BadFrame}) || errors.Is(cause, &wire.Error{Code: wire.ExitFailed})
	s.each(func(v *conversation) {
		v.state, v.lostAt = unsent, time.Now()
		v.role.lose()
		restored := policy == ReconnectAll || policy == ReconnectProducers && v.request.Mode&wire.Receive == 0
		if v.notify(); v.err != nil || !restored || garbled && !v.granted {
			v.fail(fmt.Errorf("%w: %w", ErrDisconnected, cause))
		}
	})
	s.closing = s.closing || s.empty()
	return !s.empty()
}

func (s *socket) redial() (*link, error) {
	ctx := s.ctx
	if limit := s.client.options.ReconnectFor; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 20*time.Millisecond, 2*time.Second
	var last error
	for {
		if !clock.Sleep(ctx, pause.NextBackOff()) {
			return nil, errors.Join(errors.New("the client has stopped trying"), last)
		}
		l, err := s.client.connect(ctx)
		if err == nil || errors.Is(err, ErrDenied) || errors.Is(err, ErrMismatch) {
			return l, err
		}
		last = err
	}
}

// serve speaks on one link until it ends, and returns why it did.
func (s *socket) serve(l *link) error {
	ctx, cut := context.WithCancelCause(s.ctx)
	defer cut(nil)
	l.reader.Begin(ctx, l.terms, s.client.options.ReceiveExit)
	l.writer.Begin(ctx, l.terms, s.client.options.SendExit)
	s.mu.Lock()
	s.terms, s.cut, s.heard = l.terms, cut, time.Now()
	s.each(func(v *conversation) {
		if int(v.id) > l.terms.Conversations {
			v.fail(wire.Errorf(wire.Mismatch, "the listener now allows only %d conversations on a socket", l.terms.Conversations))
		}
	})
	s.mu.Unlock()

	var parts sync.WaitGroup
	parts.Go(func() { cut(s.read(l)) })
	parts.Go(func() {
		defer l.abort()
		if err := s.write(ctx, l); err != nil && !errors.As(err, new(*wire.Error)) {
			select { // the reader may yet find the listener's reason
			case <-ctx.Done():
			case <-time.After(farewell):
			}
			cut(err)
		} else if err != nil {
			cut(err)
		}
		bye, ok := context.Cause(ctx).(*wire.Error) //nolint:errorlint // the listener's own reasons are wrapped
		if !ok {
			bye = new(wire.Error)
		}
		_ = l.writer.Write(wire.Make(wire.TypeBye, 0, bye))
	})
	<-ctx.Done()
	defer time.AfterFunc(farewell, l.abort).Stop()
	parts.Wait()
	return context.Cause(ctx)
}

func (s *socket) write(ctx context.Context, l *link) error {
	heartbeat := time.NewTicker(l.terms.Heartbeat)
	defer heartbeat.Stop()
	var out wire.Outbox
	for {
		more := s.gather(&out)
		if len(out.Frames) > 0 {
			if err := l.writer.Write(out.Frames...); err != nil {
				return err
			}
		}
		if out.Reset(); more {
			s.wake()
		}
		select {
		case <-s.due:
		case <-heartbeat.C:
			s.mu.Lock()
			s.ping()
			s.mu.Unlock()
		case <-ctx.Done():
			return nil
		}
	}
}

// ping asks for a sign of life, and returns what ponged will then have reached.
func (s *socket) ping() uint64 {
	s.pinged++
	s.pingDue = true
	s.wake()
	return s.pinged
}

// gather lets the conversations speak in turn, a frame of messages each, and reports whether they have more.
func (s *socket) gather(out *wire.Outbox) (more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pingDue {
		s.pingDue = false
		out.Add(wire.Make(wire.TypePing, 0, new(wire.Number(s.pinged))))
	}
	for !out.Full() {
		before := len(out.Frames)
		if s.each(func(v *conversation) { v.speak(out) }); len(out.Frames) == before {
			return false
		}
	}
	return true
}

func (s *socket) read(l *link) error {
	unpackers := map[uint16]*wire.Unpacker{}
	for {
		f, err := l.reader.Next()
		if err != nil {
			return err
		}
		var run wire.Run
		if u := unpackers[f.Conversation]; u != nil && (f.Type == wire.TypeData || f.Type == wire.TypeSegment) {
			if run, err = u.Add(f); err != nil {
				return err
			}
		}
		if err := s.hear(f, run, unpackers); err != nil {
			return err
		}
	}
}

func (s *socket) hear(f wire.Frame, run wire.Run, unpackers map[uint16]*wire.Unpacker) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = time.Now()
	switch i := int(f.Conversation) - 1; {
	case f.Type == wire.TypeBye:
		return reason(f)
	case f.Type == wire.TypePong:
		s.each((*conversation).notify)
		return f.Parse((*wire.Number)(&s.ponged))
	case i < 0 || i >= len(s.conversations) || s.conversations[i] == nil:
		return wire.Unexpected(f)
	default:
		v := s.conversations[i]
		if f.Type == wire.TypeOpened && v.request.Mode&wire.Receive != 0 {
			unpackers[v.id] = &wire.Unpacker{Address: v.request.Address, MaxMessageSize: s.terms.MaxMessageSize}
		}
		return v.hear(f, run)
	}
}
