package hub

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// MaxState is the most protocol state that a subscription holds.
const MaxState = 1 << 20

// Subscription is what a client asks to receive.
type Subscription struct {
	// Address is a queue, or a filter on topics. If it is empty, the subscription of that Name is resumed with the
	// filters that it has, or made with none: an MQTT session is such a subscription, with AddFilter for each filter.
	Address string
	// Wake is called when Take has something to give. It is required.
	Wake func()
	// Window is the most deliveries that may be unsettled. With 0 the consumer works by SetCredit instead.
	Window int
	// Priority is for deliver-to-one: 1 is the best and 4 the worst. Among the consumers of one queue or shared
	// subscription, only those of the best priority present get messages, and 0 counts as 1. On a topic, all that have
	// a Priority and no Name share one subscription for each filter; one with no Priority observes all messages.
	Priority int
	// Select, if set, chooses messages. It runs with the hub's lock held. On a queue the others stay for other
	// consumers; a subscription does without them. Selector is its text, as a JMS selector.
	Select   func(*message.Message) bool
	Selector string

	// The rest is for topics.

	// Name lets a subscription be found again, by any connection to the listener: the protocol puts the client id or
	// the group in it. If one of that name has another Address or Selector, it is replaced, unless it has consumers.
	Name string
	// Shared lets several consumers compete. Without it a second one gets ErrInUse, and another user ErrNotAuthorized.
	Shared bool
	// Durable keeps a named subscription while it has no consumer, on disk if there is one.
	// One that is durable already stays so.
	Durable bool
	// Expiry ends a durable subscription that has had no consumer for so long since the listener started. 0 is never.
	// It is ignored if the subscription is another user's.
	Expiry time.Duration
	// MustExist makes Subscribe fail with ErrNotFound instead of making a subscription.
	MustExist bool
	// Leaving is for a client that comes only to amend or end the subscription of that Name, which the rules may no
	// longer let it read. Give no Address, Window or credit, so that the consumer gets no messages.
	Leaving bool
	// NoLocal leaves out what this client itself published, by a route from the listener to itself.
	NoLocal bool
	// Finishes keeps a message from expiring once it has been given out, unless that would hold its route up.
	Finishes bool
}

// subscription is what a queue needs to collect from topics. Its exported fields are kept on disk.
type subscription struct {
	ID              uint64
	Owner, Origin   string
	Shared, Durable bool
	Selector        string
	Expiry          time.Duration
	Filters         map[string]bool // whether each is NoLocal
	State           []byte

	selects  func(*message.Message) bool
	finishes bool
	expiry   *time.Timer
	matched  uint64 // the last search of the filters that found it
	slot     int    // where that search put it
}

// Subscribe returns a consumer for an admitted client. It fails with ErrNotAuthorized, ErrLimit, ErrInUse, ErrNotFound
// or ErrAddress. Wake may be called before it returns. For a durable subscription, Sync before answering the client.
func (c *Conn) Subscribe(s Subscription) (*Consumer, error) {
	h := c.hub
	at := h.place(strings.Clone(s.Address))
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := c.mayHoldMore(); err != nil {
		return nil, err
	}
	if s.Priority < 0 || s.Priority > 4 {
		return nil, refusal(ErrAddress, "the priority is %d, and must be from 1 to 4", s.Priority)
	}
	consumer := &Consumer{conn: c, wake: s.Wake, window: s.Window, priority: max(1, s.Priority)}
	var err error
	if at.topic || s.Address == "" {
		consumer.queue, consumer.resumed, err = c.subscription(s, at.name)
	} else {
		consumer.selects = s.Select
		consumer.queue, err = c.openQueue(at.name)
	}
	if err != nil {
		return nil, err
	}
	q := consumer.queue
	if len(q.consumers) > 0 && consumer.priority < q.consumers[0].priority {
		q.giveBack(nil)
	}
	i, _ := slices.BinarySearchFunc(q.consumers, consumer.priority+1, func(c *Consumer, p int) int { return cmp.Compare(c.priority, p) })
	q.consumers = slices.Insert(q.consumers, i, consumer)
	if c.consumers == nil {
		c.consumers = map[*Consumer]struct{}{}
	}
	c.consumers[consumer] = struct{}{}
	if q.sub != nil && s.Address != "" {
		q.addFilter(at.name, s.NoLocal)
	}
	q.save()
	q.dispatch()
	return consumer, nil
}

