package mqtt

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// Decoder turns content into messages. The zero Decoder reads MQTT 5. It serves one goroutine.
type Decoder struct {
	// PayloadOnly selects MQTT 3.1.1.
	PayloadOnly bool
	// Hop is set by each Decode.
	Hop Hop

	slab                message.Slab
	headers, properties message.Fields
}

// Hop is what a PUBLISH says to the next peer alone.
type Hop struct {
	Alias uint16
	// Aliased and Identified say that there was a topic alias, and a subscription identifier.
	Aliased, Identified bool
	// Breach is what is wrong with the content. If it could be read all the same, the message has no Fault.
	Breach error
}

// natives holds the properties that have a place of their own.
type natives struct {
	seen                            uint64 // by identifier
	text                            bool
	seconds                         uint32
	alias                           uint16
	contentType, reply, correlation string
	// disputed says that some broker would refuse a value that this one passed on.
	disputed bool
	breach   error
}

func (n *natives) has(id byte) bool { return n.seen&(1<<id) != 0 }

// Expect says how many messages come next, so that they share no memory with earlier ones, and take no more than they need.
func (d *Decoder) Expect(messages int) {
	d.slab.Expect(messages * max(1, len(d.headers)+len(d.properties)))
}

// Decode maps what follows the topic and packet identifier in a PUBLISH that arrived at now, in Unix milliseconds.
// The message keeps views of content. If content is malformed, the message has a Fault.
func (d *Decoder) Decode(content []byte, retain bool, now int64) message.Message {
	m := message.Message{Headers: d.headers[:0], Properties: d.properties[:0], Body: message.Binary(content)}
	d.Hop = Hop{}
	var err error
	if !d.PayloadOnly {
		err = d.decode(&m, content, now)
	}
	if retain && !m.Properties.Get(message.Retain).Present() {
		m.Properties = append(m.Properties, message.Field{Name: message.Retain, Value: message.BoolValue(true)})
	} else if retain {
		m.Properties = m.Properties.With(message.Retain, message.BoolValue(true))
	}
	if err == nil && len(m.Properties) > message.MaxFields {
		err = errTooMany
	}
	if err != nil {
		d.Hop.Breach = err
		return message.Message{Body: message.Binary(content), Fault: message.Faultf(message.ReasonHeader, "MQTT PUBLISH: %v", err)}
	}
	d.headers, d.properties = m.Headers, m.Properties
	d.slab.Pin(len(content))
	m.Headers, m.Properties = d.slab.Copy(m.Headers), d.slab.Copy(m.Properties)
	return m
}

var errTooMany = fmt.Errorf("more than %d user properties", message.MaxFields)

func (d *Decoder) decode(m *message.Message, content []byte, now int64) error {
	properties, payload, err := split(content)
	if err != nil {
		return err
	}
	var n natives
	users := m.Properties
	for at := 0; at < len(properties); {
		p, err := readProperty(properties[at:], inPublish)
		if err == nil {
			err = n.take(p)
		}
		if err != nil {
			return fmt.Errorf("offset %d of the properties: %w", at, err)
		}
		if p.id == userProperty {
			if len(users) == carry.MaxFields {
				return errTooMany
			}
			users = append(users, message.Field{Name: p.name, Value: message.StringValue(p.value)})
		}
		at += p.size
	}
	if content[0] >= 0x80 && Padded(content) {
		n.breach = ErrPadded
	}
	d.Hop = Hop{n.alias, n.has(topicAlias), n.has(SubscriptionID), n.breach}
	m.Properties = users[:0]
	notes := n.restore(m, users, now)
	shown := message.BytesBody
	if n.text {
		shown = message.TextBody
	}
	m.Body = notes.Body(payload, shown)
	if mislabelled := n.text && m.Body.Kind == message.BytesBody; !n.disputed && !mislabelled {
		m.Original = message.Original{Format: Format, Data: content}
	}
	return nil
}

func (n *natives) take(p property) error {
	if n.has(p.id) && p.id != userProperty && p.id != SubscriptionID {
		return fmt.Errorf("property %d %w", p.id, ErrRepeated)
	}
	n.seen |= 1 << p.id
	legal := true
	switch p.id {
	case payloadFormat:
		n.text, n.disputed = p.value[0] == 1, n.disputed || p.value[0] > 1
	case expiryInterval:
		n.seconds = p.number()
	case topicAlias:
		n.alias = uint16(p.number())
	case correlationData:
		n.correlation = p.value
	case contentType:
		n.contentType, legal = p.value, Legal(p.value)
	case responseTopic:
		n.reply, legal = p.value, CheckTopic(p.value) == nil
	case userProperty:
		legal = Legal(p.name) && Legal(p.value)
	}
	if !legal {
		if n.disputed = true; !utf8.ValidString(p.name) || !utf8.ValidString(p.value) {
			return errors.New("a string is not UTF-8")
		}
		if err := p.check(); err != nil {
			n.breach = err
		} else if p.id == responseTopic && p.value != "" && !IsTopic(p.value) {
			n.breach = ErrWildcard
		}
	}
	return nil
}

// restore fills in m's fields. A native place wins over a user property of its field's name, except that
// a carried JMSExpiration is the exact form of the expiry interval.
func (n *natives) restore(m *message.Message, users message.Fields, now int64) carry.Notes {
	if n.has(contentType) {
		addHeader(m, message.ContentType, message.StringValue(n.contentType))
	}
	if n.has(responseTopic) {
		addHeader(m, message.ReplyTo, message.StringValue(message.Place{Kind: message.Topic, Name: n.reply}.String()))
	}
	if n.has(correlationData) {
		addHeader(m, message.CorrelationID, message.FromData(correlationType(n.correlation), message.StringValue(n.correlation).Data()))
	}
	native := len(m.Headers)
	notes := userProperties.Unpack(m, users)
	for i := range native {
		if v, noted := n.noted(m.Headers[i].Name, notes); noted {
			m.Headers[i].Value = v
		}
	}
	if n.has(expiryInterval) && !m.Headers.Get(message.Expiration).Present() {
		// A broker counts down in whole seconds, so one that sends 0 has found the message still alive.
		addHeader(m, message.Expiration, message.LongValue(now+1000*int64(max(n.seconds, 1))))
	}
	return notes
}

// noted returns the exact value of a native header field, if there is a note that fits it.
func (n *natives) noted(name string, notes carry.Notes) (message.Value, bool) {
	switch name {
	case message.ReplyTo:
		uri := notes.Get(replyNote)
		return message.StringValue(uri), uri != "" && message.ParsePlace(uri).Name == n.reply && utf8.ValidString(uri)
	case message.CorrelationID:
		t := message.ParseType(notes.Get(correlationNote))
		if t == message.Bytes || t == message.ULong || t == message.UUID || t == message.String && utf8.ValidString(n.correlation) {
			v, err := message.ParseValue(t, n.correlation)
			return v, err == nil
		}
	}
	return message.Value{}, false
}

func addHeader(m *message.Message, name string, v message.Value) {
	m.Headers = append(m.Headers, message.Field{Name: name, Value: v})
}
