package wire

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/crossmq/crossmq/internal/grow"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// MaxNumber bounds a message's number, so that sums cannot overflow.
const MaxNumber = math.MaxInt64

// Run is some messages whose numbers follow one another. One that cannot be decoded has its Fault set.
type Run struct {
	First    uint64
	Messages []message.Message
	// Failures has an element for each message, or is nil if all would be 0.
	Failures []int
	Size     int
	Held     bool
}

// Skip removes the first n messages.
func (r *Run) Skip(n int) {
	if r.First, r.Messages = r.First+uint64(n), r.Messages[n:]; r.Failures != nil {
		r.Failures = r.Failures[n:]
	}
}

// Unpacker turns one conversation's frames into messages. It serves one goroutine.
type Unpacker struct {
	// Address is the conversation's.
	Address        string
	MaxMessageSize int

	// The last message of waiting lacks so many bytes, and has these.
	waiting Run
	missing int
	partial []byte
	joined  int // the size of the last one that came in segments

	last lastHead
}

// Partial reports whether a message has begun and is not complete.
func (u *Unpacker) Partial() bool { return u.missing > 0 }

// Add takes a Data or a Segment frame. It returns no messages while the last of them is incomplete.
func (u *Unpacker) Add(f Frame) (Run, error) {
	switch {
	case (f.Type == TypeSegment) != u.Partial():
		return Run{}, Unexpected(f)
	case f.Type == TypeData:
		run, err := u.records(f)
		if err != nil || !u.Partial() {
			return run, err
		}
		u.waiting = run
		return Run{}, nil
	case len(f.Payload) == 0 || len(f.Payload) > u.missing:
		return Run{}, Errorf(BadFrame, "a segment has %d bytes, and its message lacks %d", len(f.Payload), u.missing)
	}
	if arrived := len(u.partial) + len(f.Payload); arrived > cap(u.partial) {
		likely := min(u.joined, 16*arrived) // two full frames vouch for a few MiB, if the last message was as large
		u.partial = grow.Towards(u.partial, len(u.partial)+u.missing, max(arrived, likely))
	}
	u.partial = append(u.partial, f.Payload...)
	if u.missing -= len(f.Payload); u.Partial() {
		return Run{}, nil
	}
	run := u.waiting
	u.decode(&run.Messages[len(run.Messages)-1], u.partial, time.Now())
	u.waiting, u.partial, u.joined = Run{}, nil, len(u.partial)
	return run, nil
}

// prefix is what stands before a record's data. Address and stream carry over from the record before.
type prefix struct {
	flags           byte
	address, stream string
	seq             uint64
	failures        int
	length          int
}

func (p *prefix) read(c *coder) {
	p.seq, p.failures = 0, 0
	if rest := c.data[c.at:]; len(rest) >= 5 && rest[0]&^alike == 0 {
		p.flags, p.length, c.at = rest[0], int(binary.BigEndian.Uint32(rest[1:])), c.at+5
		return
	}
	if number(c, 1, &p.flags); p.flags&^allRecordFlags != 0 {
		c.fail("a record has unknown flags")
	}
	if p.flags&hasAddress != 0 {
		c.text(&p.address, MaxText)
	}
	if p.flags&hasStream != 0 {
		c.text(&p.stream, MaxText)
	}
	if p.flags&hasPosition != 0 {
		number(c, 8, &p.seq)
	}
	if p.flags&hasFailures != 0 {
		number(c, 4, &p.failures)
	}
	number(c, 4, &p.length)
}

// count checks the records' prefixes, and returns how many there are.
func (u *Unpacker) count(c *coder) (n int) {
	for p := (prefix{}); c.at < len(c.data) && c.problem == ""; n++ {
		switch p.read(c); {
		case p.length < 0 || p.length > maxRecord(u.MaxMessageSize):
			c.fail("a message is past the connection's size limit")
		case p.flags&alike != 0 && (n == 0 || p.length > len(c.data)-c.at):
			c.fail("a record that is a body alone must follow another, and end in its frame")
		default:
			c.at += min(p.length, len(c.data)-c.at)
		}
	}
	return n
}

func (u *Unpacker) records(f Frame) (Run, error) {
	run, c := Run{Held: f.Flags&Held != 0}, coder{data: f.Payload}
	if number(&c, 8, &run.First); run.First == 0 || run.First > MaxNumber {
		c.fail("the first number is out of range")
	}
	start := c.at
	n := u.count(&c)
	if n == 0 {
		c.fail("there is no record")
	}
	if c.problem == "" {
		c.at, run.Messages = start, make([]message.Message, n)
		u.fill(&run, &c)
	}
	if c.problem != "" {
		return Run{}, Errorf(BadFrame, "a data frame, at offset %d of its payload: %s", c.at, c.problem)
	}
	return run, nil
}

func (u *Unpacker) fill(run *Run, c *coder) {
	p, now := prefix{address: u.Address}, time.Now()
	var model *message.Message
	for i := range run.Messages {
		p.read(c)
		m, data := &run.Messages[i], c.take(min(p.length, len(c.data)-c.at))
		if m.Address, run.Size = p.address, run.Size+p.length; p.seq != 0 {
			m.Position = message.Position{Stream: p.stream, Seq: p.seq}
		}
		if p.failures > 0 {
			if run.Failures == nil {
				run.Failures = make([]int, len(run.Messages))
			}
			run.Failures[i] = p.failures
		}
		switch {
		case len(data) < p.length:
			u.missing, u.partial = p.length-len(data), slices.Clip(data)
		case p.flags&alike == 0:
			if u.decode(m, data, now); len(data)-len(m.Body.Data) <= maxModelHead && m.Fault == nil && flat(&m.Body) {
				model = m
			} else {
				model = nil
			}
		case model == nil:
			m.Body, m.Fault = message.Binary(data), message.Faultf(message.ReasonHeader, "the message takes its headers from one that cannot lend them")
		default:
			m.Headers, m.Properties, m.Key = model.Headers, model.Properties, model.Key
			m.Body.Kind, m.Body.CCSID, m.Body.Encoding, m.Body.Data = model.Body.Kind, model.Body.CCSID, model.Body.Encoding, data
			if !flat(&m.Body) {
				m.Body.Kind = message.BytesBody
			}
			u.checkSize(m)
		}
	}
}

func (u *Unpacker) decode(m *message.Message, data []byte, now time.Time) {
	decoded, ok := u.last.recall(data)
	if !ok {
		var err error
		if decoded, err = mq.Decode(data, mq.Options{}, now); err != nil {
			decoded = message.Message{Body: message.Binary(data), Fault: message.AsFault(err, message.ReasonHeader)}
		} else {
			u.last.remember(data, &decoded, now)
		}
	}
	decoded.Address, decoded.Position = m.Address, m.Position
	*m = decoded
	u.checkSize(m)
}

func (u *Unpacker) checkSize(m *message.Message) {
	if len(m.Body.Data) > u.MaxMessageSize && m.Fault == nil {
		m.Fault = message.Faultf(message.ReasonTooBig, "the body has %d bytes, and the connection's limit is %d", len(m.Body.Data), u.MaxMessageSize)
	}
}
