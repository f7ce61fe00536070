package wire

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// verbatim reports whether the MQ form of m is headers that do not depend on the body's bytes, and then those bytes.
func verbatim(m *message.Message) bool {
	return flat(&m.Body) && !slices.ContainsFunc(m.Properties, func(f message.Field) bool {
		return strings.HasPrefix(f.Name, "JMS_IBM_") // it may convert the body, or declare headers in it
	})
}

// flat reports whether a body is bytes, or text that is not null and is what its label says.
func flat(b *message.Body) bool {
	return b.Kind == message.BytesBody || b.Kind == message.TextBody && b.Data != nil && (!b.IsUTF8() || utf8.Valid(b.Data))
}

// model is the fields of the last message that was written in full. The next need not repeat them.
type model struct {
	usable              bool
	headers, properties message.Fields
	kind                message.Kind
	ccsid, encoding     int32
	head                []byte // their MQ form, unless that changes with time
	ours                bool   // head is not a form that arrived, which may have its id anywhere
}

func (o *model) become(m *message.Message, size int, form []byte) {
	o.usable = size-len(m.Body.Data) <= maxModelHead && m.Key == nil && verbatim(m) &&
		!slices.ContainsFunc(m.Headers, changeable) && !slices.ContainsFunc(m.Properties, changeable)
	if o.usable {
		o.headers, o.properties = append(o.headers[:0], m.Headers...), append(o.properties[:0], m.Properties...)
		o.kind, o.ccsid, o.encoding = m.Body.Kind, m.Body.CCSID, m.Body.Encoding
		o.ours = m.Original.Format != string(mq.MQ)
		if o.head = o.head[:0]; len(form) == size && !expires(m) {
			o.head = append(o.head, form[:size-len(m.Body.Data)]...)
		}
	}
}

func expires(m *message.Message) bool { return m.Headers.Get(message.Expiration).Present() }

// changeable reports whether the field points into memory that its sender may use again.
func changeable(f message.Field) bool {
	t := f.Value.Type()
	return t.Compound() || t != message.String && len(f.Value.Str()) > 0
}

func (o *model) describes(m *message.Message) bool {
	b := &m.Body
	return o.usable && m.Key == nil && b.Kind == o.kind && b.CCSID == o.ccsid && b.Encoding == o.encoding &&
		o.headers.Equal(m.Headers) && o.properties.Equal(m.Properties) && flat(b)
}

// follow takes m's id, if nothing else tells m from the model and the MQMD alone holds both ids.
func (o *model) follow(m *message.Message) bool {
	at := slices.IndexFunc(o.headers, isID)
	if !o.usable || !o.ours || at < 0 || at >= len(m.Headers) {
		return false
	}
	before := o.headers[at].Value
	o.headers[at].Value = m.Headers[at].Value
	if o.describes(m) {
		_, was := mq.PlainID(before)
		if id, is := mq.PlainID(m.Headers[at].Value); was && is {
			*mq.MsgID(o.head) = id
			return true
		}
	}
	o.headers[at].Value = before
	return false
}

func isID(f message.Field) bool { return f.Name == message.MessageID }
