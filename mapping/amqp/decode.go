package amqp

import (
	"math"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// Decoder reads messages. The zero Decoder is ready; it serves one goroutine.
type Decoder struct {
	// Vetted says that the messages' fields will be checked. One with a hint then has no Original, since its
	// bytes could show a reader fields that the hint hides from the check.
	Vetted bool

	sections
	labels
	headers, extras, scratch message.Fields
	destinations, replies    places
	slab                     message.Slab
}

// labels is what the annotations say about other fields.
type labels struct {
	to, replyTo message.PlaceKind
	kind        message.Kind
	hasKind     bool
	differs     bool // the bytes hold what the message does not, and must not be used again
	routingKey  string
}

// Decode sets m to the message in data, which it keeps views into. now is in Unix milliseconds.
// Bytes that are no message give one with a Fault. m.Address is where the message says that it was sent.
func (d *Decoder) Decode(m *message.Message, data []byte, now int64) {
	d.slab.Pin(len(data))
	fault := d.read(data, false)
	reusable := fault == nil && d.conforms()
	if fault == nil {
		fault = d.decode(m, now)
	}
	if fault != nil {
		*m = message.Message{Body: message.Binary(data), Fault: fault}
	} else if reusable && !d.differs {
		m.Original = message.Original{Format: Format, Data: data}
	}
	if len(data) > largeSize {
		*d = Decoder{Vetted: d.Vetted}
	}
}

func (d *Decoder) decode(m *message.Message, now int64) *message.Fault {
	d.headers, d.extras, d.labels = d.headers[:0], d.extras[:0], labels{}
	d.readAnnotations()
	contentType := d.properties[contentTypeField].Str()
	if d.body.kind == wire.Data && contentType == javaObject && (!d.hasKind || d.kind == message.ObjectBody) {
		d.properties[contentTypeField] = message.Value{} // the body's kind says it
	}
	d.readHeader(now)
	if fault := d.readProperties(); fault != nil {
		return fault
	}
	for _, f := range d.footer {
		d.extra(FooterPrefix+f.Name, f.Value)
	}

	*m = message.Message{Headers: d.headers, Properties: d.scratch[:0], Address: d.routingKey}
	if m.Address == "" {
		m.Address = d.properties[toField].Str()
	}
	notes := (&carry.Carrier{}).Unpack(m, d.application)
	d.differs = d.Vetted && notes != carry.Notes{}
	if key := notes.Get(keyNote); key != "" {
		d.dropKey(m, message.StringValue(key))
	}
	restorePlaces(m, notes)
	m.Body = d.readBodyAs(notes, contentType)
	d.headers, d.scratch = m.Headers, append(m.Properties, d.extras...)
	if len(d.scratch) > message.MaxFields {
		return message.Faultf(message.ReasonHeader, "AMQP message: %d properties are more than the limit of %d", len(d.scratch), message.MaxFields)
	}
	m.Headers, m.Properties = d.slab.Copy(d.headers), d.slab.Copy(d.scratch)
	return nil
}

// dropKey takes out what Encoder.placeKey put in.
func (d *Decoder) dropKey(m *message.Message, key message.Value) {
	if m.Headers.Get(message.MessageID).Equal(key) {
		m.Headers, m.Properties = d.headers.Without(message.MessageID), m.Properties[:0]
		(&carry.Carrier{}).Unpack(m, d.application)
	} else if len(m.Properties) > 0 && m.Properties[0].Value.Equal(key) {
		m.Properties = m.Properties[1:]
	}
	d.differs = true
}

func (d *Decoder) set(header string, v message.Value) {
	d.headers = append(d.headers, message.Field{Name: header, Value: v})
}

func (d *Decoder) extra(property string, v message.Value) {
	d.extras = append(d.extras, message.Field{Name: property, Value: v})
}

func (d *Decoder) readAnnotations() {
	for _, f := range d.annotations {
		if !d.label(f) {
			d.extra(AnnotationPrefix+f.Name, f.Value)
		}
	}
}

// label takes in an annotation that stands for a field of the model, and reports whether it was one.
func (d *Decoder) label(f message.Field) bool {
	n, whole := f.Value.Int()
	switch f.Name {
	case typeAnnotation:
		if d.hasKind = whole && n >= 0 && n < int64(len(jmsTypes)); d.hasKind {
			d.kind = jmsTypes[n]
		}
		return d.hasKind
	case destinationAnnotation, oldDestAnnotation:
		d.to = placeKind(f.Value)
		return d.to != ""
	case replyAnnotation, oldReplyAnnotation:
		d.replyTo = placeKind(f.Value)
		return d.replyTo != ""
	case deliveryTimeAnnotation:
		if whole && len(d.headers) == 0 {
			d.set(message.DeliveryTime, message.LongValue(n))
			return true
		}
	case routingKeyAnnotation:
		d.routingKey = f.Value.Str()
		return true
	case exchangeAnnotation:
		return true
	}
	return false
}

func (d *Decoder) readHeader(now int64) {
	mode := int64(message.NonPersistent)
	if d.header[durableField].Bool() {
		mode = message.Persistent
	}
	d.set(message.DeliveryMode, message.LongValue(mode))
	if n, ok := d.header[priorityField].Int(); ok {
		d.set(message.Priority, message.LongValue(min(max(n, 0), math.MaxUint8)))
	}
	// IBM MQ writes the largest ttl for a message that never expires.
	if at, _ := d.properties[expiryField].Int(); at != 0 {
		d.set(message.Expiration, message.LongValue(at))
	} else if ttl, _ := d.header[ttlField].Int(); ttl > 0 && ttl < math.MaxUint32 {
		d.set(message.Expiration, message.LongValue(now+ttl))
	}
	if n, _ := d.header[deliveryCountField].Int(); n > 0 {
		d.extra(message.DeliveryCount, message.IntValue(int32(min(n, math.MaxInt32-1)+1)))
	}
}

func (d *Decoder) readProperties() *message.Fault {
	for field := range d.properties {
		if v := &d.properties[field]; v.Present() && !d.readProperty(field, *v) {
			return message.Faultf(message.ReasonHeader, "AMQP message, properties: %s cannot be a %v", propertyFieldNames[field], v.Type())
		}
	}
	return nil
}

// readProperty maps one field of the properties section, and reports whether its type is one that it can have.
func (d *Decoder) readProperty(field int, v message.Value) bool {
	text := message.StringValue(v.Str())
	n, whole := v.Int()
	switch field {
	case messageIDField:
		d.set(message.MessageID, v)
		return message.ValidHeader(message.MessageID, v)
	case correlationIDField:
		d.set(message.CorrelationID, v)
		return message.ValidHeader(message.CorrelationID, v)
	case userIDField:
		if !utf8.ValidString(v.Str()) {
			d.extra(message.UserID, v)
		} else if v.Str() != "" { // Proton writes an empty one for none
			d.extra(message.UserID, text)
		}
		return v.Type() == message.Bytes || v.Type() == message.String
	case expiryField:
		return whole
	case creationField:
		d.set(message.SentTime, message.LongValue(n))
		return whole
	case groupSequenceField:
		d.extra(message.GroupSeq, message.IntValue(int32(n)))
		return whole
	case toField:
		d.set(message.Destination, message.StringValue(d.destinations.join(v.Str(), d.to)))
	case replyToField:
		d.set(message.ReplyTo, message.StringValue(d.replies.join(v.Str(), d.replyTo)))
	case subjectField:
		d.set(message.JMSType, text)
	case contentTypeField:
		d.set(message.ContentType, text)
	case contentEncodingField:
		d.extra(ContentEncoding, text)
	case groupIDField:
		d.extra(message.GroupID, text)
	case replyToGroupField:
		d.extra(ReplyToGroupID, text)
	}
	return v.Type() == message.String || v.Type() == message.Symbol
}

// restorePlaces applies the notes that stand in for destination annotations. m.Headers is still the decoder's own.
func restorePlaces(m *message.Message, notes carry.Notes) {
	if notes == (carry.Notes{}) {
		return
	}
	for i, f := range m.Headers {
		uri := ""
		switch f.Name {
		case message.Destination:
			uri = notes.Get(destinationNote)
		case message.ReplyTo:
			if noted := notes.Get(replyNote); message.ParsePlace(noted).Name == f.Value.Str() {
				uri = noted
			}
		}
		if uri != "" {
			m.Headers[i].Value = message.StringValue(uri)
		}
	}
}

// readBodyAs gives the body the first kind that fits it: the hint's, the annotation's, or the one that its section implies.
func (d *Decoder) readBodyAs(notes carry.Notes, contentType string) message.Body {
	var b message.Body
	kind, fits := message.ParseKind(notes.Get(bodyNote))
	if fits {
		b, fits = d.body.body(kind)
	}
	if !fits && d.hasKind {
		b, fits = d.body.body(d.kind)
	}
	if !fits {
		b, _ = d.body.body(d.body.inferredKind(contentType))
	}
	notes.Charset(&b)
	b = honest(b)
	if usual := usualSection(b); usual.kind != d.body.kind && d.body.value.Type() > message.Null {
		if other, ok := usual.as(d.body.name(), b.Kind); ok && other.value.Type() == d.body.value.Type() {
			d.extra(BodySection, message.StringValue(d.body.name()))
		}
	}
	return b
}
