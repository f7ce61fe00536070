package store

import (
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
)

// Loss is a stretch that salvage could not read.
type Loss struct {
	Damage
	Bytes int64
	// Records is how many records of a log were there, as far as is known.
	Records int64
	// Copy is the file that keeps the stretch's bytes, or "" if there were none.
	Copy string
}

// unknownRecords is how far the numbers leap after the end of a log was lost, so that none is given twice.
const unknownRecords = 1 << 32

// Salvage reads the whole log, and makes readers step over each unreadable stretch. All other records keep their order
// and numbers. It returns what was lost, which is nothing for a sound log. The log's other operations wait meanwhile.
func (l *Log) Salvage() (losses []Loss, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitSync()
	if err := l.store.Err(); err != nil || !l.exists {
		return nil, err
	}
	if l.tail != nil {
		if err := l.syncTail(); err != nil {
			return nil, err
		}
	}
	l.removing.Wait()
	files, err := l.listSegments()
	if err != nil {
		return nil, err
	}
	if losses, err = l.notes.salvage(files[notesFile]); err != nil {
		return nil, err
	}
	if err := l.addGaps(nil); err != nil { // loadGaps knows only those in the table
		return nil, err
	}
	if l.stateLost && l.notes.path != l.broken.File {
		losses = append(losses, Loss{Damage: *l.broken})
		if len(l.segments) > 0 {
			l.cursor = l.segments[0].start
		}
	}
	l.synced = l.end
	l.loadGaps()
	if len(l.segments) == 0 && l.stateLost {
		l.moveCursor(l.end)
	}

	r := rescue{Log: l, at: l.cursor, losses: losses}
	if len(l.segments) > 0 {
		r.notesFrom = later(l.noted, l.segments[len(l.segments)-1].start)
		if r.notesFrom.Offset < r.at.Offset {
			r.at = r.notesFrom
		}
	}
	if err := r.walk(); err != nil {
		return nil, err
	}
	if l.broken != nil {
		leap := Position{r.at.Seq + unknownRecords, r.at.Offset + 1}
		r.found, r.at = append(r.found, Span{r.at, leap}), leap
	}
	if err := l.addGaps(r.found); err != nil {
		return nil, err
	}
	l.end, l.synced = r.at, r.at
	if err := l.checkpoint(); err != nil {
		return nil, err
	}
	if err := l.createHead(); err != nil {
		return nil, l.store.fail(err)
	}
	l.damage, l.broken = nil, nil
	l.wake()
	return r.losses, nil
}

// rescue is one walk along a log.
type rescue struct {
	*Log
	at        Position
	notesFrom Position
	found     []Span
	losses    []Loss
}

