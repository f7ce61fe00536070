package amqp

import (
	"slices"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// sections is an AMQP message taken apart. Its lists are reused from one message to the next.
type sections struct {
	header      [headerFields]message.Value
	annotations message.Fields
	properties  [propertyFields]message.Value
	application message.Fields
	body        section
	footer      message.Fields

	// bare is the part that intermediaries must not change (3.2), as it was read.
	bare []byte
	// irregular says that the bytes break a rule of order or of keys.
	irregular bool
}

func (s *sections) reset() {
	*s = sections{annotations: s.annotations[:0], application: s.application[:0], footer: s.footer[:0]}
}

// read takes data apart. Delivery annotations are meant for the next hop alone, and are skipped.
func (s *sections) read(data []byte) *message.Fault {
	s.reset()
	var (
		r                  = wire.NewReader(data)
		seen               [wire.Footer + 1]bool
		last               wire.Descriptor
		bareStart, bareEnd int
		joinedData         []byte
		joinedItems        []message.Value
	)
	for r.More() {
		kind := r.Descriptor()
		continues := kind == last && (kind == wire.Data || kind == wire.Sequence)
		isBody := kind >= wire.Data && kind <= wire.Value
		if !continues && (seen[kind] || isBody && s.body.kind != 0) {
			r.Failf("the message already has such a section")
		}
		s.irregular = s.irregular || kind < last
		seen[kind], last = true, kind
		switch kind {
		case wire.Header:
			r.Fields(s.header[:])
		case wire.DeliveryAnnotations:
			r.Value()
		case wire.MessageAnnotations:
			s.annotations = s.readMap(&r, s.annotations, message.Symbol)
		case wire.Properties:
			r.Fields(s.properties[:])
		case wire.ApplicationProperties:
			s.application = s.readMap(&r, s.application, message.String)
		case wire.Footer:
			s.footer = s.readMap(&r, s.footer, message.Symbol)
		case wire.Data, wire.Sequence, wire.Value:
			v := s.readBody(&r, kind)
			if !continues {
				s.body, joinedData, joinedItems = section{kind, v}, v.Data(), v.Items()
			} else if kind == wire.Data {
				joinedData = append(joinedData, v.Str()...) // full to its capacity at first, so the input is not written to
				s.body.value = message.BytesValue(joinedData)
			} else {
				joinedItems = append(joinedItems, v.Items()...)
				s.body.value = message.ListValue(joinedItems...)
			}
		default:
			r.Failf("this is no message section")
		}
		if r.Err() != nil {
			return message.Faultf(message.ReasonFormat, "AMQP message, %v: %v", kind, r.Err())
		}
		if kind < wire.Properties {
			bareStart = r.Offset()
		}
		if kind < wire.Footer {
			bareEnd = r.Offset()
		}
	}
	s.bare = data[bareStart:bareEnd]
	s.irregular = s.irregular || s.body.kind == 0
	return nil
}

func (s *sections) readBody(r *wire.Reader, kind wire.Descriptor) message.Value {
	v := r.Value()
	switch t := v.Type(); {
	case kind == wire.Value, kind == wire.Data && t == message.Bytes, kind == wire.Sequence && t == message.List:
	case t == message.Null:
		s.irregular = true
	default:
		r.Failf("the section holds a %v", t)
	}
	return v
}

func (s *sections) readMap(r *wire.Reader, fields message.Fields, keys message.Type) message.Fields {
	count, end := r.Open(message.Map)
	if count/2 > message.MaxFields {
		r.Failf("%d entries are more than the limit of %d", count/2, message.MaxFields)
		return fields
	}
	for range count / 2 {
		key, v := r.Value(), r.Value()
		name := key.Str()
		if key.Type() != keys {
			if t := key.Type(); t != message.String && t != message.Symbol && t != message.ULong {
				r.Failf("a key is a %v", t)
				break
			}
			name, s.irregular = key.Text(), true
		}
		fields = append(fields, message.Field{Name: name, Value: v})
	}
	r.End(end)
	return fields
}

// The types of the fields in the header and properties sections. An id has several.
var (
	headerTypes   = [headerFields]message.Type{message.Bool, message.UByte, message.UInt, message.Bool, message.UInt}
	propertyTypes = [propertyFields]message.Type{
		userIDField: message.Bytes, toField: message.String, subjectField: message.String, replyToField: message.String,
		contentTypeField: message.Symbol, contentEncodingField: message.Symbol, expiryField: message.Timestamp,
		creationField: message.Timestamp, groupIDField: message.String, groupSequenceField: message.UInt, replyToGroupField: message.String,
	}
)

// conforms reports whether a strict broker would take the sections. Artemis hangs up on some that RabbitMQ passes on.
func (s *sections) conforms() bool {
	typed := func(v message.Value, t message.Type) bool {
		return !v.Present() || (t == message.Absent || v.Type() == t) && wire.Encodable(v)
	}
	badAnnotation := func(f message.Field) bool { return !annotatable(f.Value) }
	badProperty := func(f message.Field) bool { return !utf8.ValidString(f.Name) || !simple(f.Value) }
	return !s.irregular && slices.EqualFunc(s.header[:], headerTypes[:], typed) && slices.EqualFunc(s.properties[:], propertyTypes[:], typed) &&
		!slices.ContainsFunc(s.annotations, badAnnotation) && !slices.ContainsFunc(s.footer, badAnnotation) &&
		!slices.ContainsFunc(s.application, badProperty)
}

// append writes the sections, with bare in place of its parts if it is set.
func (s *sections) append(dst []byte) []byte {
	dst = wire.Header.AppendList(dst, s.header[:]...)
	dst = wire.MessageAnnotations.AppendMap(dst, message.Symbol, s.annotations)
	if s.bare != nil {
		dst = append(dst, s.bare...)
	} else {
		if s.properties != [propertyFields]message.Value{} {
			dst = wire.Properties.AppendList(dst, s.properties[:]...)
		}
		dst = wire.ApplicationProperties.AppendMap(dst, message.String, s.application)
		dst = wire.Append(s.body.kind.Append(dst), s.body.value)
	}
	return wire.Footer.AppendMap(dst, message.Symbol, s.footer)
}
