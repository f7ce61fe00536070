// Package message is the one model that every protocol maps to and from.
//
// A message is immutable once it is handed on, and so are the bytes it points into: routes share it, and decoders
// keep views into the buffers they read. The garbage collector owns those buffers; nobody reuses one.
package message

import "slices"

// Limits on one message. Every decoder refuses more.
const (
	MaxFields = 65535 // properties
	MaxDepth  = 64    // compound values inside one another
)

// UTF8 is the CCSID of UTF-8.
const UTF8 = 1208

// Message is one message with all of its fields.
type Message struct {
	// Headers holds the header fields listed in this package, each at most once, in any order.
	Headers Fields
	// Properties are ordered, and names may repeat. As in JMS, they include JMSX* and the providers' JMS_* fields.
	Properties Fields
	// Key is nil when there is none.
	Key  []byte
	Body Body

	// Address is the queue or topic that the message was read from, and Partition the stream within it.
	Address   string
	Partition int32
	// Position is set by sources that can deliver a stream again under the same numbers.
	Position Position
	// Terms is what the engine asked a disk queue to remember beside the message.
	Terms string
	// Original is the form in which the message arrived, for as long as nothing has changed it.
	Original Original
	// Fault says why the message could not be decoded. Body then holds the bytes that arrived.
	Fault *Fault
}

// Position identifies a message for good. Seq rises along a stream, from 1 or more, and may leave gaps.
// A stream whose numbers start again (a topic or queue made anew, a channel reset) must get a new name,
// or its messages would be taken for repeats.
type Position struct {
	Stream string
	Seq    uint64
}

// Original is a message as it arrived. A target of the same format sends Data again in place of encoding.
type Original struct {
	Format string
	Data   []byte
}

// Edit returns a copy whose fields may be replaced. The slices are still shared: change them through With and Without.
func (m *Message) Edit() Message {
	edited := *m
	edited.Original = Original{}
	return edited
}

// Size is about the number of bytes that the message takes on a wire.
func (m *Message) Size() int {
	n := len(m.Key) + len(m.Body.Data) + m.Headers.size() + m.Properties.size()
	if m.Body.Value.Present() {
		n += sizeOf(m.Body.Value)
	}
	return n
}

// Kind is a body's JMS class. The numbers are part of the binary form.
type Kind uint8

// The kinds of body.
const (
	NoBody     Kind = iota // also a Kafka tombstone
	TextBody               // Data in CCSID; nil Data is null text
	BytesBody              // Data
	MapBody                // Value, a Map
	StreamBody             // Value, a List
	ObjectBody             // Value if present (any other AMQP value), else Java-serialized Data
)

var kindNames = [...]string{"none", "text", "bytes", "map", "stream", "object"}

func (k Kind) String() string { return kindNames[k] }

// ParseKind returns the kind of that name.
func ParseKind(name string) (kind Kind, ok bool) {
	i := slices.Index(kindNames[:], name)
	return Kind(max(0, i)), i >= 0
}

// Body is a message's content.
type Body struct {
	Kind Kind
	// CCSID is the character set that Data is really in. Zero means UTF-8 for text, and unknown for bytes.
	CCSID int32
	// Encoding is the MQ encoding of the numbers (and UTF-16) in Data. Zero means big-endian.
	Encoding int32
	Data     []byte
	Value    Value
}

// Text returns a body of UTF-8 text.
func Text(s string) Body { return Body{Kind: TextBody, Data: StringValue(s).Data()} }

// Binary returns a body of bytes that shares b.
func Binary(b []byte) Body { return Body{Kind: BytesBody, Data: b} }

// IsUTF8 reports whether the body is text labelled as UTF-8.
func (b Body) IsUTF8() bool { return b.Kind == TextBody && (b.CCSID == 0 || b.CCSID == UTF8) }