func (r *rescue) walk() error {
	for {
		seg, missing := r.segmentAt(r.at.Offset)
		var err error
		switch next := r.segmentAfter(r.at.Offset); {
		case missing == nil:
			s := r.scan(seg, r.at.Offset)
			err = withFile(r.store.disk, s.path, false, func(f File) error { s.file = f; return r.walkSegment(&s) })
		case next < len(r.segments):
			err = r.lose(missing, r.segments[next].start, nil)
		case r.at.Offset < r.end.Offset:
			err = r.lose(missing, r.end, nil)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (r *rescue) walkSegment(s *scanner) error {
	for s.at < s.end {
		e, err := s.next()
		if damage := asDamage(err); damage != nil {
			seq, err := s.resume()
			if err != nil {
				return err
			}
			return r.lose(damage, r.resumption(seq, s.at), s)
		}
		if err != nil {
			return err
		}
		if e.kind == commitEntry && r.at.Offset >= r.notesFrom.Offset {
			r.applyNotes(e.payload[8:])
		}
		if r.at = (Position{e.seq, s.at}); e.kind == recordEntry {
			r.at.Seq++
		}
	}
	return s.file.Sync()
}

// resumption is where the log goes on after damage. Seq is 0 if the damage runs to the end of its segment.
func (r *rescue) resumption(seq uint64, offset int64) Position {
	switch next := r.segmentAfter(r.at.Offset); {
	case seq != 0:
		return Position{seq, offset}
	case next < len(r.segments):
		return r.segments[next].start
	case offset <= r.end.Offset:
		return r.end
	default:
		return Position{max(r.at.Seq, r.end.Seq), offset}
	}
}

// lose steps over a stretch that cannot be read, unless its records had left anyway.
func (r *rescue) lose(damage *Damage, to Position, s *scanner) (err error) {
	i := r.gapAfter(r.at.Offset)
	switch {
	case i < len(r.gaps) && r.gaps[i].From.Offset <= r.at.Offset:
		r.at = r.gaps[i].To
		return nil
	case i < len(r.gaps) && r.gaps[i].From.Offset < to.Offset:
		to = r.gaps[i].From
	}
	if r.at.Offset < r.cursor.Offset && r.cursor.Offset < to.Offset {
		to = r.cursor
	}
	loss := Loss{Damage: *damage, Bytes: to.Offset - r.at.Offset}
	if s != nil {
		if loss.Copy, err = r.store.keepDamaged(s, r.at.Offset, min(to.Offset, s.end)); err != nil {
			return err
		}
	}
	if r.at.Offset >= r.cursor.Offset {
		loss.Records = int64(to.Seq - r.at.Seq)
		r.found = append(r.found, Span{r.at, to})
	}
	r.losses, r.at = append(r.losses, loss), to
	return nil
}

// keepDamaged copies a stretch of a scanner's file to the folder of damaged bytes.
func (s *Store) keepDamaged(from *scanner, start, end int64) (path string, err error) {
	dir := filepath.Join(s.dir, damagedDir)
	path = filepath.Join(dir, fmt.Sprintf("%s.%s.%d", filepath.Base(filepath.Dir(from.path)), filepath.Base(from.path), start-from.base))
	if err := makeDir(s.disk, dir); err != nil {
		return "", err
	}
	return path, replaceFile(s.disk, path, func(f File) error {
		_, err := io.Copy(io.NewOffsetWriter(f, 0), io.NewSectionReader(from.file, start-from.base, end-start))
		return err
	})
}

// SalvageTables rewrites each damaged table with the changes that are still readable, and returns what was lost.
// A key whose last change is lost has the value that it had before.
func (s *Store) SalvageTables() (losses []Loss, err error) {
	files, err := s.list(tablesDir)
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		t, err := s.table(file)
		if err != nil {
			return losses, err
		}
		lost, err := t.salvage(files[file])
		if losses = append(losses, lost...); err != nil {
			return losses, err
		}
	}
	return losses, nil
}

// salvage takes the size of the table's file, in case the table has not read it all.
func (t *Table) salvage(size int64) (losses []Loss, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaitSync()
	if err := t.restore(); err != nil {
		return nil, err
	}
	if t.damage == nil || size == 0 {
		size = t.size
	}
	if size == 0 {
		if t.damage != nil {
			losses, t.damage = []Loss{{Damage: *t.damage}}, nil
		}
		return losses, nil
	}
	sound := newTable(t.store, t.path)
	err = withFile(t.store.disk, t.path, false, func(f File) error {
		for s := t.scan(f, 0, size); ; {
			err := sound.replay(&s)
			damage := asDamage(err)
			if damage == nil {
				return err
			}
			if _, err := s.resume(); err != nil {
				return err
			}
			kept, err := t.store.keepDamaged(&s, damage.Offset, s.at)
			if err != nil {
				return err
			}
			losses = append(losses, Loss{Damage: *damage, Bytes: s.at - damage.Offset, Copy: kept})
		}
	})
	if err != nil || len(losses) == 0 && t.damage == nil {
		return nil, err
	}
	t.index, t.live, t.size = sound.index, sound.live, size
	if err := t.compact(); err != nil {
		return nil, err
	}
	t.damage = nil
	return losses, nil
}