func (c *Conn) mayHoldMore() error {
	switch limit := c.hub.setup.MaxSubscriptions; {
	case !c.admitted || c.released:
		return ErrNotAuthorized
	case len(c.consumers)+len(c.temporaries) >= limit:
		return refusal(ErrLimit, "max_subscriptions is %d", limit)
	default:
		return nil
	}
}

func (c *Conn) maySubscribe(filter string) error {
	if err := c.hub.protocol.Wildcards.Check(filter); err != nil {
		return refusal(ErrAddress, "%v", err)
	}
	if !c.identity.MaySubscribe(filter) {
		return refusal(ErrNotAuthorized, "no rule lets the user subscribe to %.200q", filter)
	}
	return nil
}

func (c *Conn) openQueue(name string) (*queue, error) {
	h := c.hub
	switch q := h.queues[name]; {
	case isTemporary(name) && q == nil:
		return nil, refusal(ErrNotFound, "the temporary queue no longer exists")
	case isTemporary(name) && q.owner != c:
		return nil, refusal(ErrNotAuthorized, "the temporary queue is another connection's")
	case isTemporary(name):
		return q, nil
	case name == "" || h.protocol.Wildcards.Wild(name):
		return nil, refusal(ErrAddress, "a queue's name cannot be empty or have a wildcard")
	}
	if err := c.maySubscribe(name); err != nil {
		return nil, err
	}
	return h.queue(name), nil
}

// subscription finds or makes the subscription that s asks for.
func (c *Conn) subscription(s Subscription, filter string) (q *queue, resumed bool, err error) {
	h := c.hub
	if s.Address != "" {
		if err := c.maySubscribe(filter); err != nil {
			return nil, false, err
		}
	}
	switch {
	case s.Durable && s.Name == "":
		return nil, false, refusal(ErrAddress, "a durable subscription needs a name")
	case s.Name == "" && s.Priority > 0:
		s.Name, s.Shared = "\x00"+filter+"\x00"+s.Selector, true
	}
	if q = h.named[s.Name]; q != nil {
		if resumed, err = c.mayResume(q, s, filter); err != nil {
			return nil, false, err
		}
	}
	switch {
	case s.MustExist && !resumed:
		return nil, false, refusal(ErrNotFound, "there is no such subscription")
	case s.Durable && (q == nil || !q.sub.Durable) && h.durables >= h.setup.MaxDurables:
		return nil, false, refusal(ErrLimit, "max_durable_subscriptions is %d", h.setup.MaxDurables)
	}
	if !resumed {
		if q != nil {
			q.end()
		}
		q = h.newSubscription(strings.Clone(s.Name), &subscription{
			ID: h.nextSeq(), Owner: c.identity.Login, Shared: s.Shared, Durable: s.Durable, Selector: s.Selector,
		})
	}
	q.stopExpiry()
	q.sub.Origin, q.sub.finishes = c.origin, s.Finishes
	if q.sub.Owner == c.identity.Login {
		q.sub.Expiry = s.Expiry
	}
	if s.Select != nil && q.sub.selects == nil {
		q.applySelector(s.Select)
	}
	return q, resumed, nil
}

