package hub

import (
	"cmp"
	"slices"
	"time"

	"github.com/crossmq/crossmq/message"
)

// In milliseconds.
const (
	// sweepPause is the least time between two searches for expired messages. Take never waits for one.
	sweepPause  = 200
	longestWait = 3_600_000
)

var errExpired = message.Faultf(message.ReasonExpired, "the message expired while it waited for a subscriber")

// sweeper is the one timer for all that can expire.
type sweeper struct {
	timer *time.Timer
	due   int64 // 0 while the timer is not set
}

func (s *sweeper) stop() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// sweepBy makes sure that a sweep follows soon after a time, unless that is 0.
func (h *Hub) sweepBy(at int64) {
	s := &h.sweeper
	if at == 0 || s.due != 0 && s.due-sweepPause <= at {
		return
	}
	now := time.Now().UnixMilli()
	s.stop()
	s.due = min(max(at, now+sweepPause), now+longestWait)
	s.timer = time.AfterFunc(time.Duration(s.due-now)*time.Millisecond, h.sweep)
}

// passed reports whether a time of expiry has come, and otherwise sees to a sweep for it.
func (h *Hub) passed(expires, now int64) bool {
	if expires != 0 && expires <= now {
		return true
	}
	h.sweepBy(expires)
	return false
}

func (h *Hub) sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopped {
		return
	}
	h.sweeper.due = 0
	now := time.Now().UnixMilli()
	h.waiting = slices.DeleteFunc(h.waiting, func(e *entry) bool {
		if h.passed(e.expires, now) {
			e.fault = errExpired
			e.conclude()
		}
		return e.done
	})
	for topic, r := range h.retained {
		if h.passed(r.expires, now) {
			delete(h.retained, topic)
			h.retainedBytes -= r.size
			h.savePublisher(topic, r.publisher, "")
			h.journal.write(retainedPrefix+topic, nil, nil)
		}
	}
	for _, q := range h.queues {
		q.sweep(now)
	}
	for q := range h.subscriptions {
		q.sweep(now)
	}
}

func (q *queue) sweep(now int64) {
	expire := func(it *item) bool { return q.expire(it, now) }
	q.ready.deleteFunc(expire)
	for _, c := range q.consumers {
		c.given.deleteFunc(expire)
		c.expireAnswers(now)
	}
	q.keep()
	q.dispatch()
	q.tidy()
}

// expireAnswers rejects to their route the expired answers that the consumer has taken and not settled, since the route
// serves every asker. An asker that has stopped waiting may have fetched one ahead, and never look at it.
func (c *Consumer) expireAnswers(now int64) {
	for _, d := range c.taken.items() {
		if it := d.item; it != nil && it.owed && it.outlet.replies && c.queue.hub.passed(it.expires, now) {
			it.fault = cmp.Or(it.fault, errExpired)
			c.queue.answer(it)
		}
	}
}

// recallSent marks the items that the subscription's state says were given out before the restart.
func (q *queue) recallSent() {
	if q.hub.protocol.Sent == nil || q.ready.len() == 0 {
		return
	}
	for _, id := range q.hub.protocol.Sent(q.sub.State) {
		if i := q.position(id); i < q.ready.len() && q.ready.items()[i].seq == id {
			q.ready.items()[i].failures, q.sub.finishes = 1, true
		}
	}
}

// expire settles an item if its time is up, as remove does, and rejects it to its route.
func (q *queue) expire(it *item, now int64) bool {
	begun := it.failures > 0 && it.kept && q.sub != nil && q.sub.finishes
	if begun || !q.hub.passed(it.expires, now) {
		return false
	}
	if it.owed && it.fault == nil {
		it.fault = errExpired
	}
	q.remove(it)
	q.answer(it)
	return true
}
