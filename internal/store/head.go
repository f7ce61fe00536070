package store

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"
)

// A log's head file holds its state twice, in slots on separate pages. Writes go to one slot until it is synced,
// and then to the other, so that a torn write never touches the last synced state.
const (
	headFile = "head"
	slotSize = 512
	slotGap  = 4096
)

// head is what a log knows beyond its segments. The file's copy may be older than the truth, and is never newer.
type head struct {
	generation  uint64
	incarnation [16]byte
	cursor      Position // the oldest record that has not left
	synced      Position // all before it is durable
	noted       Position // the notes before it are in the notes table
	hasNotes    bool     // that table has a file
}

func (h *head) encode(name string) []byte {
	slot := make([]byte, 4, slotSize)
	slot = append(le.AppendUint64(slot, h.generation), h.incarnation[:]...)
	slot = h.noted.append(h.synced.append(h.cursor.append(slot)))
	slot = append(append(slot, byte(len(name))), name...)[:slotSize]
	if h.hasNotes {
		slot[slotSize-1] = 1
	}
	le.PutUint32(slot, crc32.Checksum(slot[4:], castagnoli))
	return slot
}

func decodeHead(slot []byte) (h head, name string, ok bool) {
	if len(slot) < slotSize || le.Uint32(slot) != crc32.Checksum(slot[4:slotSize], castagnoli) {
		return head{}, "", false
	}
	h = head{
		generation: le.Uint64(slot[4:]), incarnation: [16]byte(slot[12:]), hasNotes: slot[slotSize-1] == 1,
		cursor: decodePosition(slot[28:]), synced: decodePosition(slot[44:]), noted: decodePosition(slot[60:]),
	}
	return h, string(slot[77:][:slot[76]]), true
}

func (p Position) append(dst []byte) []byte {
	return le.AppendUint64(le.AppendUint64(dst, p.Seq), uint64(p.Offset))
}

func decodePosition(data []byte) Position {
	return Position{le.Uint64(data), int64(le.Uint64(data[8:]))}
}

func (l *Log) headPath() string { return filepath.Join(l.dir, headFile) }

// createHead writes a new head file.
func (l *Log) createHead() error {
	if err := makeDir(l.store.disk, l.dir); err != nil {
		return err
	}
	slots := make([]byte, slotGap+slotSize)
	copy(slots[slotGap:], slots[:copy(slots, l.encode(l.Name()))])
	if err := replaceFile(l.store.disk, l.headPath(), func(f File) error { return writeAt(f, slots, 0) }); err != nil {
		return err
	}
	l.exists, l.stateLost, l.headDirty = true, false, false
	return nil
}

// loadHead takes the newer sound slot, and makes it last. It reports whether there is one.
func (l *Log) loadHead() (found bool, err error) {
	slots, err := readStart(l.store.disk, l.headPath(), slotGap+slotSize)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	bad := -1
	for _, offset := range []int{0, slotGap} {
		switch h, name, ok := decodeHead(slots[min(offset, len(slots)):]); {
		case !ok:
			bad = offset
		case !found || h.generation > l.generation:
			l.head, l.slot, found = h, int64(slotGap-offset), true
			l.name.Store(&name)
		}
	}
	if !found {
		return false, nil
	}
	if bad >= 0 {
		l.store.log.Warn("one copy of a queue's cursor is unreadable, so messages that had left may come again", "file", l.headPath(), "offset", bad)
	}
	return true, withFile(l.store.disk, l.headPath(), false, func(f File) error { return syncOrRewrite(f, int64(len(slots))) })
}

// writeHead needs no new space, and is tried even after the store has failed, so that a full disk can drain.
func (l *Log) writeHead(sync bool) error {
	l.generation++
	l.headDirty = true
	return l.store.fail(withFile(l.store.disk, l.headPath(), false, func(f File) error {
		if err := writeAt(f, l.encode(l.Name()), l.slot); err != nil || !sync {
			return err
		}
		if err := syncOrRewrite(f, slotGap+slotSize); err != nil {
			return err
		}
		l.slot, l.headDirty = slotGap-l.slot, false
		return nil
	}))
}
