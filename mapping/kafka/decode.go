package kafka

import (
	"encoding/binary"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// The formats of message.Original.
const (
	// recordFormat is a record's content. Its timestamp is the message's.
	recordFormat = "kafka"
	// timedFormat has the record's timestamp in 8 bytes before the content, since the message's differs.
	timedFormat = "kafka+time"
)

// carrier describes record headers, whose values are null or bytes. Bytes that are UTF-8 are read as a string.
func carrier() carry.Carrier {
	return carry.Carrier{Holds: holds, Repeats: true, Binary: true, NamesHeaders: true}
}

func holds(v message.Value) bool {
	return v.Type() == message.Null || v.Type() == headerValue(v.Data()).Type()
}

func headerValue(b []byte) message.Value {
	if b == nil {
		return message.NullValue()
	}
	return message.TextOrBytes(b)
}

// shownKind is the kind of body that a record is by itself.
func shownKind(null bool) message.Kind {
	if null {
		return message.NoBody
	}
	return message.BytesBody
}

// Decoder turns records into messages. The zero Decoder is ready; it serves one goroutine.
type Decoder struct {
	headers, properties message.Fields
	slab                message.Slab
}

// Decode sets m, which must be zero, from a record's timestamp and content (see Record.Append).
// m points into content. If that is malformed, m has a Fault and content as its body.
func (d *Decoder) Decode(m *message.Message, timestamp int64, content []byte) {
	r, fault := splitRecord(timestamp, content)
	if fault == nil {
		fault = d.readHeaders(r.headers, len(content))
	}
	if fault != nil {
		*m = message.Message{Key: r.Key, Body: message.Binary(content), Fault: fault}
		return
	}
	m.Key, m.Headers, m.Properties = r.Key, d.headers[:0], d.properties[:0]
	c := carrier()
	notes := c.Unpack(m, d.properties)
	m.Body = notes.Body(r.Value, shownKind(r.Value == nil))
	typeIBMProperties(m.Properties, notes)

	m.Original = message.Original{Format: recordFormat, Data: content}
	if m.Headers.Get(message.SentTime).Present() {
		timed := binary.BigEndian.AppendUint64(make([]byte, 0, 8+len(content)), uint64(timestamp))
		m.Original = message.Original{Format: timedFormat, Data: append(timed, content...)}
	} else if timestamp != NoTimestamp {
		m.Headers = append(m.Headers, message.Field{Name: message.SentTime, Value: message.LongValue(timestamp)})
	}
	d.headers = m.Headers
	d.slab.Pin(len(content))
	m.Headers, m.Properties = d.slab.Copy(m.Headers), d.slab.Copy(m.Properties)
	if len(m.Properties) > message.MaxFields {
		*m = message.Message{Key: r.Key, Body: message.Binary(content), Fault: tooManyHeaders(int64(len(m.Properties)))}
	}
}

// readHeaders fills d.properties from the last bytes of a record of that size.
func (d *Decoder) readHeaders(b []byte, size int) *message.Fault {
	count, width := binary.Varint(b)
	if width <= 0 || count < 0 {
		return message.Faultf(message.ReasonHeader, "the header count at byte %d is malformed", size-len(b))
	}
	if count > carry.MaxFields {
		return tooManyHeaders(count)
	}
	b, d.properties = b[width:], d.properties[:0]
	for i := range count {
		name, rest, _ := cutBytes(b)
		value, rest, ok := cutBytes(rest)
		if !ok || name == nil {
			return message.Faultf(message.ReasonHeader, "header %d at byte %d does not fit the record", i+1, size-len(b))
		}
		b, d.properties = rest, append(d.properties, message.Field{Name: message.View(name), Value: headerValue(value)})
	}
	if len(b) > 0 {
		return message.Faultf(message.ReasonHeader, "the record goes on at byte %d, after its last header", size-len(b))
	}
	return nil
}

func tooManyHeaders(count int64) *message.Fault {
	return message.Faultf(message.ReasonHeader, "the record has %d headers, and the limit is %d", count, message.MaxFields)
}
