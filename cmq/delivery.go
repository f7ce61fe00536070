package cmq

import (
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/message"
)

// AckPolicy says what one Ack covers.
type AckPolicy uint8

// The acknowledgement policies.
const (
	AckOne      AckPolicy = iota // this message
	AckUpTo                      // this message and all before it
	AckReceived                  // all that calls have returned so far
)

// Delivery is a message that was received. The message is not copied from the buffer that it was read into, and shares
// its fields with others: it may be kept, but changed only through Edit, With and Without. If it could not be decoded,
// its Fault says why.
//
// Ack, Requeue and Reject do not wait for the listener; Consumer.Close does. The first verdict on a message counts.
// For a Direct consumer they do nothing.
type Delivery struct {
	*message.Message
	// Failures counts the earlier deliveries that were requeued or lost with their connection.
	Failures int

	consumer *Consumer
	number   uint64
	epoch    uint32
}

// Ack says that the message is handled, with the others that the consumer's AckPolicy covers.
func (d Delivery) Ack() error { return d.settle(wire.Settle{Verdict: wire.Accept}) }

// Requeue gives the message back. It comes again after those that are prefetched, or with ExactlyOnce before them.
func (d Delivery) Requeue() error { return d.settle(wire.Settle{Verdict: wire.Requeue}) }

// Reject says that the message can never be handled, which makes it a dead letter of its route.
func (d Delivery) Reject(cause error) error {
	s := wire.Settle{Verdict: wire.Reject}
	if cause != nil {
		s.Fault = *message.AsFault(cause, message.ReasonPutInhibited)
	}
	return d.settle(s)
}

func (d Delivery) settle(s wire.Settle) error {
	c := d.consumer
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	if s.First, s.Last = d.number, d.number; s.Verdict == wire.Accept && c.options.Acknowledge != AckOne {
		if s.First = 1; c.options.Acknowledge == AckReceived {
			s.Last = c.last
		}
	}
	return c.settle(d, s)
}

// acks is the verdicts that are yet to be sent.
type acks struct {
	waiting []wire.Settle
	covered uint64 // about how many messages they cover
	highest uint64
	through uint64 // every delivery up to this one has a verdict
	due     bool
	timer   *time.Timer
	// used says that this link has had some, and unconfirmed that one which had was lost.
	used, unconfirmed bool
}

func (c *Consumer) settle(d Delivery, s wire.Settle) error {
	switch {
	case c.options.Direct:
		return nil
	case c.err != nil:
		return c.err
	case d.epoch != c.epoch:
		return ErrStale
	}
	a, o := &c.acks, &c.options
	if n := len(a.waiting) - 1; n >= 0 && s.Verdict == wire.Accept && a.waiting[n].Verdict == s.Verdict &&
		s.First <= a.waiting[n].Last+1 && s.First >= a.waiting[n].First {
		a.waiting[n].Last = max(a.waiting[n].Last, s.Last)
	} else {
		a.waiting = append(a.waiting, s)
	}
	if !a.used {
		a.used, a.highest = true, 0
	}
	first := a.covered == 0
	a.covered += max(1, s.Last+1-min(s.Last+1, max(s.First, a.highest+1)))
	a.highest = max(a.highest, s.Last)
	// Once a later message was handled, this one would pass for a repeat. A close gives them all back in order.
	if s.Verdict == wire.Requeue && o.ExactlyOnce && s.First > a.through && (o.Durable || !message.ParsePlace(o.Address).IsTopic()) {
		c.reopens = true
		c.forget()
	} else if s.First <= a.through+1 {
		a.through = max(a.through, s.Last)
	}
	switch {
	case a.due:
	case o.AckTimer == 0 || s.Verdict != wire.Accept || 100*int64(a.covered) >= int64(o.AckThreshold)*int64(o.Prefetch):
		c.sendAcks()
	case first && a.timer != nil:
		a.timer.Reset(o.AckTimer)
	case first:
		a.timer = time.AfterFunc(o.AckTimer, func() {
			c.socket.mu.Lock()
			defer c.socket.mu.Unlock()
			c.sendAcks()
		})
	}
	return nil
}

func (c *Consumer) sendAcks() {
	c.acks.due = true
	c.socket.wake()
}

func (c *Consumer) speakAcks(out *wire.Outbox) {
	a := &c.acks
	if !a.due && c.err == nil {
		return
	}
	for i := range a.waiting {
		out.Add(wire.Make(wire.TypeSettle, c.id, &a.waiting[i]))
	}
	if a.waiting, a.covered, a.due = a.waiting[:0], 0, false; a.timer != nil {
		a.timer.Stop()
	}
}
