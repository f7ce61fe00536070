package hub

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

// Durable is a durable subscription, as an operator sees it.
type Durable struct {
	Number uint64 `json:"-"` // JSON readers keep only 53 bits
	// Name is the protocol's, such as session/ and an MQTT client id.
	Name      string   `json:"name"`
	User      string   `json:"user"`
	Filters   []string `json:"filters"`
	Consumers int      `json:"consumers"`
	// Messages are those that the listener answers for. Those Waiting are not yet acknowledged at their source,
	// as when it is Full or has no disk.
	Messages int  `json:"messages"`
	Waiting  int  `json:"waiting"`
	Full     bool `json:"full"`
}

// Durables returns the durable subscriptions, oldest first. A listener that is not serving shows none.
func (h *Hub) Durables() (all []Durable) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, q := range h.durableQueues() {
		all = append(all, q.describe())
	}
	slices.SortFunc(all, func(a, b Durable) int { return cmp.Compare(a.Number, b.Number) })
	return all
}

// RemoveDurable ends a subscription that has no consumer, whoever owns it, and waits until that is on disk.
func (h *Hub) RemoveDurable(ctx context.Context, number uint64) (Durable, error) {
	h.mu.Lock()
	q, err := h.removable(number)
	if err != nil {
		h.mu.Unlock()
		return Durable{}, err
	}
	removed := q.describe()
	q.end()
	synced := h.journal.attempt(change{}) // before the listener can stop
	h.mu.Unlock()
	h.log.Warn("an operator has removed a durable subscription", "name", removed.Name, "user", removed.User, "messages", removed.Messages)
	return removed, synced(ctx)
}

func (h *Hub) removable(number uint64) (*queue, error) {
	queues := h.durableQueues()
	switch i := slices.IndexFunc(queues, func(q *queue) bool { return q.sub.ID == number }); {
	case i < 0:
		return nil, fmt.Errorf("listener %s has no durable subscription %d", h.setup.Name, number)
	case len(queues[i].consumers) > 0:
		return nil, refusal(ErrInUse, "the subscription has a consumer")
	default:
		return queues[i], nil
	}
}

func (h *Hub) durableQueues() []*queue {
	if !h.serving || h.stopped {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(h.subscriptions)), func(q *queue) bool { return !q.sub.Durable })
}

func (q *queue) describe() Durable {
	d := Durable{
		Number: q.sub.ID, Name: q.name, User: q.sub.Owner, Filters: slices.Sorted(maps.Keys(q.sub.Filters)),
		Consumers: len(q.consumers), Messages: q.kept, Full: q.full(),
	}
	for _, it := range q.ready.items() {
		if !it.kept {
			d.Waiting++
		}
	}
	return d
}
