package local

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// movePrefix and a queue's name are the key of a note in each queue that messages were moved to. It is written
// atomically with them, and holds the incarnation of the queue that they came from and their spans there.
const movePrefix = "move\x00"

// Pick returns the queue that a message should move to, or "" to leave it where it is. It may set m.Terms, and may
// replace *m with an m.Edit(). It must not call the endpoint.
type Pick func(m *message.Message) (destination string, err error)

// Move takes up to limit messages (all if it is 0) out of a queue, in order, and appends each to the queue that pick
// names. It passes over those that the queue's consumer has already read, and those stored after the call began.
// The quota does not hold it back. After a crash, each message is in exactly one of the two queues.
func (e *Endpoint) Move(ctx context.Context, name string, limit int, pick Pick) (moved int, err error) {
	q, err := e.existing(name)
	if err != nil {
		return 0, err
	}
	// An earlier move may have met a full disk between its two queues.
	if err := finishMoves(e.Store()); err != nil {
		return 0, err
	}
	m := move{endpoint: e, from: q, pick: pick, end: settledEnd(q.Log).End, limit: cmp.Or(limit, math.MaxInt)}
	for !m.done && m.moved < m.limit && err == nil {
		if err = ctx.Err(); err == nil {
			err = m.step()
		}
	}
	return m.moved, err
}

type move struct {
	endpoint     *Endpoint
	from         *queue
	pick         Pick
	next, end    store.Position
	moved, limit int
	done         bool
}

// load is the messages of one step that go to one queue.
type load struct {
	to    *queue
	batch store.Batch
	spans []store.Span
	count int
}

// step moves one read's worth of messages. The consumer waits meanwhile.
func (m *move) step() error {
	m.from.mu.Lock()
	defer m.from.mu.Unlock()
	if m.from.handed.Offset > m.next.Offset {
		m.next = m.from.handed
	}
	records, next, err := m.from.Read(nil, m.next, min(m.limit-m.moved, maxReceive))
	records = slices.DeleteFunc(records, func(r store.Record) bool { return r.From.Seq >= m.end.Seq })
	if m.next, m.done = next, len(records) == 0; m.done {
		return err
	}
	loads, stopped := m.sort(records)
	for _, l := range loads {
		if err := m.deliver(l); err != nil {
			return err
		}
	}
	return stopped
}

// sort asks where each message goes, up to the first failure.
func (m *move) sort(records []store.Record) (loads []*load, err error) {
	byName := map[string]*load{}
	messages, now := decodeAll(m.from.Log, records), time.Now()
	for i, r := range records {
		picked := &messages[i]
		name, err := m.pick(picked)
		if err != nil {
			return loads, err
		}
		if name == "" {
			continue
		}
		l := byName[name]
		if l == nil {
			l = &load{batch: store.Batch{Draining: true}}
			if l.to, err = m.endpoint.queue(name); err != nil {
				return loads, fmt.Errorf("the destination of message %d: %w", r.From.Seq, err)
			}
			byName[name], loads = l, append(loads, l)
		}
		if err := l.batch.Encode(func(dst []byte) ([]byte, error) { return appendRecord(dst, picked, picked.Terms, now) }); err != nil {
			return loads, fmt.Errorf("message %d: %w", r.From.Seq, err)
		}
		if l.count++; len(l.spans) > 0 && l.spans[len(l.spans)-1].To == r.From {
			l.spans[len(l.spans)-1].To = r.To
		} else {
			l.spans = append(l.spans, r.Span)
		}
	}
	return loads, nil
}

func (m *move) deliver(l *load) error {
	note := []byte(m.from.Incarnation())
	for _, span := range l.spans {
		note = span.Append(note)
	}
	l.batch.Note(movePrefix+m.from.Name(), note)
	if err := l.to.Append(&l.batch); err != nil {
		return err
	}
	if err := l.to.Sync(); err != nil {
		return err
	}
	m.moved += l.count
	return m.from.Drop(l.spans)
}

// finishMoves drops from their old queues the messages that reached a new one just before a crash or a failure.
// Doing so again changes nothing. Damaged queues wait for their salvage.
// After a failure it goes on with the other queues, and returns the first.
func finishMoves(s *store.Store) (failure error) {
	for _, to := range s.Logs() {
		for _, key := range to.Notes(movePrefix) {
			if err := finishMove(s, to, key); !isDamage(err) {
				failure = cmp.Or(failure, err)
			}
		}
	}
	return failure
}

func finishMove(s *store.Store, to *store.Log, key string) error {
	note, err := to.Note(key)
	if err != nil {
		return err
	}
	from, err := s.Log(key[len(movePrefix):])
	if err != nil {
		return err
	}
	note, same := bytes.CutPrefix(note, []byte(from.Incarnation()))
	if !same {
		return nil
	}
	if err := to.Sync(); err != nil {
		return err
	}
	var spans []store.Span
	for ; len(note) >= store.SpanSize; note = note[store.SpanSize:] {
		spans = append(spans, store.DecodeSpan([store.SpanSize]byte(note)))
	}
	return from.Drop(spans)
}
