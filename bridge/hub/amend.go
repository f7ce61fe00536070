package hub

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Resumed reports whether the consumer's subscription was there before it.
func (c *Consumer) Resumed() bool { return c.resumed }

// change applies a change to the consumer's subscription, and saves that.
func (c *Consumer) change(apply func(q *queue) error) error {
	defer c.unlock()
	if !c.lock() || c.queue.sub == nil {
		return refusal(ErrNotFound, "the consumer has no subscription")
	}
	err := apply(c.queue)
	if err == nil {
		c.queue.save()
	}
	return err
}

// AddFilter widens the subscription by a filter on topics' bare names, or changes one's noLocal. A message that
// matches several filters comes once. It fails with ErrNotAuthorized, ErrAddress or ErrLimit.
func (c *Consumer) AddFilter(filter string, noLocal bool) error {
	return c.addFilter(filter, noLocal, false)
}

// AddFilterWithRetained is AddFilter, with the matching retained messages ahead of all new ones. A message is
// retained if it has the property message.Retain when a route gives it to subscribers.
func (c *Consumer) AddFilterWithRetained(filter string, noLocal bool) error {
	return c.addFilter(filter, noLocal, true)
}

func (c *Consumer) addFilter(filter string, noLocal, retained bool) error {
	return c.change(func(q *queue) error {
		if err := c.conn.maySubscribe(filter); err != nil {
			return err
		}
		if _, has := q.sub.Filters[filter]; !has && len(q.sub.Filters) >= q.hub.setup.MaxSubscriptions {
			return refusal(ErrLimit, "max_subscriptions is %d", q.hub.setup.MaxSubscriptions)
		}
		filter = strings.Clone(filter)
		if retained {
			if err := q.sendRetained(filter, noLocal); err != nil {
				return err
			}
		}
		q.addFilter(filter, noLocal)
		return nil
	})
}

// RemoveFilter undoes AddFilter, or fails with ErrNotFound. What the filter has collected still comes.
func (c *Consumer) RemoveFilter(filter string) error {
	return c.change(func(q *queue) error {
		if _, has := q.sub.Filters[filter]; !has {
			return refusal(ErrNotFound, "the subscription has no such filter")
		}
		delete(q.sub.Filters, filter)
		q.hub.filters.remove(filter, q)
		return nil
	})
}

// Filters returns the subscription's filters, sorted.
func (c *Consumer) Filters() []string {
	defer c.unlock()
	if !c.lock() || c.queue.sub == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(c.queue.sub.Filters))
}

// SetDurable changes Subscription.Durable and Expiry of a named subscription. It fails with ErrLimit.
func (c *Consumer) SetDurable(durable bool, expiry time.Duration) error {
	return c.change(func(q *queue) error {
		switch h := q.hub; {
		case durable == q.sub.Durable:
		case !durable:
			h.durables--
			q.unsave()
		case h.durables >= h.setup.MaxDurables:
			return refusal(ErrLimit, "max_durable_subscriptions is %d", h.setup.MaxDurables)
		default:
			h.durables++
		}
		q.sub.Durable, q.sub.Expiry = durable, expiry
		return nil
	})
}

// SetState keeps a protocol's own bytes with the subscription, and owns them from then on. See Conn.Sync.
// It fails with ErrLimit past MaxState.
func (c *Consumer) SetState(state []byte) error {
	return c.change(func(q *queue) error {
		if len(state) > MaxState {
			return refusal(ErrLimit, "a session's state takes at most %d bytes", MaxState)
		}
		q.sub.State = state
		return nil
	})
}

// State returns what SetState was last given, which must not be changed.
func (c *Consumer) State() []byte {
	defer c.unlock()
	if !c.lock() || c.queue.sub == nil {
		return nil
	}
	return c.queue.sub.State
}
