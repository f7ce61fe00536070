package hub

import (
	"cmp"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/internal/access"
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

// retained is a topic's last message that asked to be kept.
type retained struct {
	message *message.Message
	size    int
	handling
}

// retain makes e its topic's retained message. An empty one clears the topic's.
func (h *Hub) retain(e *entry) *message.Fault {
	old, had := h.retained[e.name]
	var data []byte
	if body := e.message.Body; len(body.Data) == 0 && !body.Value.Present() {
		delete(h.retained, e.name)
		h.retainedBytes -= old.size
	} else {
		var err error
		if data, err = e.appendRecord(nil); err != nil {
			return message.AsFault(err, message.ReasonFormat)
		}
		if !had && len(h.retained) >= h.setup.MaxRetained || int64(h.retainedBytes-old.size+len(e.name)+len(data)) > int64(h.setup.MaxRetainedBytes) {
			return message.Faultf(reasonQueueFull, "the listener holds max_retained messages, or max_retained_bytes")
		}
		if err := h.setRetained(strings.Clone(e.name), data); err != nil {
			return message.AsFault(err, message.ReasonFormat)
		}
	}
	if h.journal != nil {
		e.waits++
		h.journal.write(retainedPrefix+e.name, data, func() { h.finish(e) })
	}
	return nil
}

func (h *Hub) setRetained(topic string, data []byte) error {
	m, how, err := parseRecord(data)
	if err == nil {
		size := len(topic) + len(data)
		h.retainedBytes += size - h.retained[topic].size
		h.retained[topic] = retained{m, size, how}
		h.sweepBy(how.expires)
	}
	return err
}

// sendRetained adds to the subscription the retained messages that a filter matches, in the order of their topics.
func (q *queue) sendRetained(filter string) error {
	h := q.hub
	if q.kept > h.setup.MaxQueued+h.setup.MaxRetained {
		return refusal(ErrLimit, "too many retained messages are waiting")
	}
	topics := []string{filter}
	if h.filters.Wild(filter) {
		topics = topics[:0]
		for topic := range h.retained {
			if h.filters.Covers(filter, topic) {
				topics = append(topics, topic)
			}
		}
		slices.Sort(topics)
	}
	replaced := map[string]bool{} // by a message that AddFilter is about to bring, which would overtake the old one
	for _, e := range h.waiting {
		if e.message.Properties.Get(message.Retain).Bool() {
			replaced[e.name] = true
		}
	}
	for _, topic := range topics {
		r, ok := h.retained[topic]
		if !ok || replaced[topic] {
			continue
		}
		if q.sub.selects == nil || q.sub.selects(r.message) {
			q.adopt(&entry{message: r.message, name: topic, seq: h.nextSeq(), size: r.size, handling: r.handling, replay: true})
		}
	}
	q.dispatch()
	return nil
}

// filterIndex finds the subscriptions that match a topic. It remembers its last answer.
type filterIndex struct {
	access.Wildcards
	root filterNode

	topic    string
	matches  []match
	fresh    bool
	searches uint64
}

type filterNode struct {
	next   map[string]*filterNode
	queues map[*queue]bool // whether the filter is NoLocal
}

type match struct {
	queue   *queue
	noLocal bool
}

func (x *filterIndex) add(filter string, q *queue, noLocal bool) {
	x.fresh = false
	n := &x.root
	for level := range strings.SplitSeq(filter, x.Separator) {
		if n.next == nil {
			n.next = map[string]*filterNode{}
		}
		if n.next[level] == nil {
			n.next[level] = new(filterNode)
		}
		n = n.next[level]
	}
	if n.queues == nil {
		n.queues = map[*queue]bool{}
	}
	n.queues[q] = noLocal
}

func (x *filterIndex) remove(filter string, q *queue) {
	x.fresh = false
	x.root.remove(strings.Split(filter, x.Separator), q)
}

func (n *filterNode) remove(levels []string, q *queue) (empty bool) {
	if len(levels) == 0 {
		delete(n.queues, q)
	} else if n.next[levels[0]].remove(levels[1:], q) {
		delete(n.next, levels[0])
	}
	return len(n.queues) == 0 && len(n.next) == 0
}

// match returns each matching subscription once. The result is valid until the next call.
func (x *filterIndex) match(topic string) []match {
	if !x.fresh || topic != x.topic {
		clear(x.matches)
		x.topic, x.matches, x.fresh = topic, x.matches[:0], true
		x.searches++
		x.search(&x.root, topic, true, !x.Hides(topic))
	}
	return x.matches
}

func (x *filterIndex) search(n *filterNode, rest string, more, wild bool) {
	if n == nil {
		return
	}
	if wild {
		x.collect(n.next[x.Rest])
	}
	if !more {
		x.collect(n)
		return
	}
	level, rest, more := strings.Cut(rest, x.Separator)
	x.search(n.next[level], rest, more, true)
	if wild {
		x.search(n.next[x.One], rest, more, true)
	}
}

func (x *filterIndex) collect(n *filterNode) {
	if n == nil {
		return
	}
	for q, noLocal := range n.queues {
		if q.sub.matched != x.searches {
			q.sub.matched, q.sub.slot = x.searches, len(x.matches)
			x.matches = append(x.matches, match{q, noLocal})
		} else if !noLocal {
			x.matches[q.sub.slot].noLocal = false
		}
	}
}
