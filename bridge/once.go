package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// marks is what a Committer has of each stream, as far as this connection knows.
type marks struct {
	streams map[string]*mark
	last    *mark
	batch   uint64
}

type mark struct {
	stream    string
	committed uint64
	gathered  uint64 // the highest Seq in batch
	batch     uint64
}

// begin starts a batch.
func (m *marks) begin() {
	const mostStreams = 10_000 // past that, the sink is simply asked again
	if m.batch++; len(m.streams) > mostStreams {
		*m = marks{batch: m.batch}
	}
}

func (m *marks) find(stream string) *mark {
	if m.last == nil || m.last.stream != stream {
		m.last = m.streams[stream]
	}
	return m.last
}

// standing says whether a message needs sending.
type standing uint8

const (
	unsent    standing = iota
	inBatch            // a repeat of one that has no outcome yet
	committed          // a repeat of one that the target has
)

func (t *target) commits() bool { return t.publication.ExactlyOnce && t.traits.Commits }

// standing looks a mark up on the connected target, and counts it as part of the batch.
func (t *target) standing(ctx context.Context, at message.Position) (standing, error) {
	if at.Seq == 0 {
		return unsent, nil
	}
	m := t.marks.find(at.Stream)
	if m == nil {
		seq, err := t.sink.(Committer).Resume(ctx, at.Stream)
		if err != nil {
			t.disconnect()
			return unsent, err
		}
		if t.marks.streams == nil {
			t.marks.streams = map[string]*mark{}
		}
		m = &mark{stream: at.Stream, committed: seq}
		t.marks.streams[at.Stream] = m
	}
	switch {
	case at.Seq <= m.committed:
		return committed, nil
	case m.batch == t.marks.batch && at.Seq <= m.gathered:
		return inBatch, nil
	default:
		m.batch, m.gathered = t.marks.batch, at.Seq
		return unsent, nil
	}
}

// identify returns what lets the target take m only once: its position if the target commits those, and else a key.
// A message with neither a position nor an id has nothing.
func (t *target) identify(route string, m *message.Message) (mark message.Position, key [16]byte) {
	if !t.publication.ExactlyOnce {
		return mark, key
	}
	if m.Position.Seq != 0 && t.traits.Commits {
		return m.Position, key
	}
	if !t.traits.Deduplicates {
		return mark, key
	}
	h := sha256.New()
	text := appendCounted(make([]byte, 0, 512), route)
	if m.Position.Seq != 0 {
		text = binary.BigEndian.AppendUint64(appendCounted(text, m.Position.Stream), m.Position.Seq)
		h.Write(text)
		return mark, [16]byte(h.Sum(text[:0]))
	}
	id := m.Headers.Get(message.MessageID)
	if strings.Trim(strings.TrimPrefix(id.Text(), "ID:"), "0\x00") == "" && id.Type() != message.ULong {
		return mark, key
	}
	h.Write(appendContent(appendCounted(text, id.Text()), m))
	h.Write(m.Body.Data)
	return mark, [16]byte(h.Sum(text[:0]))
}

// appendContent adds all but the body's data that tells two messages with one id apart. It leaves out what may change
// between deliveries: the fields that brokers and tracers set, and the order of properties and of a map's entries.
func appendContent(text []byte, m *message.Message) []byte {
	text = appendValue(appendCounted(appendCounted(text, m.Address), message.View(m.Key)), m.Body.Value)
	for _, name := range []string{message.CorrelationID, message.JMSType, message.ReplyTo, message.SentTime} {
		text = appendCounted(text, m.Headers.Get(name).Text())
	}
	lasting := make([]*message.Field, 0, 32)
	for i := range m.Properties {
		if f := &m.Properties[i]; !changesInTransit(f.Name) {
			lasting = append(lasting, f)
		}
	}
	slices.SortStableFunc(lasting, func(a, b *message.Field) int { return strings.Compare(a.Name, b.Name) })
	for _, f := range lasting {
		text = appendValue(appendCounted(text, f.Name), f.Value)
	}
	return text
}

func changesInTransit(property string) bool {
	return strings.HasPrefix(property, "JMS") && property != message.GroupID && property != message.GroupSeq ||
		strings.EqualFold(property, "traceparent") || strings.EqualFold(property, "tracestate")
}

func appendValue(text []byte, v message.Value) []byte {
	if !v.Type().Compound() {
		return appendCounted(text, v.Text())
	}
	return appendCounted(text, sorted(v).Text())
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
