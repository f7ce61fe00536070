package kafka

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/grow"
)

const (
	maxLoginRequest = 20 << 10  // room for a token of 16 KiB
	maxOtherRequest = 128 << 10 // any but Produce
	requestSlack    = 4 << 20   // what a Produce request may hold beyond max_message_size
	// maxSteps is how many batches and responses of one connection may be under way.
	maxSteps = 256
)

// errProtocol ends the connection of a client that is at fault. Kafka has no way to tell it why.
var errProtocol = errors.New("bad request")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errProtocol, fmt.Sprintf(format, args...))
}

// session is one client's connection. Its own goroutine reads. Once the client is in, a second one does the steps,
// in order: each waits for a batch's outcome or writes a response.
type session struct {
	*listener
	conn      *hub.Conn
	in        *bufio.Reader
	out       *bufio.Writer
	steps     chan func() error
	tally     *tally
	lastFrame int // its size
}

// request is a request whose body is not decoded yet.
type request struct {
	kmsg.Request // empty but for its version
	correlation  int32
	clientID     string
	body         []byte
}

func (l *listener) serve(c *hub.Conn) {
	s := &session{listener: l, conn: c, in: bufio.NewReader(c), out: bufio.NewWriter(c)}
	err := s.greet()
	if err == nil {
		s.steps, s.tally = make(chan func() error, maxSteps), newTally(c)
		stepped := make(chan struct{})
		go func() {
			defer close(stepped)
			s.doSteps()
		}()
		defer func() {
			c.End(net.ErrClosed)
			close(s.steps)
			<-stepped
			s.tally.orphan()
		}()
		for err == nil {
			err = s.handleNext()
		}
	}
	if errors.Is(err, errProtocol) {
		c.Log().Warn("closing a Kafka connection", "error", err)
	}
}

func (s *session) doSteps() {
	var err error
	for step := range s.steps {
		if err != nil {
			continue
		}
		if err = step(); err != nil || len(s.steps) == 0 {
			err = errors.Join(err, s.out.Flush())
		}
		if err != nil {
			s.conn.End(err)
		}
	}
}

func (s *session) handleNext() error {
	key, err := s.peekKey()
	if err != nil {
		return err
	}
	limit := maxOtherRequest
	if key == kmsg.Produce {
		limit = s.maxMessage + requestSlack
	}
	r, err := s.read(limit)
	if err != nil {
		return err
	}
	if key == kmsg.Produce {
		return s.produce(r)
	}
	response, err := s.answer(r)
	if err != nil {
		return err
	}
	written := make(chan struct{}) // such a response can be large, so there is one at a time
	s.steps <- func() error {
		defer close(written)
		return s.write(r.correlation, response)
	}
	select {
	case <-written:
		return nil
	case <-s.conn.Context().Done():
		return context.Cause(s.conn.Context())
	}
}

func (s *session) peekKey() (kmsg.Key, error) {
	header, err := s.in.Peek(6)
	if err != nil {
		return 0, err
	}
	key := kmsg.Key(binary.BigEndian.Uint16(header[4:]))
	if _, _, served := servedVersions(key); !served {
		return 0, violation("request type %d (%s) is not served; is this a Kafka producer, and do both sides agree on TLS?", key, key.Name())
	}
	return key, nil
}

// readFrame returns a new buffer, which grows only as its bytes, or those of the last, have arrived.
func (s *session) readFrame(limit int) ([]byte, error) {
	const firstStep = 64 << 10
	header, err := s.in.Peek(4)
	if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(header))
	if size > int64(limit) {
		return nil, violation("it has %d bytes, and the limit is %d", size, limit)
	}
	_, err = s.in.Discard(4)
	var frame []byte
	for have := 0; have < int(size) && err == nil; have = len(frame) {
		frame = grow.Towards(frame, int(size), min(max(firstStep, 4*s.lastFrame), trustedLength))
		frame = frame[:cap(frame)]
		_, err = io.ReadFull(s.in, frame[have:])
	}
	s.lastFrame = len(frame)
	return frame, err
}

// read follows peekKey.
func (s *session) read(limit int) (request, error) {
	frame, err := s.readFrame(limit)
	if err != nil {
		return request{}, err
	}
	c := cursor{rest: frame}
	key, version := kmsg.Key(c.int16()), c.int16()
	r := request{Request: blankRequest(key), correlation: c.int32()}
	r.clientID = string(c.take(int(max(0, c.int16()))))
	first, last, _ := servedVersions(key)
	if (version < first || version > last) && key != kmsg.ApiVersions { // that one has an answer for it
		return r, violation("%s has version %d, and %d to %d are served", key.Name(), version, first, last)
	}
	if r.SetVersion(version); r.IsFlexible() && version <= last {
		c.skipTags()
	}
	if r.body = c.rest; c.short {
		return r, violation("the header of %s is cut short", key.Name())
	}
	return r, nil
}

func (r request) decode() error {
	if r.ReadFrom(r.body) != nil {
		return violation("%s version %d is malformed", kmsg.NameForKey(r.Key()), r.GetVersion())
	}
	return nil
}

func (s *session) write(correlation int32, response kmsg.Response) error {
	frame := binary.BigEndian.AppendUint32(append(s.out.AvailableBuffer(), 0, 0, 0, 0), uint32(correlation))
	if response.IsFlexible() && kmsg.Key(response.Key()) != kmsg.ApiVersions {
		frame = append(frame, 0) // no tags
	}
	return s.writeFrame(response.AppendTo(frame))
}

// writeFrame fills in the size, for which the frame begins with room.
func (s *session) writeFrame(frame []byte) error {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := s.out.Write(frame)
	return err
}
