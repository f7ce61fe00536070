package local

import (
	"encoding/binary"
	"fmt"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
)

// pageKeys is how many keys share a note. An append writes the last page again, so pages are small.
const pageKeys = 64

// keyWindow is the last keys that one publication stored in one queue. They are kept in the queue's notes, a page to a note.
type keyWindow struct {
	keyIndex // from the start of a page
	prefix   string
	size     int
	noted    int // the keys before this number are in notes
	loaded   int // those before this one were there at the start, so an older release may have stored them
}

func loadKeyWindow(log *store.Log, id string, size int) (*keyWindow, error) {
	w := &keyWindow{keyIndex: newKeyIndex(), prefix: "keys\x00" + id + "\x00", size: size}
	for _, name := range log.Notes(w.prefix) {
		page, err := log.Note(name)
		if err != nil {
			return nil, err
		}
		if len(name) != len(w.prefix)+8 {
			return nil, fmt.Errorf("disk queue %q has a note of an unknown form", log.Name())
		}
		first := int(binary.BigEndian.Uint64([]byte(name[len(w.prefix):])))
		if len(w.entries) == 0 {
			w.first = first
		}
		for w.next() < first { // pages that salvage could not save
			w.add(key{})
		}
		for ; len(page) >= len(key{}); page = page[len(key{}):] {
			w.add(key(page))
		}
	}
	w.noted, w.loaded = w.next(), w.next()
	return w, nil
}

// knows reports whether the message is a repeat.
func (w *keyWindow) knows(o *bridge.Outbound) bool {
	oldest := max(0, w.next()-w.size)
	return w.has(o.Key, oldest) || w.loaded > oldest && o.FormerKey != nil && w.has(o.FormerKey(), oldest)
}

// note adds to a batch the pages that have changed, and the deletion of those that have left the window.
func (w *keyWindow) note(b *store.Batch) {
	if w.noted == w.next() {
		return
	}
	page := make([]byte, 0, pageKeys*len(key{}))
	for first := w.noted - w.noted%pageKeys; first < w.next(); first += pageKeys {
		page = page[:0]
		for _, e := range w.entries[first-w.first : min(first+pageKeys, w.next())-w.first] {
			page = append(page, e.key[:]...)
		}
		b.Note(w.pageName(first), page)
	}
	w.noted = w.next()
	for len(w.entries)-pageKeys >= w.size {
		b.Note(w.pageName(w.first), nil)
		w.forget(pageKeys)
	}
}

func (w *keyWindow) pageName(first int) string {
	return string(binary.BigEndian.AppendUint64([]byte(w.prefix), uint64(first)))
}
