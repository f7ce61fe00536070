package hub

import (
	"strings"

	"github.com/crossmq/crossmq/internal/access"
)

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
