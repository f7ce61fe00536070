package amqp

import (
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const javaObject = "application/x-java-serialized-object"

// jmsTypes is indexed by the value of typeAnnotation.
var jmsTypes = [...]message.Kind{
	message.NoBody, message.ObjectBody, message.MapBody, message.BytesBody, message.StreamBody, message.TextBody,
}

func jmsType(kind message.Kind) message.Value {
	return message.Signed(message.Byte, int64(slices.Index(jmsTypes[:], kind)))
}

// section is a body as AMQP has it. Its kind is zero if there is none.
type section struct {
	kind  wire.Descriptor
	value message.Value
}

// name is the section's value for BodySection.
func (s section) name() string { return strings.TrimPrefix(s.kind.String(), "amqp-") }

// usualSection returns the section that Qpid JMS writes for a body. The standard requires one, so no body is a null.
func usualSection(b message.Body) section {
	switch {
	case b.Kind == message.NoBody, b.Kind == message.TextBody && b.Data == nil:
		return section{wire.Value, message.NullValue()}
	case b.IsUTF8():
		return section{wire.Value, message.FromData(message.String, b.Data)}
	case b.Kind == message.StreamBody:
		return section{wire.Sequence, b.Value}
	case b.Value.Present():
		return section{wire.Value, b.Value}
	default:
		return section{wire.Data, message.BytesValue(b.Data)}
	}
}

// as returns the same content in the section of that name, if it can be there.
func (s section) as(name string, kind message.Kind) (other section, ok bool) {
	switch t := s.value.Type(); {
	case name == "data" && t == message.String && kind == message.TextBody:
		return section{wire.Data, message.BytesValue(s.value.Data())}, true
	case name == "value" && (kind == message.BytesBody || kind == message.StreamBody):
		return section{wire.Value, s.value}, true
	case name == "sequence" && t == message.List && kind == message.ObjectBody:
		return section{wire.Sequence, s.value}, true
	}
	return s, false
}

// inferredKind is the kind of a body that nothing labels.
func (s section) inferredKind(contentType string) message.Kind {
	switch t := s.value.Type(); {
	case s.kind == 0:
		return message.NoBody
	case s.kind == wire.Data && contentType == javaObject:
		return message.ObjectBody
	case s.kind == wire.Data && isUTF8Text(contentType), t == message.String, t == message.Null:
		return message.TextBody
	case t == message.Bytes:
		return message.BytesBody
	case t == message.Map:
		return message.MapBody
	case t == message.List:
		return message.StreamBody
	default:
		return message.ObjectBody
	}
}

// body returns the section as a body of that kind, if it can be one.
func (s section) body(kind message.Kind) (b message.Body, ok bool) {
	t := s.value.Type()
	b.Kind = kind
	empty := t == message.Absent || t == message.Null
	switch {
	case kind == message.NoBody:
		return b, empty || s.kind == wire.Data && s.value.Str() == ""
	case kind == message.TextBody && empty:
	case kind == message.TextBody && (t == message.String || s.kind == wire.Data),
		kind == message.BytesBody && (t == message.Bytes || empty),
		kind == message.ObjectBody && (s.kind == wire.Data || s.kind == 0):
		b.Data = s.value.Data()
	case kind == message.MapBody && empty:
		b.Value = message.MapValue()
	case kind == message.StreamBody && empty:
		b.Value = message.ListValue()
	case kind == message.MapBody && t == message.Map, kind == message.StreamBody && t == message.List, kind == message.ObjectBody:
		b.Value = s.value
	default:
		return b, false
	}
	return b, true
}

// isUTF8Text reports whether Qpid JMS reads data of this content type as UTF-8 text.
func isUTF8Text(contentType string) bool {
	media, _, hasParameters := strings.Cut(contentType, ";")
	family, subtype, _ := strings.Cut(strings.ToLower(strings.TrimSpace(media)), "/")
	textual := family == "text" || family == "application" && (strings.HasSuffix(subtype, "+xml") || strings.HasSuffix(subtype, "+json") ||
		slices.Contains([]string{"xml", "json", "javascript", "ecmascript", "xml-dtd"}, subtype))
	if !textual || !hasParameters {
		return textual
	}
	_, parameters, err := mime.ParseMediaType(contentType)
	charset := strings.ToLower(parameters["charset"])
	return err == nil && (charset == "" || charset == "utf-8" || charset == "us-ascii")
}

// honest returns text that is not the UTF-8 it claims to be as bytes.
func honest(b message.Body) message.Body {
	if b.IsUTF8() && !utf8.Valid(b.Data) {
		b.Kind = message.BytesBody
	}
	return b
}
