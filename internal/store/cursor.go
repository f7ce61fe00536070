package store

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"sort"
	"time"
)

// idleAfter is how long an empty log keeps its last segment. A busy log is empty many times a second.
const idleAfter = time.Second

// gapPrefix starts the keys of the notes that record gaps: spans ahead of the cursor whose records have left.
const gapPrefix = "\x00gap"

// Span is the stretch of a log from one position up to another.
type Span struct{ From, To Position }

// SpanSize is the size of an encoded Span.
const SpanSize = 32

// Append encodes the span.
func (s Span) Append(dst []byte) []byte { return s.To.append(s.From.append(dst)) }

// DecodeSpan reads what Append wrote.
func DecodeSpan(data [SpanSize]byte) Span {
	return Span{decodePosition(data[:]), decodePosition(data[SpanSize/2:])}
}

func (s Span) key() string { return string(s.Append([]byte(gapPrefix))) }

// Advance moves the cursor forward to a position that Read returned, and frees the segments behind it. The cursor is
// written at once, so that it outlives the process, and is synced only now and then.
func (l *Log) Advance(to Position) error { return l.advance(to, false) }

// SyncCursor makes the cursor durable.
func (l *Log) SyncCursor() error { return l.advance(Position{}, true) }

func (l *Log) advance(to Position, sync bool) error {
	return l.release(false, func() error {
		if to.Offset > l.synced.Offset {
			to = l.synced
		}
		if moved := l.moveCursor(to); moved || sync && l.headDirty {
			return l.writeHead(sync)
		}
		return nil
	})
}

// Drop takes records out of the log wherever they stand, durably. Each span is that of one record or of several in a
// row, as Read gave them; one that has left already is ignored. The space is freed when the cursor passes.
// After a failure the records are hidden until the store is opened again, and the next Drop makes that last.
func (l *Log) Drop(spans []Span) error {
	return l.release(false, func() error {
		var gaps []Span
		for _, span := range spans {
			if span.From.Seq <= l.cursor.Seq {
				l.moveCursor(span.To)
			} else if l.pastGaps(span.From).Offset < span.To.Offset {
				gaps = append(gaps, span)
			}
		}
		if err := l.addGaps(gaps); err != nil {
			l.freshGaps = append(l.freshGaps, gaps...)
			l.insertGaps(gaps)
			return err
		}
		return l.writeHead(true)
	})
}

// release runs change under the lock, and then removes the segments that are spent.
func (l *Log) release(idle bool, change func() error) error {
	spent, err := func() ([]segment, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		switch {
		case l.closed:
			return nil, ErrClosed
		case l.stateLost:
			return nil, l.broken
		case !l.exists:
			return nil, nil
		}
		if err := change(); err != nil {
			return nil, err
		}
		used, quota := l.store.Usage()
		return l.retire(idle || used > quota/2)
	}()
	l.remove(spent)
	return err
}

func (l *Log) moveCursor(to Position) (moved bool) {
	to = later(to, l.cursor)
	for len(l.gaps) > 0 && l.gaps[0].From.Seq <= to.Seq {
		to = later(to, l.gaps[0].To)
		l.passedGaps, l.gaps = append(l.passedGaps, l.gaps[0]), l.gaps[1:]
	}
	if moved, l.cursor = to != l.cursor, to; moved && to.Seq == l.end.Seq && l.broken == nil {
		l.damage = nil // it has been purged
	}
	return moved
}

// retire unlists the segments that the cursor has passed. The last one goes only if all is set.
// The caller must hand the result to remove.
func (l *Log) retire(all bool) ([]segment, error) {
	n := max(0, l.segmentAfter(l.cursor.Offset)-1)
	// An empty last segment stays, since the next one would have its name.
	drained := l.cursor.Seq == l.end.Seq && l.synced == l.end && l.writable() == nil && n < len(l.segments) && l.segments[len(l.segments)-1].size > 0
	// The timer is set even with all, since nothing else would try again after a failure.
	if drained && l.idle == nil {
		l.idle = time.AfterFunc(idleAfter, l.tidy)
	} else if drained {
		l.idle.Reset(idleAfter)
	}
	// If the notes find no room, the last segment must keep them.
	if drained && all && l.checkpoint() == nil {
		l.moveCursor(l.end)
		n = len(l.segments)
	}
	if n == 0 {
		return nil, nil
	}
	if err := l.writeHead(true); err != nil {
		return nil, err
	}
	for _, gap := range l.passedGaps {
		l.setNote(gap.key(), nil)
	}
	spent := l.segments[:n]
	l.segments, l.passedGaps = l.segments[n:], nil
	l.removing.Add(1)
	return spent, nil
}

// tidy frees the last segment of a log that is still empty. A failure shows in Store.Trouble.
func (l *Log) tidy() { _ = l.release(true, func() error { return nil }) }

func (l *Log) remove(spent []segment) {
	if len(spent) == 0 {
		return
	}
	defer l.removing.Done()
	l.reading.Lock()
	l.reading.Unlock() //nolint:staticcheck // it waits for the readers that may have these files open
	for _, seg := range spent {
		if err := l.store.disk.Remove(l.segmentPath(seg)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.store.log.Warn("a spent segment stays until the next start", "error", err)
		}
		l.store.used.Add(-seg.size)
	}
}

// gapAfter returns the index of the first gap that ends after an offset.
func (l *Log) gapAfter(offset int64) int {
	return sort.Search(len(l.gaps), func(i int) bool { return l.gaps[i].To.Offset > offset })
}

// pastGaps returns the first position from p on whose bytes have not left.
func (l *Log) pastGaps(p Position) Position {
	if p.Offset <= l.cursor.Offset {
		p = l.cursor
	}
	for i := l.gapAfter(p.Offset); i < len(l.gaps) && l.gaps[i].From.Offset <= p.Offset; i++ {
		p = l.gaps[i].To
	}
	return p
}

// addGaps records gaps durably, with the fresh ones.
func (l *Log) addGaps(gaps []Span) error {
	if len(gaps)+len(l.freshGaps) == 0 {
		return nil
	}
	for _, gap := range slices.Concat(l.freshGaps, gaps) {
		if err := l.notes.Put(gap.key(), nil); err != nil {
			return err
		}
	}
	if err := l.syncNotes(); err != nil {
		return err
	}
	l.freshGaps = nil
	l.insertGaps(gaps)
	return nil
}

func (l *Log) insertGaps(gaps []Span) {
	if len(gaps) == 0 {
		return
	}
	byOffset := func(a, b Span) int { return cmp.Compare(a.From.Offset, b.From.Offset) }
	first := l.gapAfter(slices.MinFunc(gaps, byOffset).From.Offset)
	l.gaps = append(l.gaps, gaps...)
	slices.SortFunc(l.gaps[first:], byOffset)
	l.moveCursor(l.cursor)
}