// mayResume reports whether q is what s asks for. If not, and there is no error, q may be replaced.
func (c *Conn) mayResume(q *queue, s Subscription, filter string) (bool, error) {
	sub, mine := q.sub, q.sub.Owner == c.identity.Login
	_, hasFilter := sub.Filters[filter]
	same := (s.Address == "" || hasFilter && len(sub.Filters) == 1 && s.Selector == sub.Selector && s.Shared == sub.Shared) &&
		(sub.Durable || !s.Durable)
	shared := sub.Shared && (s.Shared || s.Address == "")
	if policy := c.hub.setup.DurableSharing; sub.Durable && (policy == "sharable" || policy == "exclusive") {
		shared = policy == "sharable"
	}
	switch {
	case !mine && (!same || !sub.Shared):
		return false, refusal(ErrNotAuthorized, "the subscription is another user's")
	case len(q.consumers) > 0 && (!same || !shared):
		return false, refusal(ErrInUse, "the subscription has a consumer")
	case !same || s.Leaving:
		return same, nil
	}
	for filter := range sub.Filters {
		if err := c.maySubscribe(filter); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (h *Hub) newSubscription(name string, sub *subscription) *queue {
	q := &queue{hub: h, name: name, sub: sub}
	h.subscriptions[q] = struct{}{}
	if name != "" {
		h.named[name] = q
	}
	if sub.Durable {
		h.durables++
	}
	return q
}

// applySelector also weeds out what was collected before the selector was known.
func (q *queue) applySelector(selects func(*message.Message) bool) {
	q.sub.selects = selects
	q.ready.deleteFunc(func(it *item) bool {
		unwanted := !selects(it.message)
		if unwanted {
			q.remove(it)
			q.answer(it)
		}
		return unwanted
	})
	q.keep()
}

// Unsubscribe ends the user's subscription of that name, with its messages and state. It fails with ErrNotFound,
// ErrNotAuthorized, or ErrInUse while there is a consumer.
func (c *Conn) Unsubscribe(name string) error {
	h := c.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	switch q := h.named[name]; {
	case q == nil:
		return refusal(ErrNotFound, "there is no such subscription")
	case !c.admitted || q.sub.Owner != c.identity.Login:
		return refusal(ErrNotAuthorized, "the subscription is another user's")
	case len(q.consumers) > 0:
		return refusal(ErrInUse, "the subscription has a consumer")
	default:
		q.end()
		return nil
	}
}

// HasSubscription reports whether the listener has a subscription of that name.
func (c *Conn) HasSubscription(name string) bool {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	return c.hub.named[name] != nil
}

// goOffline follows a subscription's last consumer.
func (q *queue) goOffline() {
	if !q.sub.Durable {
		q.end()
		return
	}
	if q.onDisk() {
		for _, it := range q.ready.items() {
			if q.list(it); it.kept && !it.stored && (!it.replay || !q.full()) { // copies of retained messages may pass max_queued
				q.store(it)
			}
		}
		q.keep()
	}
	if h := q.hub; q.sub.Expiry > 0 {
		var timer *time.Timer
		timer = time.AfterFunc(q.sub.Expiry, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			if q.sub.expiry == timer {
				h.log.Info("a durable subscription has expired", "name", q.name, "messages", q.kept)
				q.end()
			}
		})
		q.sub.expiry = timer
	}
}

func (q *queue) stopExpiry() {
	if q.sub.expiry != nil {
		q.sub.expiry.Stop()
		q.sub.expiry = nil
	}
}

// end deletes a subscription that has no consumers.
func (q *queue) end() {
	h := q.hub
	q.stopExpiry()
	for filter := range q.sub.Filters {
		h.filters.remove(filter, q)
	}
	delete(h.subscriptions, q)
	delete(h.named, q.name)
	if q.sub.Durable {
		h.durables--
		q.unsave()
	}
	q.destroy(nil)
}

func (q *queue) addFilter(filter string, noLocal bool) {
	if q.sub.Filters == nil {
		q.sub.Filters = map[string]bool{}
	}
	q.sub.Filters[filter] = noLocal
	q.hub.filters.add(filter, q, noLocal)
	q.hub.serveWaiting(filter)
}
