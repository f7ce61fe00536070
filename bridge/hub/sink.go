package hub

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/message"
)

// entry is a message on its way to clients.
type entry struct {
	message *message.Message
	name    string // of the queue or topic, as clients see it
	sink    string // the ID of the route's Publication
	seq     uint64
	size    int
	handling
	outlet   *outlet // nil if no route waits for the outcome
	fault    *message.Fault
	first    item  // saves an allocation
	waits    int32 // copies and writes that the outcome waits for
	topic    bool
	taken    bool // somebody has answered for it
	saved    bool // as its topic's retained message
	detached bool // its message shares no buffer with others
	done     bool
}

// handling is what the hub keeps beside a message, on disk too.
type handling struct {
	expires int64 // in Unix milliseconds; 0 is never
	qos     QoS
	replay  bool // it is a retained message, sent to a new subscription
}

// outlet is a route's sink.
type outlet struct {
	hub       *Hub
	id        string
	reflected bool
	replies   bool
	reports   bool
	progress  chan struct{}
	outcomes  []bridge.Outcome

	// Hub.mu guards the rest.
	batches fifo[[]entry]
	closed  bool
}

// OpenSink implements bridge.Endpoint. The sink is a bridge.Feeder.
func (h *Hub) OpenSink(_ context.Context, p bridge.Publication) (bridge.Sink, error) {
	if h.listener == nil {
		return nil, errors.New("the listener has not been started")
	}
	return &outlet{hub: h, id: p.ID, reflected: p.Reflected, replies: p.Replies, reports: p.Reports, progress: make(chan struct{}, 1)}, nil
}

// target reads a route's address as clients would write it.
func (h *Hub) target(address string) (at place, fault *message.Fault) {
	at = h.place(address)
	var err error
	if at.topic {
		var within bool
		if at.name, within = strings.CutPrefix(at.name, h.setup.TopicPrefix); !within {
			err = errors.New("it lies outside topic_prefix")
		}
	}
	switch {
	case err != nil:
	case at.name == "" || h.protocol.Wildcards.Wild(at.name):
		err = errors.New("it is empty or has a wildcard")
	case h.protocol.Check != nil:
		err = h.protocol.Check(at.name)
	}
	if err != nil {
		fault = message.Faultf(message.ReasonUnknownAddress, "address %.200q: %v", address, err)
	}
	return at, fault
}

func (o *outlet) Offer(_ context.Context, batch []bridge.Outbound) error {
	if len(batch) == 0 {
		return nil
	}
	h := o.hub
	entries := make([]entry, len(batch))
	var at place
	var fault *message.Fault
	for i := range batch {
		if i == 0 || batch[i].Address != batch[i-1].Address {
			at, fault = h.target(batch[i].Address)
		}
		e := &entries[i]
		e.message, e.name, e.topic, e.size, e.outlet, e.fault = batch[i].Message, at.name, at.topic, batch[i].Message.Size(), o, fault
		if e.expires = batch[i].Expires; o.reflected {
			e.qos, _ = origin(e.message)
		}
		if e.sink = o.id; h.setup.TopicPrefix != "" {
			e.message = h.unprefixed(e.message)
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if o.closed || h.stopped {
		return net.ErrClosed
	}
	o.batches.push(entries)
	var q *queue
	for i := range entries {
		e := &entries[i]
		e.seq = h.nextSeq()
		if e.fault == nil && e.topic {
			h.fanOut(e)
			continue
		}
		if e.fault == nil && (q == nil || q.name != e.name) {
			if q = h.queue(e.name); q == nil {
				e.fault = errTemporaryGone()
			}
		}
		if e.fault != nil {
			e.conclude()
			continue
		}
		q.add(e)
	}
	return nil
}

// unprefixed returns m with its reply topic as clients would write it.
func (h *Hub) unprefixed(m *message.Message) *message.Message {
	headers, renamed := h.renameReply(m.Headers, func(name string) string { return strings.TrimPrefix(name, h.setup.TopicPrefix) })
	if !renamed {
		return m
	}
	edited := m.Edit()
	edited.Headers = headers
	return &edited
}

func (h *Hub) nextSeq() uint64 {
	h.seq++
	return h.seq
}

func (e *entry) conclude() {
	e.done = true
	if o := e.outlet; o != nil && o.batches.len() > 0 && e == &o.batches.items()[0][0] {
		chans.Signal(o.progress)
	}
}

// finish ends one of the waits for an entry. A topic's message that nobody has answered for starts again.
func (h *Hub) finish(e *entry) {
	switch e.waits--; {
	case e.waits > 0 || e.outlet == nil || e.outlet.closed:
	case e.taken || e.fault != nil || e.outlet.reflected:
		e.conclude()
	default:
		h.fanOut(e)
	}
}

func (o *outlet) Outcomes(ctx context.Context) ([]bridge.Outcome, error) {
	for {
		if err := o.collect(); err != nil || len(o.outcomes) > 0 {
			return o.outcomes, err
		}
		select {
		case <-o.progress:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (o *outlet) collect() error {
	o.outcomes = o.outcomes[:0]
	o.hub.mu.Lock()
	defer o.hub.mu.Unlock()
	if o.closed {
		return net.ErrClosed
	}
	for o.batches.len() > 0 {
		batch := &o.batches.items()[0]
		for ; len(*batch) > 0; *batch = (*batch)[1:] {
			switch e := &(*batch)[0]; {
			case !e.done:
				return nil
			case e.fault != nil:
				o.outcomes = append(o.outcomes, bridge.Outcome{Status: bridge.Rejected, Cause: e.fault})
			default:
				o.outcomes = append(o.outcomes, bridge.Outcome{Status: bridge.Accepted})
			}
		}
		o.batches.drop(1)
	}
	return nil
}

// Send serves those who need no pipeline, such as a route's dead letters.
func (o *outlet) Send(ctx context.Context, batch []bridge.Outbound) error {
	err := o.Offer(ctx, batch)
	for err == nil && len(batch) > 0 {
		var outcomes []bridge.Outcome
		outcomes, err = o.Outcomes(ctx)
		for i, outcome := range outcomes {
			batch[i].Outcome = outcome
		}
		batch = batch[len(outcomes):]
	}
	return err
}

// Close withdraws what is unsettled and not yet with a client, since the source will deliver it again.
func (o *outlet) Close(context.Context) error {
	h := o.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	o.closed, o.batches = true, fifo[[]entry]{}
	chans.Signal(o.progress)
	h.waiting = slices.DeleteFunc(h.waiting, func(e *entry) bool { return e.outlet == o })
	for _, q := range h.queues {
		q.withdraw()
	}
	for q := range h.subscriptions {
		q.withdraw()
	}
	return nil
}
