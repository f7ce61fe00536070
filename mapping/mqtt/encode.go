package mqtt

import (
	"encoding/binary"
	"math"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// Content is what a PUBLISH holds of a message.
type Content struct {
	Retain bool
	// Properties is empty for MQTT 3.1.1. For MQTT 5 it starts with its length, and is valid until the next Encode.
	Properties []byte
	// Payload may share the message's body.
	Payload []byte
}

// Encoder turns messages into content, reusing its memory. The zero Encoder writes MQTT 5. It serves one goroutine.
type Encoder struct {
	// PayloadOnly selects MQTT 3.1.1.
	PayloadOnly bool
	// NoRetain keeps the retain flag off. A message's wish for it travels like any other property.
	NoRetain bool
	// AlwaysRetain sets the flag on every message.
	AlwaysRetain bool
	// SubscriptionIDs are added to the properties.
	SubscriptionIDs []uint32

	packer     carry.Packer
	properties []byte
	prefixed   []byte
}

// Encode maps m at the time now, in Unix milliseconds. An error is a *message.Fault.
func (e *Encoder) Encode(m *message.Message, now int64) (c Content, err error) {
	retained := m.Properties.Get(message.Retain).Bool()
	flagged := retained && !e.NoRetain
	c.Retain = flagged || e.AlwaysRetain
	e.properties, e.packer.Carrier = e.properties[:0], userProperties
	e.packer.Reset()
	switch {
	case e.PayloadOnly:
		c.Payload = e.packer.Payload(m.Body, m.Body.Kind)
		return c, nil
	case m.Original.Format == Format && flagged == retained:
		c.Payload, err = e.repeat(m, now)
	default:
		c.Payload, err = e.build(m, now, flagged)
	}
	if err != nil {
		return Content{}, message.AsFault(err, message.ReasonHeader)
	}
	for _, id := range e.SubscriptionIDs {
		e.properties = binary.AppendUvarint(append(e.properties, SubscriptionID), uint64(id))
	}
	e.prefixed = append(binary.AppendUvarint(e.prefixed[:0], uint64(len(e.properties))), e.properties...)
	c.Properties = e.prefixed
	return c, nil
}

// repeat copies the properties that arrived, apart from those that belong to one hop.
func (e *Encoder) repeat(m *message.Message, now int64) (payload []byte, err error) {
	rest, payload, err := split(m.Original.Data)
	for len(rest) > 0 {
		p, err := readProperty(rest, inPublish)
		if err != nil {
			return nil, err
		}
		switch p.id {
		case SubscriptionID, topicAlias:
		case expiryInterval:
			e.expiry(m, now)
		default:
			e.properties = append(e.properties, rest[:p.size]...)
		}
		rest = rest[p.size:]
	}
	return payload, err
}

func (e *Encoder) build(m *message.Message, now int64, flagged bool) (payload []byte, err error) {
	payload = e.body(m.Body)
	e.expiry(m, now)
	for _, f := range m.Headers {
		if !e.native(f) {
			e.packer.Header(f)
		}
	}
	e.packer.Key(m.Key)
	for _, f := range m.Properties {
		if flagged && f.Name == message.Retain {
			flagged = false
			continue
		}
		e.packer.Property(f)
	}
	fields, err := e.packer.Fields()
	for _, f := range fields {
		e.properties = AppendString(AppendString(append(e.properties, userProperty), f.Name), f.Value.Str())
	}
	return payload, err
}

func (e *Encoder) body(b message.Body) []byte {
	shown := message.BytesBody
	if b.IsUTF8() && utf8.Valid(b.Data) || b.Value.Present() {
		shown = message.TextBody
		e.properties = append(e.properties, payloadFormat, 1)
	}
	return e.packer.Payload(b, shown)
}

func (e *Encoder) expiry(m *message.Message, now int64) {
	if seconds, expires := m.Remaining(now, 1000, math.MaxUint32); expires {
		e.properties = binary.BigEndian.AppendUint32(append(e.properties, expiryInterval), uint32(seconds))
	}
}

// native puts a header field in its own place, if it has one and fits. Clients take an empty value for none.
func (e *Encoder) native(f message.Field) bool {
	var id byte
	var text string
	switch f.Name {
	case message.ContentType:
		id, text = contentType, f.Value.Str()
		if text == "" || !Legal(text) {
			return false
		}
	case message.ReplyTo:
		place := message.ParsePlace(f.Value.Str())
		id, text = responseTopic, place.Name
		if CheckTopic(text) != nil {
			return false
		}
		if place.Kind != message.Topic {
			e.packer.Note(replyNote, f.Value.Str())
		}
	case message.CorrelationID:
		id, text = correlationData, f.Value.Text()
		if text == "" || len(text) > MaxString {
			return false
		}
		if t := f.Value.Type(); t != correlationType(text) {
			e.packer.Note(correlationNote, t.String())
		}
	default:
		return false
	}
	e.properties = AppendString(append(e.properties, id), text)
	return true
}
