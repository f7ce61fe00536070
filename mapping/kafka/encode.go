package kafka

import (
	"encoding/binary"
	"time"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// A message's time is the record's only between these bounds. Retention goes by the record's time, so an old
// message would be deleted early, and brokers refuse a time that is an hour ahead of their own clock.
const (
	oldest = 24 * time.Hour
	newest = 10 * time.Minute
)

// Encoder turns messages into records. The zero Encoder is ready; it serves one goroutine.
type Encoder struct {
	// EmptyDeletes makes a tombstone of a message whose body is empty.
	EmptyDeletes bool
	// RawIDs writes a binary id as its bytes, which is how an asker that sent those knows its answer.
	RawIDs bool

	packer  carry.Packer
	headers []byte
}

// Reset ends the life of the records that Encode has returned, and reuses their memory.
func (e *Encoder) Reset() {
	const worthKeeping = 1 << 20
	if e.headers = e.headers[:0]; cap(e.headers) > worthKeeping {
		e.headers = nil
	}
}

// Encode returns the record for m at the time now (Unix milliseconds). It points into m, and is valid until Reset.
// An error is a *message.Fault.
func (e *Encoder) Encode(m *message.Message, now int64) (Record, error) {
	return e.encode(m, now, false)
}

// Restamp is Encode for a broker that refuses or would not keep the message's time, which then goes in a header.
func (e *Encoder) Restamp(m *message.Message, now int64) (Record, error) {
	return e.encode(m, now, true)
}

// Unchanged reports whether m is written as the record that it arrived as, time included.
func Unchanged(m *message.Message) bool {
	_, kept := original(m)
	return kept
}

func (e *Encoder) encode(m *message.Message, now int64, restamp bool) (Record, error) {
	body := m.Body
	deletes := e.EmptyDeletes && len(body.Data) == 0 && !body.Value.Present()
	if deletes {
		body = message.Body{}
	}
	r, kept := original(m)
	if !kept {
		var err error
		if r, err = e.build(m, body, now, restamp); err != nil {
			return r, err
		}
	}
	if deletes {
		r.Value = nil
	}
	return r, nil
}

// original returns the record that m arrived as, if there is one.
func original(m *message.Message) (r Record, ok bool) {
	timestamp, content := int64(NoTimestamp), m.Original.Data
	switch {
	case m.Original.Format == recordFormat:
		if sent, ok := m.Headers.Get(message.SentTime).Int(); ok {
			timestamp = sent
		}
	case m.Original.Format == timedFormat && len(content) >= 8:
		timestamp, content = int64(binary.BigEndian.Uint64(content)), content[8:]
	default:
		return r, false
	}
	r, fault := splitRecord(timestamp, content)
	return r, fault == nil
}

func (e *Encoder) build(m *message.Message, body message.Body, now int64, restamp bool) (Record, error) {
	r := Record{Timestamp: now, Key: m.Key}
	p := &e.packer
	p.Carrier = carrier()
	p.RawIDs = e.RawIDs
	p.Reset()
	for _, f := range m.Headers {
		sent, _ := f.Value.Int()
		if f.Name == message.SentTime && !restamp && sent > max(0, now-oldest.Milliseconds()) && sent <= now+newest.Milliseconds() {
			r.Timestamp = sent
		} else {
			p.Header(f)
		}
	}
	packProperties(p, m.Properties)
	r.Value = p.Payload(body, shownKind(body.Kind == message.NoBody))
	fields, err := p.Fields()
	if err != nil {
		return r, err
	}
	start := len(e.headers)
	e.headers = binary.AppendVarint(e.headers, int64(len(fields)))
	for _, f := range fields {
		var value []byte
		if f.Value.Type() != message.Null {
			value = f.Value.Data()
		}
		e.headers = appendBytes(appendBytes(e.headers, message.StringValue(f.Name).Data()), value)
	}
	r.headers = e.headers[start:]
	return r, nil
}
