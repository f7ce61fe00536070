package wire

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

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

// Release gives the chunk's memory back, once no write uses it.
func (c *Chunk) Release() {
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
	// Lend lets chunks point into large bodies.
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
		c.Release()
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
	if len(m.Body.Data) >= largeBody && verbatim(m) && m.Original.Format != string(mq.MQ) {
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

// verbatim reports whether the MQ form of m is headers that do not depend on the body's bytes, and then those bytes.
func verbatim(m *message.Message) bool {
	return flat(&m.Body) && !slices.ContainsFunc(m.Properties, func(f message.Field) bool {
		return strings.HasPrefix(f.Name, "JMS_IBM_") // it may convert the body, or declare headers in it
	})
}

// flat reports whether a body is bytes, or text that is not null and is what its label says.
func flat(b *message.Body) bool {
	return b.Kind == message.BytesBody || b.Kind == message.TextBody && b.Data != nil && (!b.IsUTF8() || utf8.Valid(b.Data))
}

// model is the fields of the last message that was written in full. The next need not repeat them.
type model struct {
	usable              bool
	headers, properties message.Fields
	kind                message.Kind
	ccsid, encoding     int32
	head                []byte // their MQ form, unless that changes with time
	ours                bool   // head is not a form that arrived, which may have its id anywhere
}

func (o *model) become(m *message.Message, size int, form []byte) {
	o.usable = size-len(m.Body.Data) <= maxModelHead && m.Key == nil && verbatim(m) &&
		!slices.ContainsFunc(m.Headers, changeable) && !slices.ContainsFunc(m.Properties, changeable)
	if o.usable {
		o.headers, o.properties = append(o.headers[:0], m.Headers...), append(o.properties[:0], m.Properties...)
		o.kind, o.ccsid, o.encoding = m.Body.Kind, m.Body.CCSID, m.Body.Encoding
		o.ours = m.Original.Format != string(mq.MQ)
		if o.head = o.head[:0]; len(form) == size && !expires(m) {
			o.head = append(o.head, form[:size-len(m.Body.Data)]...)
		}
	}
}

func expires(m *message.Message) bool { return m.Headers.Get(message.Expiration).Present() }

// changeable reports whether the field points into memory that its sender may use again.
func changeable(f message.Field) bool {
	t := f.Value.Type()
	return t.Compound() || t != message.String && len(f.Value.Str()) > 0
}

func (o *model) describes(m *message.Message) bool {
	b := &m.Body
	return o.usable && m.Key == nil && b.Kind == o.kind && b.CCSID == o.ccsid && b.Encoding == o.encoding &&
		slices.EqualFunc(o.headers, m.Headers, sameField) && slices.EqualFunc(o.properties, m.Properties, sameField) && flat(b)
}

// follow takes m's id, if nothing else tells m from the model and the MQMD alone holds both ids.
func (o *model) follow(m *message.Message) bool {
	at := slices.IndexFunc(o.headers, isID)
	if !o.usable || !o.ours || at < 0 || at >= len(m.Headers) {
		return false
	}
	before := o.headers[at].Value
	o.headers[at].Value = m.Headers[at].Value
	if o.describes(m) {
		_, was := mq.PlainID(before)
		if id, is := mq.PlainID(m.Headers[at].Value); was && is {
			*mq.MsgID(o.head) = id
			return true
		}
	}
	o.headers[at].Value = before
	return false
}

func isID(f message.Field) bool { return f.Name == message.MessageID }

func sameField(a, b message.Field) bool { return a.Name == b.Name && a.Value.Equal(b.Value) }
