package bridge

import (
	"bytes"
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

// identify gives o what lets the target take m only once: its position if the target commits those, and else a key.
// A message with neither a position nor an id gets nothing.
func (t *target) identify(o *Outbound, route string, m *message.Message) {
	switch {
	case !t.publication.ExactlyOnce:
	case m.Position.Seq != 0 && t.traits.Commits:
		o.Mark = m.Position
	case t.traits.Deduplicates:
		o.Key, o.FormerKey = keys(route, m)
	}
}

func keys(route string, m *message.Message) (key [16]byte, former *[16]byte) {
	text := appendCounted(make([]byte, 0, 1024), route)
	if m.Position.Seq != 0 {
		return digest(binary.BigEndian.AppendUint64(appendCounted(text, m.Position.Stream), m.Position.Seq), nil), nil
	}
	id := m.Headers.Get(message.MessageID)
	if strings.Trim(strings.TrimPrefix(id.Text(), "ID:"), "0\x00") == "" && id.Type() != message.ULong {
		return key, nil
	}
	// A client that sends a message again may put its properties and maps in another order, under another span.
	text = appendCounted(text, id.Text())
	steady := appendContent(text, m, true)
	if literal := appendContent(append(steady[len(steady):], text...), m, false); !bytes.Equal(steady, literal) {
		former = new(digest(literal, m.Body.Data))
	}
	return digest(steady, m.Body.Data), former
}

func digest(text, body []byte) [16]byte {
	h := sha256.New()
	h.Write(text)
	h.Write(body)
	return [16]byte(h.Sum(make([]byte, 0, sha256.Size)))
}

// appendContent adds all but the body's data that tells two messages with one id apart. It leaves out the fields
// that brokers change between deliveries, and if steady also the trace context and the order of properties and maps.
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
