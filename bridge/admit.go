package bridge

import (
	"context"
	"time"

	"github.com/crossmq/crossmq/message"
)

// admit takes the first of the messages, one at least, through the receive exits and the envelope.
func (c *consumer) admit(ctx context.Context, source Source, messages []message.Message, batch []held) ([]held, error) {
	trails := (c.origin.ReceiveExits != nil || c.origin.Envelope != nil) && c.tapped()
	annexes := c.annexes(messages, trails)
	var received []Passage
	if c.origin.ReceiveExits != nil {
		received = make([]Passage, len(messages))
		for i := range messages {
			received[i] = Passage{Message: &messages[i]}
			if !c.raw(&messages[i]) {
				received[i].Verdict = Pass
			} else if trails {
				received[i].Trail = &annexes[i].trail
			}
		}
		c.askedExit.Store(new(time.Now()))
		n := c.lanes[0].decide(drainable{ctx, ctx}, c.origin.ReceiveExits, nil, len(received), func(i int) *Passage { return &received[i] })
		if c.askedExit.Store(nil); n == 0 {
			return batch, ctx.Err()
		}
		messages = messages[:n]
	}
	now := time.Now()
	arrived := instantOf(now)
	for i := range messages {
		batch = append(batch, held{})
		h := &batch[len(batch)-1]
		h.Message, h.arrived = &messages[i], arrived
		if annexes != nil {
			h.more = &annexes[i]
			h.more.undecoded = h.Fault != nil
		} else if h.Fault != nil {
			h.more = &annex{undecoded: true}
		}
		passage := Passage{Message: h.Message, Verdict: Pass}
		if received != nil {
			passage = received[i]
		}
		h.size = c.unpack(h.Message, &passage, source, now)
	}
	return batch, nil
}

// annexes returns one for each message, or nil if they need none.
func (c *consumer) annexes(messages []message.Message, trails bool) []annex {
	if c.intakes == 0 && !trails {
		return nil
	}
	annexes, passages := make([]annex, len(messages)), make([]Passage, len(messages)*c.intakes)
	for i := range annexes {
		if annexes[i].passages = passages[i*c.intakes:][:c.intakes]; trails && c.raw(&messages[i]) {
			annexes[i].trail.Add(receivedPoint, new(messages[i]))
		}
	}
	return annexes
}

// count adds a batch to the figures of each route that reads the source.
func (c *consumer) count(batch []held) {
	if c.internal() {
		return
	}
	bytes := 0
	for i := range batch {
		bytes += batch[i].size
	}
	for i, l := range c.lanes {
		if c.leads(i) {
			l.monitor.received.Add(int64(len(batch)))
			l.monitor.receivedBytes.Add(int64(bytes))
		}
	}
}

// unpack replaces a raw message with what its receive exits and its envelope make of it, and returns its size.
// After a fault it stays as it arrived, since a replay starts from there.
func (c *consumer) unpack(m *message.Message, received *Passage, source Source, now time.Time) (size int) {
	if !c.raw(m) {
		return m.Size()
	}
	if received.Verdict != Pass {
		m.Fault = exitFault(received)
		return m.Size()
	}
	if received.Message == m && c.origin.Envelope == nil && c.echoes == nil {
		size = m.Size()
		m.Fault = c.origin.checkSize(m, size)
		return size
	}
	arrived := *m
	c.origin.open(m, received.Message, source, now)
	size = m.Size()
	if fault := c.origin.checkSize(m, size); m.Fault == nil && fault != nil {
		*m, size = arrived, arrived.Size()
		m.Fault = fault
	}
	if c.echoes != nil {
		c.echoes.recognize(m, arrived.Body.Data, c.from)
	}
	return size
}

// raw reports whether m is still as its origin gave it.
func (c *consumer) raw(m *message.Message) bool {
	return m.Fault == nil && (!c.internal() || c.terms.of(m).Stage == Arrived)
}
