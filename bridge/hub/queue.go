package hub

import (
	"cmp"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// item is one queue's copy of an entry.
type item struct {
	*entry
	failures int32
	owed     bool // the entry's outcome waits for it
	listed   bool // it is, or was, in toKeep
	kept     bool // the queue answers for it, and counts it against max_queued
	stored   bool // it has been sent to disk
	settled  bool
}

// withdrawn reports whether the item's route has closed, and will offer the message again.
func (it *item) withdrawn() bool { return !it.kept && it.outlet.closed }

// queue holds messages for competing consumers. It is a queue that routes write to, a temporary queue, or what a
// subscription to topics has collected.
type queue struct {
	hub   *Hub
	name  string
	owner *Conn         // of a temporary queue
	sub   *subscription // nil unless it is one

	ready           fifo[*item] // by seq
	consumers       []*Consumer // by priority
	turn            int
	toKeep          fifo[*item] // those that the queue will answer for, as room allows
	kept, keptBytes int
	// deleted counts the items that have left the disk, and deletedForGood those that a crash would not bring back.
	deleted, deletedForGood uint64
}

// queue returns the queue of that name, which is nil for a temporary one that is gone.
func (h *Hub) queue(name string) *queue {
	q := h.queues[name]
	if q == nil && !isTemporary(name) {
		q = &queue{hub: h, name: strings.Clone(name)}
		h.queues[q.name] = q
	}
	return q
}

// tidy forgets a plain queue that has nothing in it.
func (q *queue) tidy() {
	if q.sub == nil && q.owner == nil && q.ready.len() == 0 && len(q.consumers) == 0 {
		delete(q.hub.queues, q.name)
	}
}

// add gives the queue a copy of a route's message.
func (q *queue) add(e *entry) {
	it := &e.first
	if it.entry != nil || q.offline() { // what may wait for long must not pin the whole batch
		it = new(item)
	}
	*it = item{entry: e, owed: true}
	e.waits++
	// The owner of a temporary queue may read a report only once its own message, which waits for that report, is answered.
	if q.sub != nil && (e.outlet.reflected || q.offline() && q.onDisk()) || q.owner != nil && e.outlet.reports {
		q.list(it)
		q.keep()
	}
	q.put(it)
	q.dispatch()
}

// adopt adds a message that no route waits for.
func (q *queue) adopt(e *entry) *item {
	it := &e.first
	*it = item{entry: e, kept: true, listed: true}
	q.kept, q.keptBytes = q.kept+1, q.keptBytes+e.size
	q.put(it)
	return it
}

func (q *queue) offline() bool { return q.sub != nil && len(q.consumers) == 0 }

func (q *queue) onDisk() bool { return q.sub != nil && q.sub.Durable && q.hub.journal != nil }

func (q *queue) full() bool {
	return q.kept >= q.hub.setup.MaxQueued || int64(q.keptBytes) >= int64(q.hub.setup.MaxQueuedBytes)
}

func (q *queue) list(it *item) {
	if !it.listed {
		it.listed = true
		q.toKeep.push(it)
	}
}

// keep takes over responsibility for listed items, in order, while there is room.
func (q *queue) keep() {
	for ; q.toKeep.len() > 0; q.toKeep.drop(1) {
		it := q.toKeep.items()[0]
		if it.settled || it.withdrawn() {
			continue
		}
		if q.full() {
			return
		}
		if q.onDisk() && !q.store(it) {
			continue // it stays unsettled until a consumer has it
		}
		it.kept = true
		q.kept, q.keptBytes = q.kept+1, q.keptBytes+it.size
		if !it.stored {
			q.answer(it)
		}
	}
}

// answer tells the item's route that the queue, or a consumer, has the message.
func (q *queue) answer(it *item) {
	if !it.owed {
		return
	}
	e := it.entry
	it.owed, e.taken = false, true
	if !it.settled && q.offline() {
		if !e.detached {
			e.message, e.name, e.detached = detach(e.message), strings.Clone(e.name), true
		}
		it.entry = e.apart()
	}
	q.hub.finish(e)
}

// detach returns a copy that shares no buffer with the messages that m came with.
func detach(m *message.Message) *message.Message {
	if data, err := m.AppendBinary(nil); err == nil {
		if parsed, err := message.ParseBinary(data, nil); err == nil {
			parsed.Position = m.Position
			return &parsed
		}
	}
	return m
}

// remove settles an item for good. The caller has taken it out of its list, and calls keep afterwards.
func (q *queue) remove(it *item) {
	it.settled = true
	if it.kept {
		q.kept, q.keptBytes = q.kept-1, q.keptBytes-it.size
	}
	if it.stored {
		q.hub.journal.write(messageKey(q.sub.ID, it.seq), nil, nil)
		q.deleted++
	}
}

func (q *queue) position(seq uint64) int {
	i, _ := slices.BinarySearchFunc(q.ready.items(), seq, func(it *item, seq uint64) int { return cmp.Compare(it.seq, seq) })
	return i
}

// put makes an item ready, in its place.
func (q *queue) put(it *item) {
	q.hub.sweepBy(it.expires)
	if ready := q.ready.items(); len(ready) == 0 || ready[len(ready)-1].seq < it.seq {
		q.ready.push(it)
	} else {
		q.ready.insert(q.position(it.seq), it)
	}
}

// giveBack makes items ready again. Those that consumers have been given but not taken go back too, to keep the order.
func (q *queue) giveBack(items []*item) {
	for _, c := range q.consumers {
		items, c.passed = append(items, c.given.items()...), 0
		c.given.drop(c.given.len())
	}
	slices.SortFunc(items, func(a, b *item) int { return cmp.Compare(b.seq, a.seq) })
	for _, it := range items {
		if !it.withdrawn() {
			q.put(it)
		}
	}
}

func (q *queue) withdraw() {
	q.giveBack(nil)
	q.ready.deleteFunc((*item).withdrawn)
	q.toKeep.deleteFunc((*item).withdrawn)
	q.dispatch()
	q.tidy()
}

// dispatch gives ready items to the consumers of the best priority, in turn.
func (q *queue) dispatch() {
	for tried := 0; q.ready.len() > 0 && tried < len(q.consumers); {
		if q.turn >= len(q.consumers) || q.consumers[q.turn].priority != q.consumers[0].priority {
			q.turn = 0
		}
		c := q.consumers[q.turn]
		q.turn++
		tried++
		if c.room() <= 0 {
			continue
		}
		if i := q.firstFor(c); i < q.ready.len() {
			if c.given.len() == 0 {
				c.wake()
			}
			c.given.push(q.ready.take(i))
			tried = 0
		}
	}
}

// firstFor returns the index of the first ready item that the consumer selects.
func (q *queue) firstFor(c *Consumer) int {
	if c.selects == nil {
		return 0
	}
	i, ready := q.position(c.passed+1), q.ready.items()
	for ; i < len(ready) && !c.selects(ready[i].message); i++ {
		c.passed = ready[i].seq
	}
	return i
}

// destroy ends a queue or subscription that has no consumers. Routes get the fault, if there is one.
func (q *queue) destroy(fault *message.Fault) {
	items := q.ready.items()
	q.ready, q.toKeep = fifo[*item]{}, fifo[*item]{}
	for _, it := range items {
		q.remove(it)
		if it.owed {
			it.owed, it.fault = false, cmp.Or(it.fault, fault)
			q.hub.finish(it.entry)
		}
	}
}
