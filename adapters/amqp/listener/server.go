// Package listener is the accepting side of AMQP 1.0, on a hub. Clause numbers are those of the OASIS standard.
//
// A connection has a reader, which handles frames, and a hub.Writer, which runs the jobs that the hub has woken and
// writes what both have to say. One lock guards their state, and is not held while either of them waits for the client
// or for a route. A session uses the client's channel, and a link the client's handle.
package listener

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	frameSize   = 32 << 10 // the largest that we take: room for a token
	maxSessions = 4096
	maxLinks    = 16384 // of a connection
	// writeSize is how much is gathered for one write. A reader that has more to say waits until the client takes it.
	writeSize = 256 << 10
	// batchSize bounds the messages that are decoded before the hub can hold the reader back.
	batchSize = 256
)

// Server holds what a listener's connections share. Its fields must not change once it serves.
type Server struct {
	IdleTimeout                                 time.Duration
	MaxMessageSize                              int
	MaxTransactionMessages, MaxTransactionBytes int
	Profile                                     mapping.Profile
	// Check says why a client's address is none.
	Check func(address string) error

	buffers   sync.Pool // of *[]byte
	named     namedLinks
	lingering lingerers
}

// plenty is how many unsettled deliveries keep a client busy through a pause in reading.
const plenty = 256

// connection is a client that has been admitted.
type connection struct {
	*Server
	terms
	client  *hub.Conn
	writer  *hub.Writer
	writing sync.Mutex // taken before mu

	dueMu sync.Mutex // taken under the hub's locks
	due   []*job

	// The reader's own.
	frames   *wire.FrameReader
	decoder  mapping.Decoder
	arrived  []message.Message // not yet published
	runs     []run
	offset   int64 // bytes read
	sends    bool  // the client has sent a message
	outcomes int   // of this read, that came while the client had plenty more in hand

	mu             sync.Mutex // guards the rest, with every session, link and transaction
	out            []byte
	sessions       map[uint16]*session
	links          int
	readers        map[string]map[*sender]bool // of each temporary queue
	warned         bool                        // of a session's failure, which a client can repeat at no cost
	partialBytes   int                         // of deliveries that have come in part
	staging        wire.Staging                // for those
	transactions   map[string]*transaction
	lastDeclared   uint64
	held, heldSize int // messages in transactions
	verdicts       verdicts
	encoder        *mapping.Encoder
	encoded        []byte
	deliveries     []hub.Delivery
	results        []hub.Result
}

// run is some messages in a row for one publisher.
type run struct {
	publisher *hub.Publisher
	n         int
}

// job is work for the writer.
type job struct {
	conn *connection
	work func()
	due  bool // under dueMu
}

// wake has the job run soon. It may be called with any lock held.
func (j *job) wake() {
	c := j.conn
	c.dueMu.Lock()
	first := len(c.due) == 0
	if !j.due {
		j.due, c.due = true, append(c.due, j)
	}
	c.dueMu.Unlock()
	if first {
		c.writer.Wake()
	}
}

func (c *connection) nextJob() *job {
	c.dueMu.Lock()
	defer c.dueMu.Unlock()
	if len(c.due) == 0 {
		return nil
	}
	j := c.due[0]
	c.due[0], c.due, j.due = nil, c.due[1:], false
	return j
}

// Serve speaks to one client, as hub.Protocol.Serve.
func (s *Server) Serve(client *hub.Conn) {
	h := handshake{client: client, frames: wire.FrameReader{From: client, Limit: frameSize}, idleTimeout: s.IdleTimeout}
	if err := h.run(); err != nil {
		client.End(err)
		client.Log().Debug("handshake failed", "error", err)
		return
	}
	c := &connection{
		Server: s, client: client, terms: h.terms, frames: &h.frames,
		sessions: map[uint16]*session{}, transactions: map[string]*transaction{}, encoder: mapping.NewEncoder(s.Profile),
		decoder: mapping.Decoder{Vetted: true}, readers: map[string]map[*sender]bool{},
	}
	c.writer = client.NewWriter(c.flush)
	if h.peerIdleTimeout > 0 {
		defer c.beat(h.peerIdleTimeout / 2).Stop()
	}
	client.End(c.read())
	c.writer.Stop()
	c.flush() // the last outcomes
	c.close(context.Cause(client.Context()))
}

