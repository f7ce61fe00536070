package store

import (
	"cmp"
	"fmt"
	"slices"
)

// recover brings a log to the last state that its files vouch for. It reads only what the last run wrote after its
// last checkpoint, and needs no free space.
func (l *Log) recover() error {
	files, err := l.listSegments()
	if err != nil {
		return err
	}
	found, err := l.loadHead()
	if err != nil {
		return err
	}
	_, hasHead := files[headFile]
	if l.exists = hasHead || len(l.segments) > 0 || files[notesFile] > 0; !l.exists {
		return nil // a crash came before the first append
	}
	if err := l.notes.recover(files[notesFile]); err != nil {
		return err
	}
	if l.end = l.synced; !found {
		l.stateLost = true
		l.halt(&Damage{l.headPath(), 0, "the queue's name and cursor are unreadable, and salvage needs the real name"})
		return nil
	}
	if l.hasNotes && files[notesFile] == 0 {
		l.notes.damage = &Damage{l.notes.path, 0, "the file is missing or empty"}
	}
	if l.notes.damage != nil {
		l.synced = l.cursor // nothing is read, since the table says which records have left
		l.stateLost = true
		l.halt(l.notes.damage)
		return nil
	}
	if err := l.store.disk.SyncDir(l.dir); err != nil {
		return err
	}
	if err := l.recoverTail(); err != nil {
		return err
	}
	l.loadGaps()
	l.findMissing()
	spent, _ := l.retire(false) // a failure shows in Store.Trouble, and the log can still be read
	l.remove(spent)
	return nil
}

func (l *Log) halt(d *Damage) {
	l.broken = cmp.Or(l.broken, d)
	l.report(d)
}

// listSegments takes the list of segments from the directory, whose entries it returns.
func (l *Log) listSegments() (map[string]int64, error) {
	files, err := l.store.disk.List(l.dir)
	if err != nil {
		return nil, err
	}
	for _, seg := range l.segments {
		l.store.used.Add(-seg.size)
	}
	l.segments = nil
	for name, size := range files {
		seg := segment{size: size}
		_, err := fmt.Sscanf(name, segmentName, &seg.start.Seq, &seg.start.Offset)
		if err == nil && name == fmt.Sprintf(segmentName, seg.start.Seq, seg.start.Offset) {
			l.segments = append(l.segments, seg)
			l.store.used.Add(size)
		}
	}
	slices.SortFunc(l.segments, func(a, b segment) int { return cmp.Compare(a.start.Offset, b.start.Offset) })
	return files, nil
}

func (l *Log) loadGaps() {
	var gaps []Span
	for _, key := range l.notes.Keys(gapPrefix) {
		if encoded := []byte(key[len(gapPrefix):]); len(encoded) == SpanSize {
			gap := DecodeSpan([SpanSize]byte(encoded))
			gaps = append(gaps, gap)
			if gap.To.Offset > l.end.Offset {
				l.end, l.synced = gap.To, gap.To
			}
		}
	}
	cursor := l.cursor
	l.gaps, l.passedGaps = nil, nil
	l.insertGaps(gaps)
	l.headDirty = l.headDirty || l.cursor != cursor
}

// recoverTail finds the last whole batch, replays notes up to it, and cuts what a crash left after it.
func (l *Log) recoverTail() error {
	if len(l.segments) == 0 {
		return nil
	}
	last := &l.segments[len(l.segments)-1]
	whole := later(l.noted, last.start)
	defer func() { l.end = later(l.synced, whole); l.synced = l.end }()
	if whole.Offset >= last.end() {
		return nil
	}
	s := l.scan(*last, whole.Offset)
	return withFile(l.store.disk, s.path, false, func(f File) (err error) {
		for s.file = f; s.at < s.end && err == nil; {
			var e entry
			if e, err = s.next(); e.kind == commitEntry {
				whole = Position{e.seq, s.at}
				l.applyNotes(e.payload[8:])
			}
		}
		damage := asDamage(err)
		if err != nil && damage == nil {
			return err
		}
		if whole.Offset < last.end() {
			damage = cmp.Or(damage, s.damage("the file ends inside a batch"))
			torn, err := s.torn()
			if err != nil {
				return err
			}
			if !torn || whole.Offset < l.synced.Offset {
				l.halt(damage)
				return syncOrRewrite(f, last.size)
			}
			cut := last.end() - whole.Offset
			last.size -= cut
			l.store.used.Add(-cut)
			l.store.log.Warn("cut an unfinished write from a queue", "file", s.path, "offset", last.size, "bytes", cut)
			if err := f.Truncate(last.size); err != nil {
				return err
			}
		}
		return syncOrRewrite(f, last.size)
	})
}

// findMissing reports the first stretch between the cursor and the end that no file holds.
func (l *Log) findMissing() {
	for at := l.pastGaps(l.cursor); at.Offset < l.synced.Offset; {
		seg, missing := l.segmentAt(at.Offset)
		switch {
		case missing == nil:
			at = l.pastGaps(Position{Offset: seg.end()})
		case l.segmentAfter(at.Offset) == len(l.segments):
			l.halt(missing) // notes are lost with the end of a log
			return
		default:
			l.report(missing)
			at = l.pastGaps(l.segments[l.segmentAfter(at.Offset)].start)
		}
	}
}
