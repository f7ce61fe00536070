package hub

import (
	"crypto/rand"

	"github.com/crossmq/crossmq/message"
)

const reasonQueueFull message.Reason = 2053

func errTemporaryGone() *message.Fault {
	return message.Faultf(message.ReasonUnknownAddress, "the temporary queue no longer exists")
}

// CreateTemporary makes a queue that lasts as long as the connection, and returns its bare name, which cannot be
// guessed. With any scheme or none, the name means this queue, so it serves as a temporary topic too. Only this
// connection may subscribe to it. Routes and all clients may send to it, with no route or rule. It fails with ErrLimit.
func (c *Conn) CreateTemporary() (name string, err error) {
	h := c.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := c.mayHoldMore(); err != nil {
		return "", err
	}
	q := &queue{hub: h, name: temporaryPrefix + rand.Text(), owner: c}
	if c.temporaries == nil {
		c.temporaries = map[*queue]struct{}{}
	}
	h.queues[q.name], c.temporaries[q] = q, struct{}{}
	return q.name, nil
}

// DeleteTemporary deletes one of the connection's temporary queues, and closes its consumers.
// Routes' messages in it are rejected. Any other address is ignored.
func (c *Conn) DeleteTemporary(address string) {
	h := c.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if q := h.queues[h.place(address).name]; q != nil && q.owner == c {
		h.deleteTemporary(q)
	}
}

func (h *Hub) deleteTemporary(q *queue) {
	for len(q.consumers) > 0 {
		q.consumers[0].close()
	}
	delete(h.queues, q.name)
	delete(q.owner.temporaries, q)
	q.destroy(errTemporaryGone())
}

func (h *Hub) hasTemporary(at place) bool {
	if at.topic || !isTemporary(at.name) {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.queues[at.name] != nil
}

// putTemporary takes a client's message straight to a temporary queue.
func (h *Hub) putTemporary(m *message.Message) *message.Fault {
	h.mu.Lock()
	defer h.mu.Unlock()
	q := h.queues[m.Address]
	switch {
	case m.Fault != nil:
		return m.Fault
	case q == nil:
		return errTemporaryGone()
	case q.full():
		return message.Faultf(reasonQueueFull, "the temporary queue is full")
	}
	expires, _ := m.Headers.Get(message.Expiration).Int()
	q.adopt(&entry{message: m, name: q.name, seq: h.nextSeq(), size: m.Size(), handling: handling{expires: expires}})
	q.dispatch()
	return nil
}
