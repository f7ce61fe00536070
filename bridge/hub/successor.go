package hub

// Estate passes what a listener without a disk keeps for its clients (durable subscriptions with their messages, retained
// messages and wills) to the listener that takes its place. Those that share an Estate must not serve at the same time.
type Estate struct{ last *Hub }

// bequeath is called with the hub locked, once it has stopped.
func (h *Hub) bequeath() {
	if h.setup.Estate != nil && h.journal == nil {
		h.setup.Estate.last = h
	}
}

func (h *Hub) inherit() {
	estate := h.setup.Estate
	if estate == nil || estate.last == nil {
		return
	}
	old := estate.last
	estate.last = nil
	old.mu.Lock()
	defer old.mu.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seq, h.retained, h.retainedBytes = max(h.seq, old.seq), old.retained, old.retainedBytes
	for before := range old.subscriptions {
		before.sub.matched = 0
		q := h.newSubscription(before.name, before.sub)
		for filter, noLocal := range q.sub.Filters {
			h.filters.add(filter, q, noLocal)
		}
		for _, it := range before.ready.items() {
			if it.kept {
				q.adopt(it.apart()).failures = it.failures
			}
		}
		q.goOffline()
	}
	for client, t := range old.wills.byClient {
		h.wills.byClient[client] = &testament{Will: t.Will, Login: t.Login, Listed: t.Listed, Due: t.Due, client: client}
	}
	for _, r := range h.retained {
		h.sweepBy(r.expires)
	}
}

// apart returns a copy that no route waits for.
func (e *entry) apart() *entry {
	return &entry{message: e.message, name: e.name, sink: e.sink, seq: e.seq, size: e.size, handling: e.handling}
}
