package wire

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// The flags of a record.
const (
	hasAddress = 1 << iota
	hasStream
	hasPosition
	hasFailures
	alike
	allRecordFlags = alike<<1 - 1
)

const (
	// maxModelHead bounds the headers that a record may borrow, and so how much a small frame can stand for.
	maxModelHead = 2048
	// largeBody is the size from which a body is not copied into a frame's buffer.
	largeBody = 32 << 10
)

// maxRecord is the longest MQ form under a limit, which holds for the body and again for the headers.
func maxRecord(limit int) int { return 2*limit + 64<<10 }

// Record is a message with what travels beside it.
type Record struct {
	Number   uint64
	Message  *message.Message
	Address  string
	Position message.Position
	Failures int
	Held     bool
}

// Chunk is a frame that waits to be written, or to be answered.
type Chunk struct {
	Frame
	// Last is the number of the last message that starts in it or before it, and Size the length of those that start in it.
	Last uint64
	Size int

	buffer *buffer
}

// release gives the chunk's memory back, once no write uses it.
func (c *Chunk) release() {
	if c.buffer != nil {
		buffers.Put(c.buffer)
	}
}

// Packer turns one conversation's messages into frames. It serves one goroutine at a time.
type Packer struct {
	Conversation uint16
	// Address is the conversation's.
	Address        string
	MaxMessageSize int
	// Lend lets chunks point into large bodies, and into the MQ forms that those arrived in.
	Lend bool
	// Chunks is what has been packed. Its owner removes from the front, and calls Seal before it touches the last.
	Chunks []Chunk

	open            bool // the last chunk takes more records
	address, stream string
	model           model
	scratch         []byte
}

// Seal makes the next message start a new chunk.
func (p *Packer) Seal() {
	if !p.open {
		return
	}
	p.open = false
	if c := &p.Chunks[len(p.Chunks)-1]; len(c.Payload) < MaxPayload/8 { // a small chunk must not pin a whole buffer
		c.Payload = bytes.Clone(c.Payload)
		c.release()
		c.buffer = nil
	}
}

// SealInPlace is Seal for a chunk that is released at once, and so may keep its buffer however small it is.
func (p *Packer) SealInPlace() { p.open = false }

// Add packs a message, and returns the bytes that it counts for. If it fails, nothing is packed.
func (p *Packer) Add(r *Record) (size int, fault *message.Fault) {
	m := r.Message
	switch {
	case len(m.Body.Data) > p.MaxMessageSize:
		return 0, message.Faultf(message.ReasonTooBig, "the body has %d bytes, and the connection's limit is %d", len(m.Body.Data), p.MaxMessageSize)
	case len(r.Address) > MaxText || len(r.Position.Stream) > MaxText:
		return 0, message.Faultf(message.ReasonUnknownAddress, "an address or a stream's name takes at most %d bytes", MaxText)
	}
	small := len(m.Body.Data) < largeBody
	described := small && p.model.describes(m)
	if described && p.fits(r, len(m.Body.Data)) {
		p.append(r, alike, m.Body.Data, nil)
		return len(m.Body.Data), nil
	}
	if len(p.model.head) > 0 && m.Original.Format != string(mq.MQ) && (described || small && p.model.follow(m)) {
		p.scratch = append(append(p.scratch[:0], p.model.head...), m.Body.Data...)
		if !p.fits(r, len(p.scratch)) {
			p.start(r)
		}
		p.append(r, 0, p.scratch, nil)
		return len(p.scratch), nil
	}
	form, body, err := p.encode(m)
	if size = len(form) + len(body); err != nil {
		return 0, message.AsFault(err, message.ReasonHeader)
	} else if size > maxRecord(p.MaxMessageSize) {
		return 0, message.Faultf(message.ReasonTooBig, "the message takes %d bytes, and the connection's limit is %d", size, maxRecord(p.MaxMessageSize))
	}
	if !p.fits(r, size) {
		p.start(r)
	}
	p.append(r, 0, form, body)
	p.model.become(m, size, form)
	return size, nil
}

// encode returns the MQ form in two parts. The first is valid until the next call, and the second for good.
func (p *Packer) encode(m *message.Message) (form, body []byte, err error) {
	switch arrived := m.Original.Format == string(mq.MQ); {
	case len(m.Body.Data) < largeBody:
	case arrived && p.Lend && !expires(m):
		return nil, m.Original.Data, nil
	case !arrived && verbatim(m):
		head := m.Edit()
		if body, head.Body.Data = m.Body.Data, m.Body.Data[:0]; !p.Lend {
			body = bytes.Clone(body)
		}
		m = &head
	}
	if form, err = mq.Append(p.scratch[:0], m, mq.Options{}, time.Now()); len(form) > largeBody && body == nil {
		p.scratch = nil // chunks will point into it
		return nil, form, err
	}
	p.scratch = form
	return form, body, err
}

func (p *Packer) fits(r *Record, size int) bool {
	const mostFixed = 1 + 2 + 2 + 8 + 4 + 4
	const full = MaxPayload - 2*HeaderSize // with its header and the next, a frame then fills the reader's pages exactly
	if !p.open {
		return false
	}
	c := &p.Chunks[len(p.Chunks)-1]
	return c.Last+1 == r.Number && r.Held == (c.Flags == Held) && size < largeBody &&
		len(c.Payload)+mostFixed+len(r.Address)+len(r.Position.Stream)+size <= full
}

func (p *Packer) start(r *Record) {
	p.Seal()
	c := Chunk{Frame: Frame{Type: TypeData, Conversation: p.Conversation}, buffer: buffers.Get().(*buffer)}
	if c.Payload = binary.BigEndian.AppendUint64(c.buffer[:0], r.Number); r.Held {
		c.Flags = Held
	}
	p.Chunks, p.open, p.address, p.stream = append(p.Chunks, c), true, p.Address, ""
}

func (p *Packer) append(r *Record, flags byte, data, more []byte) {
	c := &p.Chunks[len(p.Chunks)-1]
	at, b := len(c.Payload), append(c.Payload, 0)
	if r.Address != p.address {
		flags, p.address, b = flags|hasAddress, r.Address, appendText(b, r.Address)
	}
	if r.Position.Seq != 0 {
		if r.Position.Stream != p.stream {
			flags, p.stream, b = flags|hasStream, r.Position.Stream, appendText(b, r.Position.Stream)
		}
		flags, b = flags|hasPosition, binary.BigEndian.AppendUint64(b, r.Position.Seq)
	}
	if r.Failures > 0 {
		flags, b = flags|hasFailures, binary.BigEndian.AppendUint32(b, uint32(r.Failures))
	}
	size := len(data) + len(more)
	b[at], c.Last, c.Size = flags, r.Number, c.Size+size
	b = binary.BigEndian.AppendUint32(b, uint32(size))
	if len(b)+len(data) > MaxPayload {
		data, more = nil, slices.Concat(data, more)
	}
	if c.Payload = append(b, data...); len(more) == 0 {
		return
	}
	n := min(len(more), MaxPayload-len(c.Payload))
	c.Tail = more[:n]
	p.Seal()
	for segment := range slices.Chunk(more[n:], MaxPayload) {
		p.Chunks = append(p.Chunks, Chunk{Frame: Frame{Type: TypeSegment, Conversation: p.Conversation, Tail: segment}, Last: r.Number})
	}
}

func appendText(dst []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}
