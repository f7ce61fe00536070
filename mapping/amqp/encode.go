package amqp

import (
	"crypto/rand"
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// Encoder writes messages for one target. It serves one goroutine.
type Encoder struct {
	profile Profile
	sections
	packer carry.Packer
	// annotated holds the properties that became annotations or footers, whose keys must not repeat.
	annotated map[string]bool
	moved     bool // the body has left its usual section
	overtakes bool // the message would, if the broker saw its schedule
}

// NewEncoder returns an encoder for a target of that profile.
func NewEncoder(p Profile) *Encoder {
	e := &Encoder{profile: p, annotated: map[string]bool{}}
	e.packer.Carrier = carry.Carrier{Holds: simple, Legal: utf8.ValidString}
	if p.JMSNames {
		e.packer.Legal = isJMSName
	}
	return e
}

// Append appends m as it is sent on one hop. An error is a *message.Fault.
func (e *Encoder) Append(dst []byte, m *message.Message, hop Hop) ([]byte, error) {
	p, err := e.Lend(dst, m, hop)
	return append(p.Head, p.Tail...), err
}

// Lend is Append without a copy of the body: the Head is appended to dst, and the Tail points into m.
func (e *Encoder) Lend(dst []byte, m *message.Message, hop Hop) (wire.Payload, error) {
	e.overtakes = e.profile.ScheduledFirst && isDue(m, hop.Now)
	if m.Original.Format != Format || hop.Key != [16]byte{} || e.overtakes || e.profile.mayTakeForRepeat(m, hop.Address) || !e.reuse(m, hop.Address) {
		if err := e.build(m, hop); err != nil {
			return wire.Payload{Head: dst}, err
		}
	}
	if count := &e.header[deliveryCountField]; hop.Failures > 0 {
		*count = wire.UInt(uint32(min(count.Bits()+uint64(hop.Failures), math.MaxInt32)))
	}
	if ttl, expires := m.Remaining(hop.Now, 1, math.MaxUint32); expires {
		e.header[ttlField] = wire.UInt(uint32(ttl))
	}
	p := e.append(dst)
	if p.Len()-len(dst) > largeSize {
		*e = *NewEncoder(e.profile)
	}
	return p, nil
}

// reuse takes the sections from the bytes that m arrived in, and reports whether the target takes them.
func (e *Encoder) reuse(m *message.Message, address string) bool {
	p := &e.profile
	takesAnyBare := p.AnyUser && !p.TextAsData && !p.JMSNames // the decoder has seen that it conforms
	if e.read(m.Original.Data, takesAnyBare) != nil || !e.conforms() {
		return false
	}
	e.header = [headerFields]message.Value{
		durableField: e.header[durableField], priorityField: e.header[priorityField], deliveryCountField: e.header[deliveryCountField],
	}
	e.annotations = slices.DeleteFunc(e.annotations, func(f message.Field) bool {
		return f.Name == exchangeAnnotation || f.Name == routingKeyAnnotation
	})
	user := e.properties[userIDField]
	refused := func(f message.Field) bool { return !p.takesAnnotation(f.Name, f.Value) }
	return !slices.ContainsFunc(e.annotations, refused) && !slices.ContainsFunc(e.footer, refused) &&
		(!user.Present() || p.takesUser(user.Str())) &&
		p.takesID(e.properties[messageIDField]) && p.takesID(e.properties[correlationIDField]) &&
		(!p.NeedsTo || e.properties[toField].Str() == address) &&
		(!p.TextAsData || e.body.value.Type() != message.String) &&
		(!p.JMSNames || !slices.ContainsFunc(e.application, func(f message.Field) bool { return !isJMSName(f.Name) }))
}

// mayTakeForRepeat reports whether m is a dead letter with a publisher's own key, which the address may have seen:
// on another of our dead letters, or on m itself before Artemis moved it from there.
func (p *Profile) mayTakeForRepeat(m *message.Message, address string) bool {
	if p.KeyProperty == "" || !m.Properties.Get(p.KeyProperty).Present() {
		return false
	}
	address, _, _ = strings.Cut(address, "::") // keys are kept by address, whichever queue follows
	movedFromThere := func(f message.Field) bool {
		return (f.Name == amqpOrigin || f.Name == coreOrigin) && f.Value.Str() == address
	}
	return m.Properties.Get(message.ExceptionReason).Present() || slices.ContainsFunc(m.Properties, movedFromThere)
}

// isDue reports whether m is scheduled for a time that has come. A delay runs from when m was first sent, if it says.
func isDue(m *message.Message, now int64) bool {
	if at, ok := m.Headers.Get(message.DeliveryTime).Int(); ok {
		return at > 0 && at <= now
	}
	delay, ok := m.Properties.Get(deliveryDelay).Int()
	if !ok {
		return false
	}
	sent, _ := m.Headers.Get(message.SentTime).Int()
	return delay <= 0 || sent > 0 && delay <= now-sent
}

func (p *Profile) takesUser(user string) bool { return user != "" && (p.AnyUser || user == p.User) }

func (p *Profile) takesID(id message.Value) bool {
	return p.TakesID == nil || !id.Present() || p.TakesID(id)
}

// takesAnnotation is false for keys without "x-" too, which the standard reserves (3.2.10).
func (p *Profile) takesAnnotation(key string, v message.Value) bool {
	return !p.NoAnnotations && strings.HasPrefix(key, "x-") && wire.ASCII(key) && !slices.Contains(p.Reserved, key) &&
		(v.Type() == message.String || !slices.Contains(p.OnlyStrings, key))
}

func (e *Encoder) build(m *message.Message, hop Hop) error {
	e.reset()
	e.packer.Reset()
	clear(e.annotated)
	body := honest(m.Body)
	e.body, e.moved = usualSection(body), false
	if body.Value.Present() && !wire.Encodable(body.Value) {
		return message.Faultf(message.ReasonFormat,
			"the %v body holds a string that is not UTF-8, a symbol that is not ASCII, or an array of unlike values", body.Kind)
	}
	e.header[durableField] = message.BoolValue(true)
	if body.Kind == message.ObjectBody && e.body.kind == wire.Data {
		e.properties[contentTypeField] = wire.Symbol(javaObject)
	}
	if e.profile.NeedsTo {
		e.properties[toField] = message.StringValue(hop.Address)
	}
	if hop.Key != [16]byte{} {
		e.placeKey(hex.EncodeToString(hop.Key[:]))
	} else if e.profile.mayTakeForRepeat(m, hop.Address) {
		e.placeKey(rand.Text())
	}
	for _, f := range m.Headers {
		if !e.placeHeader(f, body.Kind) {
			e.packer.Header(f)
		}
	}
	for _, f := range m.Properties {
		if !strings.HasPrefix(f.Name, "JMS") || !e.placeProperty(f, body.Kind) {
			e.packer.Property(f)
		}
	}
	if e.profile.TextAsData {
		e.body, _ = e.body.as("data", body.Kind)
	}
	if encoding := &e.properties[contentEncodingField]; encoding.Present() && e.body.kind != wire.Data { // 3.2.4
		e.packer.Property(message.Field{Name: ContentEncoding, Value: message.StringValue(encoding.Str())})
		*encoding = message.Value{}
	}
	e.packer.Key(m.Key)
	e.labelBody(body)
	fields, err := e.packer.Fields()
	e.application = append(e.application, fields...)
	return err
}

// placeKey goes first, so that a field of the message's own in that place is carried aside.
func (e *Encoder) placeKey(key string) {
	if e.profile.KeyIsID {
		e.fill(messageIDField, message.StringValue(key))
		e.packer.Note(keyNote, key)
	} else if name := e.profile.KeyProperty; name != "" {
		e.packer.Property(message.Field{Name: name, Value: message.StringValue(key)})
		e.packer.Note(keyNote, key)
	}
}

// placeHeader puts a header field in its native place, and reports whether it has one.
func (e *Encoder) placeHeader(f message.Field, kind message.Kind) bool {
	v := f.Value
	if !message.ValidHeader(f.Name, v) || !wire.Encodable(v) {
		return false
	}
	n, _ := v.Int()
	switch f.Name {
	case message.MessageID:
		return e.profile.takesID(v) && e.fill(messageIDField, v)
	case message.CorrelationID:
		return e.profile.takesID(v) && e.fill(correlationIDField, v)
	case message.Destination:
		return e.placeAddress(toField, v.Str(), destinationAnnotation, destinationNote)
	case message.ReplyTo:
		return e.placeAddress(replyToField, v.Str(), replyAnnotation, replyNote)
	case message.JMSType:
		return e.fill(subjectField, v)
	case message.ContentType:
		misleads := v.Str() == javaObject && (kind == message.ObjectBody || e.profile.NoAnnotations)
		return !misleads && wire.ASCII(v.Str()) && e.fill(contentTypeField, wire.Symbol(v.Str()))
	case message.SentTime:
		return e.fill(creationField, message.Signed(message.Timestamp, n))
	case message.Expiration:
		return n == 0 || e.fill(expiryField, message.Signed(message.Timestamp, n))
	case message.DeliveryTime:
		return !e.overtakes && e.annotate(deliveryTimeAnnotation, v)
	case message.DeliveryMode:
		e.header[durableField] = message.BoolValue(n == message.Persistent)
	case message.Priority:
		e.header[priorityField] = message.FromBits(message.UByte, uint64(n))
	}
	return true
}

// fill sets a field of the properties section unless it is taken.
func (e *Encoder) fill(field int, v message.Value) bool {
	free := !e.properties[field].Present()
	if free {
		e.properties[field] = v
	}
	return free
}

func (e *Encoder) annotate(key string, v message.Value) bool {
	ok := e.profile.takesAnnotation(key, v)
	if ok {
		e.annotations = append(e.annotations, message.Field{Name: key, Value: v})
	}
	return ok
}

func (e *Encoder) placeAddress(field int, uri, annotation, note string) bool {
	address, kind := splitPlace(uri)
	if kind == message.Queue && address != uri && message.ParsePlace(address).Manager != "" {
		return false // a queue whose name reads as a whole place
	}
	if e.profile.NoAnnotations {
		address = message.ParsePlace(uri).Name
	}
	e.fill(field, message.StringValue(address))
	if written := e.properties[field].Str(); written == address && kind != "" && e.annotate(annotation, kindAnnotation(kind)) {
		return true
	} else if written != uri {
		e.packer.Note(note, uri)
	}
	return true
}

// placeProperty puts a property in its native place, and reports whether it has one.
func (e *Encoder) placeProperty(f message.Field, kind message.Kind) bool {
	v := f.Value
	isText := v.Type() == message.String && wire.Encodable(v)
	n, _ := v.Int()
	switch f.Name {
	case message.UserID:
		return isText && e.profile.takesUser(v.Str()) && e.fill(userIDField, message.BytesValue(v.Data()))
	case message.GroupID:
		return isText && e.fill(groupIDField, v)
	case ReplyToGroupID:
		return isText && e.fill(replyToGroupField, v)
	case ContentEncoding:
		return isText && wire.ASCII(v.Str()) && e.fill(contentEncodingField, wire.Symbol(v.Str()))
	case message.GroupSeq:
		return v.Type() == message.Int && e.fill(groupSequenceField, wire.UInt(uint32(n)))
	case message.DeliveryCount:
		if v.Type() != message.Int || n < 2 || e.header[deliveryCountField].Present() {
			return false
		}
		e.header[deliveryCountField] = wire.UInt(uint32(n - 1))
		return true
	case deliveryDelay:
		if e.overtakes {
			return false
		}
	case BodySection:
		if e.moved || !isText {
			return false
		}
		e.body, e.moved = e.body.as(v.Str(), kind)
		return e.moved
	}
	return e.placeAnnotation(f, AnnotationPrefix, &e.annotations) || e.placeAnnotation(f, FooterPrefix, &e.footer)
}

func (e *Encoder) placeAnnotation(f message.Field, prefix string, into *message.Fields) bool {
	key, ok := strings.CutPrefix(f.Name, prefix)
	switch key {
	case typeAnnotation, destinationAnnotation, replyAnnotation, oldDestAnnotation, oldReplyAnnotation, deliveryTimeAnnotation,
		exchangeAnnotation, routingKeyAnnotation:
		return false
	}
	if !ok || !e.profile.takesAnnotation(key, f.Value) || !annotatable(f.Value) || e.annotated[f.Name] {
		return false
	}
	e.annotated[f.Name] = true
	*into = append(*into, message.Field{Name: key, Value: f.Value})
	return true
}

// labelBody records the body's kind and character set where a reader could not tell them.
func (e *Encoder) labelBody(b message.Body) {
	shown := b.Kind
	if b.Kind == message.TextBody && !b.IsUTF8() && b.Data != nil {
		shown = message.BytesBody // Qpid JMS would read any text as UTF-8
	}
	if !e.annotate(typeAnnotation, jmsType(shown)) {
		shown = e.body.inferredKind(e.properties[contentTypeField].Str())
	}
	if shown != b.Kind {
		e.packer.Note(bodyNote, b.Kind.String())
	}
	e.packer.Charset(b)
}

// isJMSName reports whether name is a Java identifier and no word of the selector language.
func isJMSName(name string) bool {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && r != '$' && (i == 0 || !unicode.IsDigit(r)) {
			return false
		}
	}
	return !slices.ContainsFunc([]string{"", "NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"},
		func(word string) bool { return strings.EqualFold(name, word) })
}
