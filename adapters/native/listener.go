package native

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/internal/netx"
)

type listener struct {
	name     string
	options  ListenerOptions
	terms    wire.Terms
	channels *Channels

	mu      sync.Mutex
	known   map[receiverID]*outflow
	readers map[string]int // the consumers of each queue; sole stands for one that must stay alone
}

// NewListener checks the settings and returns a listener. With no channels it refuses senders that name one.
func NewListener(s hub.Setup, o ListenerOptions, channels *Channels) (*hub.Hub, error) {
	terms, err := o.terms(s.MaxMessageSize)
	if err != nil {
		return nil, err
	}
	l := &listener{name: s.Name, options: o, terms: terms, channels: channels, known: map[receiverID]*outflow{}, readers: map[string]int{}}
	return hub.New(s, hub.Protocol{Describe: describe, Wildcards: access.Dots(), Serve: l.serve})
}

// talk is the listener's side of a conversation.
type talk interface {
	// hear takes a frame, on the connection's goroutine, and does not block. An error ends the connection.
	hear(f wire.Frame) error
	// speak adds what is due, with one frame of messages at most. It reports whether the Close was among it.
	speak(s *session) (closed bool)
	// leave says that the client has closed the conversation, or else that the connection has ended.
	leave(closed bool)
}

// slot is a conversation's place, which is free again when each end has sent its Close.
type slot struct {
	talk
	id                    uint16
	heardClose, saidClose bool
}

// session is one connection.
type session struct {
	*listener
	conn    *hub.Conn
	terms   wire.Terms
	due     chan struct{} // there may be something to write
	workers sync.WaitGroup

	// These are the reader's own.
	token    wire.Number // of the last ping
	answered time.Time   // when a pong was last due

	// Only one flush runs at a time, and these are its own.
	writer   *wire.Writer
	speaking []*slot
	out      wire.Outbox
	broken   bool

	mu    sync.Mutex
	slots map[uint16]*slot
	pong  *wire.Number
}

func (l *listener) serve(c *hub.Conn) {
	// Writing past the hub's wrapper lets one system call take several buffers.
	s := &session{listener: l, conn: c, writer: wire.NewWriter(c.Conn)}
	reader := wire.NewReader(c)
	if err := s.greet(reader); err != nil {
		c.End(err)
		s.farewell()
		return
	}
	reader.Begin(c.Context(), s.terms, l.options.ReceiveExit)
	exits, stopExits := context.WithCancel(context.Background())
	defer stopExits()
	s.writer.Begin(exits, s.terms, l.options.SendExit)
	s.due, s.slots = make(chan struct{}, 1), map[uint16]*slot{}
	var writing sync.WaitGroup
	defer writing.Wait()
	defer c.Close() // even after a panic
	writing.Go(s.write)

	c.End(s.read(reader))
	defer afterGrace(stopExits)()
	writing.Wait()
	for _, slot := range s.slots {
		if !slot.heardClose {
			slot.leave(false)
		}
	}
	s.workers.Wait()
	s.flush()
	s.farewell()
}

func (s *session) wake() { chans.Signal(s.due) }

// write keeps its goroutine, unlike a hub.Writer: growing a new stack for each message would show in the latency.
func (s *session) write() {
	for ended := s.conn.Context().Done(); ; s.flush() {
		select {
		case <-s.due:
		case <-ended:
			return
		}
	}
}

func (s *session) greet(reader *wire.Reader) error {
	var hello wire.Hello
	f, err := reader.Next()
	if err == nil && f.Type != wire.TypeHello {
		err = wire.Unexpected(f)
	}
	if err != nil {
		return err
	}
	if err := f.Parse(&hello); err != nil {
		return err
	}
	if s.terms, err = s.listener.terms.Meet(hello.Terms); err != nil {
		return err
	}
	if err := s.conn.Login(hello.User, hello.Password, ""); err != nil {
		return err
	}
	if err := s.conn.Admit(hub.Client{}); err != nil {
		return err
	}
	netx.SetKeepAlive(s.conn.Socket(), s.options.KeepAlive)
	return s.writer.Write(wire.Make(wire.TypeWelcome, 0, &s.terms))
}

// farewell tells the client why the connection ends.
func (s *session) farewell() {
	cause := context.Cause(s.conn.Context())
	if errors.Is(cause, io.EOF) || errors.Is(cause, net.ErrClosed) {
		return
	}
	if _, ours := errors.AsType[*wire.Error](cause); ours {
		s.conn.Log().Warn("connection closed", "error", cause)
	}
	_ = s.writer.Write(wire.Make(wire.TypeBye, 0, explain(cause))) // the client may be gone
}

