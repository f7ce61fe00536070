package bridge

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// keyFor returns what a target knows a repeat of m by, or zero if m has neither a position nor an id.
// Disk queues store it, so it may never change. Unless steady, it is Outbound.FormerKey.
func keyFor(route string, m *message.Message, steady bool) [16]byte {
	text := appendCounted(make([]byte, 0, 1024), route)
	if m.Position.Seq != 0 {
		return digest(binary.BigEndian.AppendUint64(appendCounted(text, m.Position.Stream), m.Position.Seq), nil)
	}
	id := m.Headers.Get(message.MessageID)
	if strings.Trim(strings.TrimPrefix(id.Text(), "ID:"), "0\x00") == "" && id.Type() != message.ULong {
		return [16]byte{}
	}
	return digest(appendContent(appendCounted(text, id.Text()), m, steady), m.Body.Data)
}

func digest(text, body []byte) [16]byte {
	h := sha256.New()
	h.Write(text)
	h.Write(body)
	return [16]byte(h.Sum(make([]byte, 0, sha256.Size)))
}

// appendContent adds all but the body's data that tells two messages with one id apart. It leaves out the fields
// that brokers change between deliveries, and if steady also the trace context and the order of properties and maps,
// which a client may change when it sends a message again.
func appendContent(text []byte, m *message.Message, steady bool) []byte {
	properties := make([]*message.Field, 0, 32)
	for i := range m.Properties {
		f := &m.Properties[i]
		traces := strings.EqualFold(f.Name, "traceparent") || strings.EqualFold(f.Name, "tracestate")
		if (!strings.HasPrefix(f.Name, "JMS") || f.Name == message.GroupID || f.Name == message.GroupSeq) && (!steady || !traces) {
			properties = append(properties, f)
		}
	}
	if steady {
		slices.SortStableFunc(properties, func(a, b *message.Field) int { return strings.Compare(a.Name, b.Name) })
	}
	textOf := func(v message.Value) string {
		if steady {
			v = sorted(v)
		}
		return v.Text()
	}
	text = appendCounted(appendCounted(appendCounted(text, m.Address), message.View(m.Key)), textOf(m.Body.Value))
	for _, name := range []string{message.CorrelationID, message.JMSType, message.ReplyTo, message.SentTime} {
		text = appendCounted(text, m.Headers.Get(name).Text())
	}
	for _, f := range properties {
		text = appendCounted(appendCounted(text, f.Name), textOf(f.Value))
	}
	return text
}

// sorted returns v with the entries of each map in it in the order of their keys.
func sorted(v message.Value) message.Value {
	if v.Type() != message.Map && v.Type() != message.List {
		return v
	}
	items := make([]message.Value, len(v.Items()))
	for i, item := range v.Items() {
		items[i] = sorted(item)
	}
	if v.Type() == message.List {
		return message.ListValue(items...)
	}
	byKey := func(a, b []message.Value) int { return strings.Compare(a[0].Text(), b[0].Text()) }
	return message.MapValue(slices.Concat(slices.SortedStableFunc(slices.Chunk(items, 2), byKey)...)...)
}

func appendCounted(dst []byte, s string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}
