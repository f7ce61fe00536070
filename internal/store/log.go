package store

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// Position is a place between two records of a log. The zero Position stands before them all.
type Position struct {
	// Seq is the number of the record that follows. Numbers start at 1.
	Seq uint64
	// Offset counts the bytes of all the segments that the log ever had.
	Offset int64
}

func later(a, b Position) Position {
	if b.Offset > a.Offset || b.Offset == a.Offset && b.Seq > a.Seq {
		return b
	}
	return a
}

// segment is one file of a log.
type segment struct {
	start Position
	size  int64
}

const segmentName = "%016x-%016x.seg"

func (s segment) end() int64 { return s.start.Offset + s.size }

// Log is a queue of records. Records join at the end, and leave when the cursor passes them.
// A log holds a file open only while it has something to sync.
type Log struct {
	store *Store
	dir   string
	name  atomic.Pointer[string]

	reading  sync.RWMutex   // held by readers of segments, since Windows cannot remove an open file
	removing sync.WaitGroup // segments are removed without mu

	mu sync.Mutex
	head
	exists    bool
	closed    bool
	stateLost bool // the head or the notes are unreadable, so nobody knows which records have left
	headDirty bool
	slot      int64 // the offset of the head's slot that is free to be written
	segments  []segment
	end       Position
	tail      File // open while it has something to sync
	syncing   bool // a sync of tail is running without mu
	syncDone  sync.Cond
	shaken    bool // a write or a sync of tail has failed, so a sync must succeed before the next write
	withdrawn withdrawn
	grown     chan struct{} // non-nil while a reader waits
	idle      *time.Timer

	notes      *Table
	freshNotes map[string][]byte // changes since noted; nil deletes
	gaps       []Span            // ahead of the cursor, in order
	passedGaps []Span            // behind it, and still in the notes table
	freshGaps  []Span            // of either kind, and not yet synced to that table

	damage *Damage // the first that was seen
	broken *Damage // damage that leaves the log's state unknown, so that it takes no appends
}

func newLog(s *Store, file string) *Log {
	first := Position{Seq: 1}
	l := &Log{store: s, dir: filepath.Join(s.dir, logsDir, file), head: head{cursor: first, synced: first, noted: first}, end: first}
	rand.Read(l.incarnation[:])
	l.syncDone.L = &l.mu
	l.notes = newTable(s, filepath.Join(l.dir, notesFile))
	l.notes.transient = true
	return l
}

// Name returns the log's name. A log whose head file is lost goes by the name of its folder until Store.Log names it.
func (l *Log) Name() string {
	if name := l.name.Load(); name != nil {
		return *name
	}
	return filepath.Base(l.dir)
}

// Exists reports whether the log has files.
func (l *Log) Exists() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.exists
}

// Incarnation tells this log from any other of the same name. Under one incarnation, a number that Read has
// returned is never given to another record.
func (l *Log) Incarnation() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return hex.EncodeToString(l.incarnation[:])
}

// Stats is a log's state at one moment.
type Stats struct {
	// Records and Bytes count what has not left.
	Records, Bytes int64
	End            Position
	// Damage is the first that opening or reading has come upon, or nil.
	Damage *Damage
}

// Stats reads no file.
func (l *Log) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := Stats{int64(l.end.Seq - l.cursor.Seq), l.end.Offset - l.cursor.Offset, l.end, l.damage}
	for _, gap := range l.gaps {
		s.Records -= int64(gap.To.Seq - gap.From.Seq)
		s.Bytes -= gap.To.Offset - gap.From.Offset
	}
	if s.Records <= 0 {
		s.Records, s.Bytes = 0, 0
	}
	return s
}

func (l *Log) segmentPath(s segment) string {
	return filepath.Join(l.dir, fmt.Sprintf(segmentName, s.start.Seq, s.start.Offset))
}