// explain returns an error as the protocol says it.
func explain(err error) *wire.Error {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e
	}
	code := wire.Unavailable
	switch {
	case errors.Is(err, access.ErrDenied), errors.Is(err, hub.ErrTokenExpired):
		code = wire.Denied
	case errors.Is(err, hub.ErrNotAuthorized):
		code = wire.NotAuthorized
	case errors.Is(err, hub.ErrInUse):
		code = wire.InUse
	case errors.Is(err, hub.ErrAddress), errors.Is(err, hub.ErrNotFound):
		code = wire.BadAddress
	}
	return &wire.Error{Code: code, Text: err.Error()}
}

func (s *session) read(reader *wire.Reader) error {
	for s.answered = time.Now(); ; {
		f, err := reader.Next()
		if err == nil {
			err = s.hear(f)
		}
		if err != nil {
			return err
		}
		if len(f.Payload) > wire.MaxPayload/2 {
			runtime.Gosched() // on one core, or the routes would stand idle for as long as the client keeps sending
		}
	}
}

func (s *session) hear(f wire.Frame) error {
	s.mu.Lock()
	slot := s.slots[f.Conversation]
	s.mu.Unlock()
	switch {
	case f.Type == wire.TypeBye:
		var bye wire.Error
		if err := f.Parse(&bye); err == nil && bye.Code != wire.Normal {
			s.conn.Log().Warn("the client hung up", "reason", bye.Text)
		}
		return io.EOF
	case f.Type == wire.TypePing:
		defer s.showLife()
		return f.Parse(&s.token)
	case f.Type == wire.TypeOpen && slot == nil && f.Conversation >= 1 && int(f.Conversation) <= s.terms.Conversations:
		return s.open(f)
	case slot == nil || slot.heardClose:
		return wire.Unexpected(f)
	case f.Type == wire.TypeClose:
		slot.leave(true)
		s.change(func() {
			slot.heardClose = true
			s.free(f.Conversation)
		})
		return nil
	default:
		// On a slow link, pings wait behind a large message or a batch, of which nothing is acknowledged until it is whole.
		if (f.Type == wire.TypeSegment || f.Type == wire.TypeData) && time.Since(s.answered) > s.terms.Heartbeat/2 {
			s.showLife()
		}
		return slot.hear(f)
	}
}

func (s *session) showLife() {
	s.answered = time.Now()
	s.change(func() { s.pong = new(s.token) })
}

func (s *session) change(apply func()) {
	s.mu.Lock()
	apply()
	s.mu.Unlock()
	s.wake()
}

func (s *session) free(id uint16) {
	if slot := s.slots[id]; slot.heardClose && slot.saidClose {
		delete(s.slots, id)
	}
}

func (s *session) open(f wire.Frame) error {
	var request wire.Open
	if err := f.Parse(&request); err != nil {
		return err
	}
	if request.Answered > wire.MaxNumber {
		return wire.Errorf(wire.BadFrame, "an open frame's number is out of range")
	}
	var t talk
	if request.Mode&wire.Receive != 0 {
		t = s.newOutflow(f.Conversation, request)
	} else {
		t = s.newInflow(f.Conversation, request)
	}
	s.change(func() { s.slots[f.Conversation] = &slot{talk: t, id: f.Conversation} })
	return nil
}

// flush lets the conversations speak in turn until none has more to say.
func (s *session) flush() {
	for more := true; more; {
		s.mu.Lock()
		if s.pong != nil {
			s.out.Add(wire.Make(wire.TypePong, 0, s.pong))
			s.pong = nil
		}
		for _, slot := range s.slots {
			if !slot.saidClose {
				s.speaking = append(s.speaking, slot)
			}
		}
		s.mu.Unlock()
		for more && !s.out.Full() {
			more = s.round()
		}
		if len(s.out.Frames) > 0 && !s.broken {
			if err := s.writer.Write(s.out.Frames...); err != nil {
				s.broken = true
				s.conn.End(err)
			}
		}
		s.out.Reset()
		s.speaking = slices.Delete(s.speaking, 0, len(s.speaking))
	}
}

func (s *session) round() (spoke bool) {
	before := len(s.out.Frames)
	for _, slot := range s.speaking {
		if !slot.saidClose && slot.speak(s) {
			s.mu.Lock()
			slot.saidClose = true
			s.free(slot.id)
			s.mu.Unlock()
		}
	}
	return len(s.out.Frames) > before
}

func closeFrame(id uint16, cause error) wire.Frame {
	return wire.Make(wire.TypeClose, id, explain(cmp.Or(cause, error(new(wire.Error)))))
}
