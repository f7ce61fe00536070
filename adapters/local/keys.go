package local

import (
	"encoding/binary"
	"fmt"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
)

type key = [16]byte

// pageKeys is how many keys share a note. An append writes the last page again, so pages are small.
const pageKeys = 64

// keyWindow is the last keys that one publication stored in one queue. Keys are numbered as they come,
// and kept in the queue's notes, a page to a note.
type keyWindow struct {
	prefix  string
	size    int
	numbers map[key]int
	keys    []key // from the start of a page
	first   int   // the number of keys[0]
	noted   int   // the keys before this number are in notes
	loaded  int   // those before this one were there at the start, so an older release may have stored them
}

func loadKeyWindow(log *store.Log, id string, size int) (*keyWindow, error) {
	w := &keyWindow{prefix: "keys\x00" + id + "\x00", size: size, numbers: map[key]int{}}
	for _, name := range log.Notes(w.prefix) {
		page, err := log.Note(name)
		if err != nil {
			return nil, err
		}
		if len(name) != len(w.prefix)+8 {
			return nil, fmt.Errorf("disk queue %q has a note of an unknown form", log.Name())
		}
		first := int(binary.BigEndian.Uint64([]byte(name[len(w.prefix):])))
		if len(w.keys) == 0 {
			w.first = first
		}
		w.keys = append(w.keys, make([]key, max(0, first-w.next()))...) // pages that salvage could not save
		for ; len(page) >= len(key{}); page = page[len(key{}):] {
			w.add(key(page))
		}
	}
	w.noted, w.loaded = w.next(), w.next()
	return w, nil
}

func (w *keyWindow) next() int { return w.first + len(w.keys) }

// knows reports whether the message is a repeat.
func (w *keyWindow) knows(o *bridge.Outbound) bool {
	holdsLoaded := w.loaded > max(0, w.next()-w.size)
	return w.has(o.Key) || holdsLoaded && o.FormerKey != nil && w.has(o.FormerKey())
}

func (w *keyWindow) has(k key) bool {
	number, seen := w.numbers[k]
	return seen && number >= w.next()-w.size
}

func (w *keyWindow) add(k key) {
	w.numbers[k] = w.next()
	w.keys = append(w.keys, k)
}

// note adds to a batch the pages that have changed, and the deletion of those that have left the window.
func (w *keyWindow) note(b *store.Batch) {
	if w.noted == w.next() {
		return
	}
	page := make([]byte, 0, pageKeys*len(key{}))
	for first := w.noted - w.noted%pageKeys; first < w.next(); first += pageKeys {
		page = page[:0]
		for _, k := range w.keys[first-w.first : min(first+pageKeys, w.next())-w.first] {
			page = append(page, k[:]...)
		}
		b.Note(w.pageName(first), page)
	}
	w.noted = w.next()
	for len(w.keys)-pageKeys >= w.size {
		for i, k := range w.keys[:pageKeys] {
			if w.numbers[k] == w.first+i {
				delete(w.numbers, k)
			}
		}
		b.Note(w.pageName(w.first), nil)
		w.keys, w.first = w.keys[pageKeys:], w.first+pageKeys
	}
}

func (w *keyWindow) pageName(first int) string {
	return string(binary.BigEndian.AppendUint64([]byte(w.prefix), uint64(first)))
}
