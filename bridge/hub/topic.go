package hub

import (
	"cmp"
	"slices"

	"github.com/crossmq/crossmq/message"
)

// fanOut gives each matching subscription a copy of a topic's message. With none, the message waits for one.
func (h *Hub) fanOut(e *entry) {
	matches := h.filters.match(e.name)
	if len(matches) == 0 && !e.outlet.reflected {
		i, _ := slices.BinarySearchFunc(h.waiting, e.seq, func(e *entry, seq uint64) int { return cmp.Compare(e.seq, seq) })
		h.waiting = slices.Insert(h.waiting, i, e)
		h.sweepBy(e.expires)
		return
	}
	e.waits++
	if !e.saved && e.message.Properties.Get(message.Retain).Bool() {
		e.saved, e.fault = true, h.retain(e)
	}
	wanted := false
	_, publisher := origin(e.message)
	for _, m := range matches {
		sub := m.queue.sub
		local := m.noLocal && e.outlet.reflected && publisher == sub.Origin
		if e.fault == nil && !local && (sub.selects == nil || sub.selects(e.message)) {
			wanted = true
			m.queue.add(e)
		}
	}
	e.taken = e.taken || !wanted // every subscriber has declined it
	h.finish(e)
}

// serveWaiting fans out the waiting messages that a new filter matches.
func (h *Hub) serveWaiting(filter string) {
	h.waiting = slices.DeleteFunc(h.waiting, func(e *entry) bool {
		matches := h.filters.Covers(filter, e.name)
		if matches {
			h.fanOut(e)
		}
		return matches
	})
}
