package store

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// tableSlack is how many dead bytes a table may hold beyond the size of its live ones.
const tableSlack = 256 << 10

// Table maps keys to values. The keys are held in memory and the values on disk. Changes are written at once, so that
// they outlive the process; a loss of power keeps all up to the last Sync, and perhaps the next few, in order.
// The quota neither counts nor refuses them, since draining a log may need one.
type Table struct {
	store     *Store
	path      string
	transient bool // the file is closed whenever it is synced

	mu       sync.Mutex
	index    map[string]extent
	file     File
	size     int64
	live     int64
	changes  uint64 // these two count changes, since offsets start again at each compaction
	synced   uint64
	syncing  bool
	syncDone sync.Cond
	closed   bool
	damage   *Damage
	durable  int64 // the offset up to which the file is synced

	withdrawn withdrawn
}

// extent is where a key's last change stands in the file.
type extent struct{ offset, size int64 }

func newTable(s *Store, path string) *Table {
	t := &Table{store: s, path: path}
	t.syncDone.L = &t.mu
	return t
}

func (t *Table) scan(f File, from, to int64) scanner {
	return scanner{file: f, path: t.path, at: from, end: to, chunk: scanChunk}
}

// recover reads a file of that size, and cuts a torn tail. It leaves damage in t.damage.
func (t *Table) recover(size int64) error {
	if size == 0 {
		return nil
	}
	return withFile(t.store.disk, t.path, false, func(f File) error {
		s := t.scan(f, 0, size)
		err := t.replay(&s)
		t.size, t.durable = s.at, s.at
		if damage := asDamage(err); damage != nil {
			var torn bool
			if torn, err = s.torn(); err == nil && !torn {
				t.damage = damage
			} else if err == nil {
				t.store.log.Warn("cut an unfinished write from a table", "file", t.path, "offset", t.size, "bytes", size-t.size)
				err = f.Truncate(t.size)
			}
		}
		return cmp.Or(err, syncOrRewrite(f, size))
	})
}

func (t *Table) replay(s *scanner) error {
	for s.at < s.end {
		offset := s.at
		e, err := s.next()
		if err != nil {
			return err
		}
		if key, value, _, ok := cutChange(e.payload); ok && e.kind == changeEntry {
			t.apply(string(key), value != nil, extent{offset, s.at - offset})
		}
	}
	return nil
}

func (t *Table) apply(key string, present bool, at extent) {
	t.live -= t.index[key].size
	if !present {
		delete(t.index, key)
		return
	}
	if t.index == nil {
		t.index = map[string]extent{}
	}
	t.index[key] = at
	t.live += at.size
}

// Put sets a key, without a sync. It does not keep value.
func (t *Table) Put(key string, value []byte) error {
	if value == nil {
		value = []byte{}
	}
	return t.change(key, value)
}

// Delete removes a key, if it is there, without a sync.
func (t *Table) Delete(key string) error { return t.change(key, nil) }

func (t *Table) change(key string, value []byte) error {
	if err := checkSize(len(key) + len(value)); err != nil {
		return err
	}
	data := appendChange(beginEntry(make([]byte, 0, headerSize+len(key)+len(value)+10)), key, value)
	endEntry(data, changeEntry)

	t.mu.Lock()
	defer t.mu.Unlock()
	for t.syncing && (t.wasteful() || t.withdrawn.entries != nil) {
		t.syncDone.Wait()
	}
	if err := t.writable(); err != nil {
		return err
	}
	if _, present := t.index[key]; !present && value == nil {
		return nil
	}
	if err := t.restore(); err != nil {
		return err
	}
	if t.size == 0 || t.wasteful() {
		if err := t.compact(); err != nil {
			return err
		}
	}
	at := extent{t.size, int64(len(data))}
	if err := t.write(data); err != nil {
		return err
	}
	t.apply(key, value != nil, at)
	t.changes++
	return nil
}

func (t *Table) wasteful() bool { return t.size > 2*t.live+tableSlack }

func (t *Table) writable() error {
	switch {
	case t.closed:
		return ErrClosed
	case t.damage != nil:
		return t.damage
	default:
		return t.store.Err()
	}
}

func (t *Table) open() error {
	if t.file != nil {
		return nil
	}
	f, err := t.store.disk.Open(t.path, false)
	if err == nil {
		t.file = f
	}
	return err
}

func (t *Table) closeFile() {
	if t.file != nil {
		_ = t.file.Close() // Sync reports what matters
		t.file = nil
	}
}

func (t *Table) rest() {
	if t.transient && t.synced == t.changes && !t.syncing {
		t.closeFile()
	}
}