// beat writes an empty frame at each interval, until the connection ends.
func (c *connection) beat(interval time.Duration) (timer *time.Timer) {
	j := &job{conn: c}
	j.work = func() {
		c.out = append(c.out, 0, 0, 0, wire.HeaderSize, 2, 0, 0, 0)
		timer.Reset(interval)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	timer = time.AfterFunc(interval, j.wake)
	return timer
}

// read handles frames until the connection is over, and says why it is.
func (c *connection) read() error {
	const pause = time.Millisecond
	var f wire.Frame
	for {
		_ = c.client.SetReadDeadline(time.Now().Add(c.IdleTimeout))
		err := c.frames.Next(&f)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return failf(resourceLimit, "the client was silent for %v (idle_timeout)", c.IdleTimeout)
		}
		now := time.Now().UnixMilli()
		c.mu.Lock()
		for ; err == nil; err = c.frames.Next(&f) {
			if err = c.take(&f, now); err != nil || !c.frames.Ready() || len(c.arrived) >= batchSize {
				break
			}
		}
		c.verdicts.flush()
		unwritten := len(c.out)
		streamed := c.streamed()
		c.mu.Unlock()
		if unwritten > 0 {
			c.writer.Wake()
		}
		if c.publish(); err != nil {
			return err
		}
		if unwritten > writeSize {
			c.flush()
		} else if streamed > 0 {
			c.client.Streamed(streamed, pause)
		}
	}
}

// streamed counts what in this read may be part of a stream: the messages, or else the outcomes.
// Outcomes do not count on a connection where a pause could hold up a blocking send or a commit.
func (c *connection) streamed() int {
	outcomes := c.outcomes
	c.outcomes, c.sends = 0, c.sends || len(c.arrived) > 0
	switch {
	case len(c.transactions) > 0:
		return 0
	case c.sends || c.lastDeclared > 0:
		return len(c.arrived)
	}
	return outcomes
}

func (c *connection) take(f *wire.Frame, now int64) error {
	c.offset += int64(len(f.Bytes))
	if err := checkFrame(f); err != nil || f.Kind == 0 {
		return err
	}
	if f.Kind != wire.Disposition {
		c.verdicts.flush()
	}
	s := c.sessions[f.Channel()]
	switch {
	case f.Kind == wire.Close:
		return errClosed
	case f.Kind == wire.Begin && s == nil:
		return c.begin(f)
	case s == nil:
		return failf(notAllowed, "%v on channel %d, which has no session", f.Kind, f.Channel())
	case s.ending:
		s.discard(f)
		return nil
	case f.Kind == wire.Open || f.Kind == wire.Begin:
		return failf(notAllowed, "a second %v", f.Kind)
	case f.Kind == wire.Disposition && s.live >= plenty:
		c.outcomes++
	}
	if err := s.take(f, now); err != nil {
		return s.fail(f, err)
	}
	return nil
}

// enqueue keeps a message for publish.
func (c *connection) enqueue(p *hub.Publisher, m *message.Message) {
	if len(c.runs) == 0 || c.runs[len(c.runs)-1].publisher != p {
		c.runs = append(c.runs, run{publisher: p})
	}
	c.runs[len(c.runs)-1].n++
	c.arrived = append(c.arrived, *m)
}

// publish hands on the messages of one read. It blocks while a route is far behind.
func (c *connection) publish() {
	batch := c.arrived
	for _, r := range c.runs {
		_ = r.publisher.Publish(slices.Clone(batch[:r.n])) // it fails only once the connection has ended
		batch = batch[r.n:]
	}
	c.arrived, c.runs = emptied(c.arrived), emptied(c.runs)
}

// emptied returns a list that pins nothing, for use again.
func emptied[T any](list []T) []T {
	if clear(list); cap(list) > 2*batchSize {
		return nil
	}
	return list[:0]
}

// flush runs the jobs that are due, and writes.
func (c *connection) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	buffer, ok := c.buffers.Get().(*[]byte)
	if !ok {
		buffer = new([]byte)
	}
	defer c.buffers.Put(buffer)
	for more := true; more; {
		c.mu.Lock()
		c.out = append((*buffer)[:0], c.out...)
		for more && len(c.out) < writeSize {
			j := c.nextJob()
			if more = j != nil; more {
				j.work()
			}
		}
		*buffer, c.out = c.out, nil
		c.mu.Unlock()
		if len(*buffer) > 0 {
			c.write(*buffer)
		}
	}
}

func (c *connection) write(frames []byte) {
	_ = c.client.SetWriteDeadline(time.Now().Add(c.IdleTimeout))
	if _, err := c.client.Write(frames); err != nil {
		c.client.End(err)
	}
}

func (c *connection) ended() bool { return c.client.Context().Err() != nil }

// close gives up what the client held, and then tells it why the connection is over.
func (c *connection) close(cause error) {
	for _, s := range c.sessions {
		s.end()
	}
	var why message.Value
	if !errors.Is(cause, errClosed) {
		why = errorValue(cause)
	}
	if condition := conditionOf(cause); condition != forced {
		c.client.Log().Warn("closing an AMQP connection", "condition", condition, "error", cause)
	}
	c.write(wire.AppendFrame(nil, wire.Close, nil, why))
}
