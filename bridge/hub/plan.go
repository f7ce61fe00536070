package hub

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// ErrNeedsHeaders ends a connection after a reload: see Conn.NeedsHeaders.
var ErrNeedsHeaders = errors.New("a new route brings headers that the client cannot be sent")

// plan is the routes of the listener. It is replaced whole and never changed, so publishers read it without a lock.
type plan struct {
	version  int
	reads    []reading
	reflects bool                 // some route leads from this listener to itself
	outside  []bridge.Publication // the other routes that lead here, unless their payloads suffice
}

// reading is one planned source. Its inlet lasts for as long as the plans have that source.
type reading struct {
	bridge.Subscription
	inlet *inlet
}

func (p *plan) find(s bridge.Subscription) *inlet {
	for i := range p.reads {
		if r := &p.reads[i]; r.ID == s.ID && r.Address == s.Address {
			return r.inlet
		}
	}
	return nil
}

// Replan implements bridge.Replanner. Clients stay connected, with their subscriptions. What they have published for a
// source that is gone passes to the new sources that match it, and is refused if there is none.
func (h *Hub) Replan(routes bridge.Plan) error {
	h.in.mu.Lock()
	old := h.plan.Load()
	next := &plan{version: old.version + 1}
	for _, s := range routes.Reads {
		in := cmp.Or(old.find(s), &inlet{at: h.place(s.Address), since: next.version, arrival: make(chan struct{}, 1)})
		next.reads = append(next.reads, reading{s, in})
	}
	for _, p := range routes.Writes {
		if next.reflects = next.reflects || p.Reflected; !p.Reflected && !p.PayloadSuffices {
			next.outside = append(next.outside, p)
		}
	}
	h.plan.Store(next)
	var stranded []*run
	for _, r := range old.reads {
		if in := r.inlet; next.find(r.Subscription) == nil {
			for _, p := range in.queued.items() {
				stranded = append(stranded, p.run)
			}
			in.gone, in.queued, in.backlog = next.version, fifo[*part]{}, 0
		}
	}
	slices.SortFunc(stranded, func(a, b *run) int { return cmp.Compare(a.seq, b.seq) })
	for _, r := range slices.Compact(stranded) {
		h.reroute(r)
	}
	h.in.room.Broadcast()
	h.in.mu.Unlock()

	h.endHeaderless()
	return nil
}

// reroute finds new sources for what a run had for sources that are gone. A source that was there beside those
// gets nothing more, since later messages may have passed through it.
func (h *Hub) reroute(r *run) {
	plan := h.plan.Load()
	messages, unsettled := make([]message.Message, r.n), make([]bool, r.n)
	var topic bool
	var served []*inlet
	firstHeir := plan.version
	for p := range r.allParts {
		if p.inlet.gone == 0 {
			served = append(served, p.inlet)
			continue
		}
		if p.done() {
			continue
		}
		topic, firstHeir = p.inlet.at.topic, min(firstHeir, p.inlet.gone)
		for p.lost = p.lost || r.publisher.broken; !p.lost && !p.done(); p.settled++ {
			messages[p.settled], unsettled[p.settled] = p.messages[p.settled], true
		}
	}
	r.rerouted = slices.DeleteFunc(r.rerouted, func(p *part) bool { return p.inlet.gone != 0 && p.done() })
	homeless := slices.Clone(unsettled)
	for _, read := range plan.reads {
		in, has := read.inlet, slices.Contains(served, read.inlet)
		if !has && in.since < firstHeir {
			continue
		}
		var own []message.Message
		var last *part
		for i := range messages {
			if !unsettled[i] || !h.covers(in, place{messages[i].Address, topic}) {
				continue
			}
			if homeless[i] = false; has {
				continue
			}
			if own == nil {
				own = slices.Clone(messages)
			}
			if last == nil || len(last.messages) < i {
				last = &part{run: r, inlet: in, settled: i}
				r.rerouted = append(r.rerouted, last)
				in.add(last)
			}
			last.messages = own[: i+1 : i+1]
		}
	}
	for i := range messages {
		if homeless[i] {
			r.refuse(i, errNoRoute(messages[i].Address))
		}
	}
	r.publisher.wake()
}

func (h *Hub) covers(in *inlet, at place) bool {
	return in.at.topic == at.topic && h.protocol.Wildcards.Covers(in.at.name, at.name)
}

func errNoRoute(address string) *message.Fault {
	return message.Faultf(message.ReasonUnknownAddress, "no route reads %.200q", address)
}

// NeedsHeaders reports whether a route from another endpoint, whose payloads do not suffice, may write to a topic
// that a client's filter matches. It is for a client that cannot be sent headers: if a later plan makes it true of
// one of the client's filters, the connection ends.
func (c *Conn) NeedsHeaders(filter string) bool {
	c.hub.mu.Lock()
	c.headerless = true
	c.hub.mu.Unlock()
	return c.hub.needsHeaders(filter)
}

func (h *Hub) needsHeaders(filter string) bool {
	w := h.protocol.Wildcards
	return slices.ContainsFunc(h.plan.Load().outside, func(p bridge.Publication) bool {
		written := h.place(p.Address).name
		if p.Address == "" {
			prefix := h.place(p.Prefix).name
			end := strings.LastIndex(prefix, w.Separator)
			if end < 0 {
				return true
			}
			written = prefix[:end] + w.Separator + w.Rest
		}
		return w.Overlaps(written, h.setup.TopicPrefix+filter)
	})
}

func (h *Hub) endHeaderless() {
	h.mu.Lock()
	defer h.mu.Unlock()
	var unfit []*Consumer
	for q := range h.subscriptions {
		for _, c := range q.consumers {
			for filter := range q.sub.Filters {
				if c.conn.headerless && h.needsHeaders(filter) {
					unfit = append(unfit, c)
					break
				}
			}
		}
	}
	for _, c := range unfit {
		c.conn.Log().Warn("connection closed", "error", ErrNeedsHeaders)
		c.conn.End(ErrNeedsHeaders)
		c.window, c.credit = 0, 0 // it stays open, for the protocol to save its session
		c.queue.giveBack(nil)
		c.queue.dispatch()
	}
}