func (t *Table) write(entry []byte) error {
	placeEntry(entry, Position{Offset: t.size})
	if err := t.open(); err != nil {
		return err
	}
	if err := extend(t.file, entry, t.size); err != nil {
		return t.store.fail(err)
	}
	t.size += int64(len(entry))
	return nil
}

// Sync makes durable every change made before the call. Concurrent callers share one sync of the file.
func (t *Table) Sync() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	target := t.changes
	for t.syncing && t.synced < target {
		t.syncDone.Wait()
	}
	if err := t.writable(); err != nil || t.synced >= target {
		return err
	}
	if err := t.open(); err != nil {
		return err
	}
	file, changes, size, withdrawn := t.file, t.changes, t.size, t.withdrawn
	t.syncing = true
	t.mu.Unlock()
	err := withdrawn.sync(file)
	t.mu.Lock()
	t.syncing = false
	t.syncDone.Broadcast()
	defer t.rest()
	return t.afterSync(changes, size, err)
}

// restore puts back what a failed sync withdrew. If there is any, no sync may be running.
func (t *Table) restore() error {
	if t.withdrawn.entries == nil {
		return nil
	}
	return t.afterSync(t.changes, t.size, t.withdrawn.sync(t.file))
}

func (t *Table) afterSync(changes uint64, size int64, err error) error {
	if err != nil {
		return t.store.fail(t.withdrawn.withdraw(t.scan(t.file, t.durable, t.size), err))
	}
	t.store.stored()
	t.synced, t.durable, t.withdrawn = changes, size, withdrawn{}
	_ = t.write(appendCommit(nil, size, nil)) // it only lets recovery tell damage from a torn tail
	return nil
}

func (t *Table) awaitSync() {
	for t.syncing {
		t.syncDone.Wait()
	}
}

// Get returns a key's value, which the caller owns, or nil if the key is not there. An empty value is not nil.
func (t *Table) Get(key string) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at, present := t.index[key]
	switch {
	case t.closed || t.damage != nil:
		return nil, t.writable()
	case !present:
		return nil, nil
	}
	defer t.rest()
	change, err := t.read(at)
	_, value, _, _ := cutChange(change)
	return value, err
}

func (t *Table) read(at extent) ([]byte, error) {
	if err := t.open(); err != nil {
		return nil, err
	}
	s := t.scan(t.file, at.offset, at.offset+at.size)
	if w := t.withdrawn; w.entries != nil && at.offset >= w.offset && t.store.Err() == nil {
		s.buf = slices.Clone(w.entries[at.offset-w.offset:][:at.size])
	}
	e, err := s.next()
	return e.payload, err
}

// Keys returns the keys that start with prefix, in order.
func (t *Table) Keys(prefix string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var keys []string
	for key := range t.index {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Each calls visit with every key that starts with prefix, in order, and its value, until visit fails.
// Visit owns the value, and may change the table.
func (t *Table) Each(prefix string, visit func(key string, value []byte) error) error {
	for _, key := range t.Keys(prefix) {
		value, err := t.Get(key)
		if err == nil && value != nil {
			err = visit(key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compact replaces the file with one that holds only the live values. No sync may be running.
func (t *Table) compact() error {
	keys := slices.SortedFunc(maps.Keys(t.index), func(a, b string) int { return cmp.Compare(t.index[a].offset, t.index[b].offset) })
	index := make(map[string]extent, len(keys))
	var size int64
	err := makeDir(t.store.disk, filepath.Dir(t.path))
	if err != nil {
		return t.store.fail(err)
	}
	err = replaceFile(t.store.disk, t.path, func(f File) error {
		out := bufio.NewWriterSize(io.NewOffsetWriter(f, 0), 64<<10)
		var data []byte
		write := func() {
			size += int64(placeEntry(data, Position{Offset: size}))
			_, _ = out.Write(data) // Flush reports it
		}
		for _, key := range keys {
			change, err := t.read(t.index[key])
			if err != nil {
				return err
			}
			data = append(beginEntry(data[:0]), change...)
			endEntry(data, changeEntry)
			index[key] = extent{size, int64(len(data))}
			write()
		}
		data = appendCommit(data[:0], size, nil)
		write()
		t.closeFile() // Windows cannot replace an open file
		return out.Flush()
	})
	if errors.As(err, new(doubt)) {
		return t.store.stop(err) // either file may now have the name
	}
	if err != nil {
		return t.store.fail(err)
	}
	t.index, t.size, t.durable, t.synced = index, size, size, t.changes
	return nil
}

func (t *Table) close() error {
	err := t.Sync()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaitSync()
	t.closed = true
	t.closeFile()
	if t.damage != nil {
		return nil // reported when it was opened
	}
	return err
}
