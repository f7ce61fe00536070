package amqp

import (
	"slices"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// largeSize is the size of message after which a decoder or an encoder starts afresh, so that it keeps no view into it.
const largeSize = 256 << 10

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
	clear(s.header[:])
	clear(s.properties[:])
	s.annotations, s.application, s.footer = s.annotations[:0], s.application[:0], s.footer[:0]
	s.body, s.bare, s.irregular = section{}, nil, false
}

// read takes data apart. Delivery annotations are meant for the next hop alone, and are skipped.
// With headOnly, all that follows the annotations is left unread, as bare.
func (s *sections) read(data []byte, headOnly bool) *message.Fault {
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
		if headOnly && kind >= wire.Properties {
			s.bare = data[bareStart:]
			return nil
		}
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
		fields = append(fields, message.Field{})
		f, short := &fields[len(fields)-1], false
		if f.Name, short = r.Short(keys); !short {
			f.Name = s.readKey(r, keys)
		}
		if text, short := r.Short(message.String); short {
			f.Value = message.StringValue(text)
		} else {
			f.Value = r.Value()
		}
	}
	r.End(end)
	return fields
}

func (s *sections) readKey(r *wire.Reader, keys message.Type) string {
	key := r.Value()
	t := key.Type()
	if t != message.String && t != message.Symbol && t != message.ULong {
		r.Failf("a key is a %v", t)
		return ""
	}
	s.irregular = s.irregular || t != keys
	return key.Text()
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
	for i := range s.application {
		f := &s.application[i]
		if t := f.Value.Type(); !utf8.ValidString(f.Name) || t == message.String && !utf8.ValidString(f.Value.Str()) || t != message.String && !simple(f.Value) {
			return false
		}
	}
	badAnnotation := func(f message.Field) bool { return !annotatable(f.Value) }
	return !s.irregular && typed(s.header[:], headerTypes[:]) && typed(s.properties[:], propertyTypes[:]) &&
		!slices.ContainsFunc(s.annotations, badAnnotation) && !slices.ContainsFunc(s.footer, badAnnotation)
}

func typed(fields []message.Value, types []message.Type) bool {
	for i, t := range types {
		if v := &fields[i]; v.Present() && (t != message.Absent && v.Type() != t || !wire.Encodable(*v)) {
			return false
		}
	}
	return true
}

// append writes the sections, with bare in place of its parts if it is set.
func (s *sections) append(dst []byte) (p wire.Payload) {
	dst = wire.Header.AppendList(dst, s.header[:]...)
	dst = wire.MessageAnnotations.AppendMap(dst, message.Symbol, s.annotations)
	if p.Head, p.Tail = dst, s.bare; s.bare == nil {
		if s.properties != [propertyFields]message.Value{} {
			dst = wire.Properties.AppendList(dst, s.properties[:]...)
		}
		dst = wire.ApplicationProperties.AppendMap(dst, message.String, s.application)
		p = wire.AppendLending(s.body.kind.Append(dst), s.body.value)
	}
	if len(s.footer) > 0 {
		return wire.Payload{Head: wire.Footer.AppendMap(append(p.Head, p.Tail...), message.Symbol, s.footer)}
	}
	return p
}
