package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sort"
)

// Record is a record and its place. Its number is From.Seq.
type Record struct {
	Span
	// Data belongs to the caller.
	Data []byte
}

// Read appends to dst up to limit synced records, from a position or from the cursor, whichever is later. It returns
// where to read on. It takes about 256 KiB at a time, and no records only if there are none. It never waits for more.
// Damage is returned as a *Damage once the records before it have been read.
func (l *Log) Read(dst []Record, from Position, limit int) (records []Record, next Position, err error) {
	for records, next = dst, from; len(records) == len(dst) && err == nil; {
		var s scanner
		if next, s, err = l.planRead(next, limit); err != nil || s.at == s.end {
			break
		}
		records, next, err = l.readSegment(records, &s, next, limit)
		l.reading.RUnlock()
	}
	if err != nil {
		l.mu.Lock()
		l.report(asDamage(err))
		l.mu.Unlock()
	}
	if len(records) > len(dst) {
		err = nil // the next Read meets it again
	}
	return records, next, err
}

// planRead finds the next stretch of one segment to read. If there is one, it takes l.reading.
func (l *Log) planRead(from Position, limit int) (Position, scanner, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	from = l.pastGaps(from)
	switch {
	case l.closed:
		return from, scanner{}, ErrClosed
	case from.Offset >= l.synced.Offset && l.broken != nil:
		return from, scanner{}, l.broken
	case from.Offset >= l.synced.Offset:
		return from, scanner{}, nil
	}
	seg, missing := l.segmentAt(from.Offset)
	if missing != nil {
		return from, scanner{}, missing
	}
	s := l.scan(seg, from.Offset)
	s.end = min(s.end, l.synced.Offset)
	if i := l.gapAfter(from.Offset); i < len(l.gaps) {
		s.end = min(s.end, l.gaps[i].From.Offset)
	}
	average := (l.synced.Offset - from.Offset) / int64(max(1, l.synced.Seq-from.Seq))
	s.chunk = min(scanChunk, (average+headerSize)*int64(min(limit, scanChunk))+4096)
	l.reading.RLock()
	return from, s, nil
}

func (l *Log) scan(seg segment, from int64) scanner {
	return scanner{path: l.segmentPath(seg), base: seg.start.Offset, at: from, end: seg.end(), chunk: scanChunk}
}

func (l *Log) segmentAfter(offset int64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].start.Offset > offset })
}

// segmentAt returns the segment that holds an offset, or says what is missing.
func (l *Log) segmentAt(offset int64) (segment, *Damage) {
	i := l.segmentAfter(offset)
	if i > 0 && offset < l.segments[i-1].end() {
		return l.segments[i-1], nil
	}
	resumes := l.synced.Offset
	if i < len(l.segments) {
		resumes = l.segments[i].start.Offset
	}
	if i == 0 {
		return segment{}, &Damage{l.dir, offset, fmt.Sprintf("the segment with the next %d bytes is missing", resumes-offset)}
	}
	before := l.segments[i-1]
	return segment{}, &Damage{l.segmentPath(before), before.size,
		fmt.Sprintf("%d bytes are missing: the file was cut short, or the segment after it is gone", resumes-before.end())}
}

func (l *Log) readSegment(dst []Record, s *scanner, at Position, limit int) (_ []Record, next Position, err error) {
	if s.file, err = l.store.disk.Open(s.path, false); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			err = s.damage("the file is missing")
		}
		return dst, at, err
	}
	defer s.file.Close()
	from := at
	for n := 0; s.at < s.end && n < limit && (n == 0 || s.buffered()); {
		e, err := s.next()
		if err == nil && e.seq != at.Seq {
			err = &Damage{s.path, at.Offset - s.base, fmt.Sprintf("record %d stands in the place of record %d", e.seq, at.Seq)}
		}
		if err != nil {
			return dst, at, err
		}
		if at.Offset = s.at; e.kind == recordEntry {
			at.Seq++
			dst = append(dst, Record{Span{from, at}, e.payload})
			from = at
			n++
		}
	}
	return dst, at, nil
}

// Wait blocks until it is worth calling Read again with a position that Read returned.
// It syncs records whose appender did not.
func (l *Log) Wait(ctx context.Context, from Position) error {
	l.mu.Lock()
	from = l.pastGaps(from)
	switch {
	case from.Offset < l.synced.Offset || l.closed || l.broken != nil:
		l.mu.Unlock()
		return nil
	case from.Offset < l.end.Offset:
		l.mu.Unlock()
		return l.Sync()
	}
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	grown := l.grown
	l.mu.Unlock()
	select {
	case <-grown:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
