package hub

import (
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// retained is a topic's last message that asked to be kept.
type retained struct {
	message   *message.Message
	size      int
	publisher string // if it is a client of this listener
	handling
}

// retain makes e its topic's retained message. An empty one clears the topic's.
func (h *Hub) retain(e *entry) *message.Fault {
	var publisher string
	if e.outlet.reflected {
		_, publisher = origin(e.message)
	}
	old, had := h.retained[e.name]
	var data []byte
	if body := e.message.Body; len(body.Data) == 0 && !body.Value.Present() {
		delete(h.retained, e.name)
		h.retainedBytes, publisher = h.retainedBytes-old.size, ""
	} else {
		var err error
		if data, err = e.appendRecord(nil); err != nil {
			return message.AsFault(err, message.ReasonFormat)
		}
		if !had && len(h.retained) >= h.setup.MaxRetained || int64(h.retainedBytes-old.size+len(e.name)+len(publisher)+len(data)) > int64(h.setup.MaxRetainedBytes) {
			return message.Faultf(reasonQueueFull, "the listener holds max_retained messages, or max_retained_bytes")
		}
		if err := h.setRetained(strings.Clone(e.name), publisher, data); err != nil {
			return message.AsFault(err, message.ReasonFormat)
		}
	}
	if h.journal != nil {
		e.waits++
		h.savePublisher(e.name, old.publisher, publisher)
		h.journal.write(retainedPrefix+e.name, data, func() { h.finish(e) })
	}
	return nil
}

// savePublisher notes on disk whose the topic's retained message is, if that has changed.
func (h *Hub) savePublisher(topic, before, publisher string) {
	if publisher != before {
		h.journal.write(publisherPrefix+topic, append([]byte(nil), publisher...), nil) // nil deletes
	}
}

func (h *Hub) setRetained(topic, publisher string, data []byte) error {
	m, how, err := parseRecord(data)
	if err == nil {
		size := len(topic) + len(publisher) + len(data)
		h.retainedBytes += size - h.retained[topic].size
		h.retained[topic] = retained{m, size, publisher, how}
		h.sweepBy(how.expires)
	}
	return err
}

// sendRetained adds to the subscription the retained messages that a filter matches, in the order of their topics.
func (q *queue) sendRetained(filter string, noLocal bool) error {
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
		if !ok || replaced[topic] || noLocal && r.publisher == q.sub.Origin {
			continue
		}
		if q.sub.selects == nil || q.sub.selects(r.message) {
			r.replay = true
			q.adopt(&entry{message: r.message, name: topic, seq: h.nextSeq(), size: r.size, handling: r.handling})
		}
	}
	q.dispatch()
	return nil
}