// Append writes a batch, without a sync; the batch must be Reset before its next use. It fails with ErrFull if the
// quota was used up beforehand, so a batch of any size fits a store that has room.
func (l *Log) Append(b *Batch) error {
	if err := checkSize(len(b.notes)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.syncing && (l.shaken || l.needsSegment()) {
		l.syncDone.Wait()
	}
	if err := l.writable(); err != nil || b.Size() == 0 {
		return err
	}
	if used, quota := l.store.Usage(); used >= quota && !b.Draining {
		return ErrFull
	}
	if err := l.openTail(); err != nil {
		return l.store.fail(err)
	}
	b.entries = appendCommit(b.entries, l.synced.Offset, b.notes)
	end := l.end
	for rest := b.entries; len(rest) > 0; {
		size := placeEntry(rest, end)
		end.Offset += int64(size)
		if rest = rest[size:]; len(rest) > 0 {
			end.Seq++
		}
	}
	last := &l.segments[len(l.segments)-1]
	if err := extend(l.tail, b.entries, last.size); err != nil {
		l.shaken = true
		return l.store.fail(err)
	}
	last.size += int64(len(b.entries))
	l.store.used.Add(int64(len(b.entries)))
	l.end = end
	l.applyNotes(b.notes)
	l.wake()
	return nil
}

func (l *Log) writable() error {
	switch {
	case l.closed:
		return ErrClosed
	case l.broken != nil:
		return l.broken
	default:
		return l.store.Err()
	}
}

func (l *Log) needsSegment() bool {
	if len(l.segments) == 0 {
		return true
	}
	last := l.segments[len(l.segments)-1]
	return last.size >= l.store.segmentSize || last.end() != l.end.Offset
}

func (l *Log) openTail() error {
	if !l.exists {
		if err := l.createHead(); err != nil {
			return err
		}
	}
	// Until its removal is synced, a part of a failed batch could come back inside the next.
	if l.shaken && l.tail != nil {
		if err := l.syncTail(); err != nil {
			return err
		}
	}
	if l.shaken = false; l.needsSegment() {
		// Recovery looks at the last segment only.
		if err := l.checkpoint(); err != nil {
			return err
		}
		next := segment{start: l.end}
		if err := withFile(l.store.disk, l.segmentPath(next), true, func(File) error { return nil }); err != nil {
			return err
		}
		// The file is closed first, so that one free descriptor is enough: this step cannot be tried again.
		if err := syncDir(l.store.disk, l.dir); err != nil {
			return err
		}
		l.segments = append(l.segments, next)
	}
	if l.tail == nil {
		tail, err := l.store.disk.Open(l.segmentPath(l.segments[len(l.segments)-1]), false)
		if err != nil {
			return err
		}
		l.tail = tail
	}
	return nil
}

// Sync makes durable all that was appended before the call. Concurrent callers share one sync of the file.
func (l *Log) Sync() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	target := l.end.Offset
	for l.syncing && l.synced.Offset < target {
		l.syncDone.Wait()
	}
	if err := l.writable(); err != nil || l.synced.Offset >= target {
		return err
	}
	tail, end, withdrawn := l.tail, l.end, l.withdrawn
	l.syncing = true
	l.mu.Unlock()
	err := withdrawn.sync(tail)
	l.mu.Lock()
	l.syncing = false
	l.syncDone.Broadcast()
	return l.afterSync(end, err)
}

// syncTail keeps the lock. No sync may be running.
func (l *Log) syncTail() error { return l.afterSync(l.end, l.withdrawn.sync(l.tail)) }

func (l *Log) afterSync(end Position, err error) error {
	defer l.wake()
	if err != nil {
		unsynced := l.scan(l.segments[len(l.segments)-1], l.synced.Offset)
		unsynced.file, l.shaken = l.tail, true
		return l.store.fail(l.withdrawn.withdraw(unsynced, err))
	}
	if end != l.synced {
		l.store.stored()
	}
	if l.synced, l.withdrawn = end, (withdrawn{}); len(l.freshNotes) == 0 {
		l.noted = end
	}
	if end == l.end {
		l.closeTail()
	}
	// This lets recovery tell damage from a torn tail. The records are safe without it.
	_ = l.writeHead(false)
	return nil
}

func (l *Log) closeTail() {
	if l.tail != nil {
		_ = l.tail.Close() // Sync reports what matters
		l.tail = nil
	}
}

func (l *Log) awaitSync() {
	for l.syncing {
		l.syncDone.Wait()
	}
}

func (l *Log) wake() {
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// report remembers and logs the first damage.
func (l *Log) report(d *Damage) {
	if d != nil && l.damage == nil {
		l.damage = d
		l.store.log.Error("queue is damaged", "queue", l.Name(), "error", d)
	}
}

func (l *Log) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitSync()
	var err error
	if l.exists && l.writable() == nil {
		noted := l.noted
		err = l.checkpoint()
		l.headDirty = l.headDirty || l.noted != noted
	}
	if !l.stateLost {
		spent, headErr := l.retire(true)
		if l.headDirty && headErr == nil {
			headErr = l.writeHead(true)
		}
		l.remove(spent)
		err = cmp.Or(err, headErr)
	}
	if l.idle != nil {
		l.idle.Stop()
	}
	l.closed = true
	l.closeTail()
	l.wake()
	l.removing.Wait()
	return cmp.Or(err, l.notes.close())
}
