package hub

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Delivery is a message for a client.
type Delivery struct {
	// Message is shared, and must not be changed. Its own Address is where a route read it.
	Message *message.Message
	// Address is the bare name of the queue or topic.
	Address string
	// Tag settles the delivery. A consumer's tags are 1, 2, 3 and so on, in the order of Take.
	Tag uint64
	// ID is the same for each delivery of one message, even from disk after a restart.
	ID uint64
	// Failures counts the earlier deliveries that ended in Requeue or with their consumer. A restart forgets them.
	Failures int
	// Retained says that AddFilterWithRetained caused the delivery.
	Retained bool
	// Sink is the ID of the Publication that brought the message, or "" if that is no longer known. Two routes may
	// bring messages of one Position, and neither is then a repeat.
	Sink string
	// QoS is what a client of this same listener published the message with, or NoQoS.
	QoS QoS
}

// Verdict is a client's answer to a delivery.
type Verdict uint8

// The verdicts. A message that comes back is given out again ahead of all later ones that are not taken yet.
const (
	Release Verdict = iota // it comes back as it was
	Requeue                // it comes back with one more failure
	Ack                    // the client has it
)

// Consumer receives from one queue or subscription. The hub gives it messages as its Window or credit allows,
// and calls Wake when there are some and it had none. After Close its methods do nothing.
type Consumer struct {
	conn     *Conn
	queue    *queue
	wake     func()
	selects  func(*message.Message) bool
	priority int
	resumed  bool

	// Hub.mu guards the rest.
	window, credit int
	given          fifo[*item]    // not taken yet
	taken          fifo[delivery] // by tag; a settled one has no item
	unsettled      int
	lastTag        uint64
	passed         uint64 // it selects no ready item up to this seq
	closed         bool
}

type delivery struct {
	tag  uint64
	item *item
}

func (c *Consumer) room() int {
	if c.window > 0 {
		return c.window - c.unsettled - c.given.len()
	}
	return c.credit - c.given.len()
}

// lock locks the hub, and reports whether the consumer is still open.
func (c *Consumer) lock() (open bool) {
	c.conn.hub.mu.Lock()
	return !c.closed
}

func (c *Consumer) unlock() { c.conn.hub.mu.Unlock() }

// SetCredit says how many more messages Take may return, for a consumer with no Window. It starts at 0.
// What is waiting has been given by the time that it returns, so a drain is SetCredit(n), Take, SetCredit(0).
func (c *Consumer) SetCredit(n int) {
	defer c.unlock()
	if !c.lock() {
		return
	}
	if c.credit = n; c.room() < 0 {
		c.queue.giveBack(nil)
	}
	c.queue.dispatch()
}

// Take appends to dst the messages that are waiting, in order: at most maxMessages, and none after the one that
// reaches maxBytes. It does not block. Wake is not called again for what it leaves, so call it until it gives nothing.
// Each must be settled; the protocol itself settles one that needs no acknowledgement.
func (c *Consumer) Take(dst []Delivery, maxMessages, maxBytes int) []Delivery {
	defer c.unlock()
	c.lock()
	var now int64
	for maxMessages > 0 && maxBytes > 0 && c.given.len() > 0 {
		it := c.given.take(0)
		if it.expires != 0 && now == 0 {
			now = time.Now().UnixMilli()
		}
		if c.queue.expire(it, now) {
			c.queue.keep()
			c.queue.dispatch()
			continue
		}
		maxMessages, maxBytes = maxMessages-1, maxBytes-it.size
		c.unsettled, c.credit = c.unsettled+1, c.credit-1
		c.lastTag++
		c.taken.push(delivery{c.lastTag, it})
		dst = append(dst, Delivery{})
		d := &dst[len(dst)-1] // filled in place, which is quicker than a copy
		d.Message, d.Address, d.Tag, d.ID = it.message, it.name, c.lastTag, it.seq
		d.Failures, d.Retained, d.Sink, d.QoS = int(it.failures), it.replay, it.sink, it.qos
	}
	return dst
}

// Settle gives one verdict on the deliveries from tag first to tag last. It ignores tags that are not outstanding.
func (c *Consumer) Settle(first, last uint64, v Verdict) { c.settle(first, last, v, nil) }

// Reject settles deliveries as ones that can never be delivered, which makes them their route's dead letters.
// One that its route has already been answered for (see max_queued) is logged and dropped.
func (c *Consumer) Reject(first, last uint64, cause *message.Fault) {
	c.settle(first, last, Ack, cmp.Or(cause, message.Faultf(message.ReasonPutInhibited, "the subscriber rejected the message")))
}

func (c *Consumer) settle(first, last uint64, v Verdict, fault *message.Fault) {
	defer c.unlock()
	if !c.lock() {
		return
	}
	q, taken := c.queue, c.taken.items()
	var back, unanswered []*item
	dropped := 0
	for i := sort.Search(len(taken), func(i int) bool { return taken[i].tag >= first }); i < len(taken) && taken[i].tag <= last; i++ {
		it := taken[i].item
		if it == nil {
			continue
		}
		taken[i].item = nil
		c.unsettled--
		if v != Ack {
			if v == Requeue {
				it.failures++
			}
			back = append(back, it)
			continue
		}
		if fault != nil && it.owed {
			it.fault = fault
		} else if fault != nil {
			dropped++
		}
		if q.remove(it); it.owed && q.deleted > q.deletedForGood {
			unanswered = append(unanswered, it)
		} else {
			q.answer(it)
		}
	}
	if unanswered != nil {
		q.answerAfterDeletions(unanswered)
	}
	c.forgetSettled()
	if back != nil {
		q.giveBack(back)
	}
	if dropped > 0 {
		c.conn.Log().Warn("a subscriber rejected messages whose routes had been answered; they are dropped", "messages", dropped)
	}
	q.keep()
	q.dispatch()
}

func (c *Consumer) forgetSettled() {
	n := slices.IndexFunc(c.taken.items(), func(d delivery) bool { return d.item != nil })
	if n < 0 {
		n = c.taken.len()
	}
	c.taken.drop(n)
	if c.taken.len() > 2*c.unsettled {
		c.taken.deleteFunc(func(d delivery) bool { return d.item == nil })
	}
}

// Close ends the consumer. Its unsettled deliveries are as after Requeue. A subscription that is not durable ends with
// its last consumer; a route's message that nobody acknowledged then waits for the next subscriber.
func (c *Consumer) Close() {
	defer c.unlock()
	if c.lock() {
		c.close()
	}
}

func (c *Consumer) close() {
	q := c.queue
	var back []*item
	for _, d := range c.taken.items() {
		if d.item != nil {
			d.item.failures++
			back = append(back, d.item)
		}
	}
	q.giveBack(back)
	c.closed, c.taken = true, fifo[delivery]{}
	q.consumers = slices.DeleteFunc(q.consumers, func(other *Consumer) bool { return other == c })
	delete(c.conn.consumers, c)
	if q.offline() {
		q.goOffline()
	}
	q.dispatch()
	q.tidy()
}

// release closes what a connection has left open.
func (h *Hub) release(c *Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c.released = true
	for consumer := range c.consumers {
		consumer.close()
	}
	for q := range c.temporaries {
		h.deleteTemporary(q)
	}
}
