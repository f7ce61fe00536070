package listener

import (
	"slices"
	"sync"
	"time"
)

// lingerTime is how long a detached link's deliveries wait for their outcomes. They hold back their route meanwhile.
const lingerTime = 5 * time.Second

// lingerers has the senders that outlast their links, so that none keeps its subscription from its user.
type lingerers struct {
	mu      sync.Mutex // taken under a connection's lock
	senders map[membership][]*sender
}

type membership struct{ login, subscription string }

func (c *connection) membership(subscription string) membership {
	return membership{c.client.Identity().Login, subscription}
}

func (n *lingerers) add(m membership, out *sender) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.senders == nil {
		n.senders = map[membership][]*sender{}
	}
	n.senders[m] = append(n.senders[m], out)
}

func (n *lingerers) remove(m membership, out *sender) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.senders[m] = slices.DeleteFunc(n.senders[m], func(other *sender) bool { return other == out }); len(n.senders[m]) == 0 {
		delete(n.senders, m)
	}
}

func (n *lingerers) of(m membership) []*sender {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.senders[m])
}

// linger takes the sender off a link that the client has detached, and keeps its deliveries live (2.7.6): Qpid JMS
// releases what it has fetched ahead only then. Any source but a durable one ends with its link, and so do its
// deliveries (3.5.3).
func (out *sender) linger() {
	if out.durable == "" || out.owed == 0 || out.stolen.Load() {
		return
	}
	c, s := out.conn, out.session
	out.sender, s.lingering = nil, append(s.lingering, out)
	out.consumer.SetCredit(0)
	c.lingering.add(c.membership(out.durable), out)
	out.lingers = time.AfterFunc(lingerTime, func() {
		out.stolen.Store(true)
		out.wake()
	})
}

func (out *sender) stopLingering() {
	c, s := out.conn, out.session
	out.lingers.Stop()
	out.lingers, s.lingering = nil, slices.DeleteFunc(s.lingering, func(other *sender) bool { return other == out })
	c.lingering.remove(c.membership(out.durable), out)
}

// endLingering gives back what the user's detached links hold of a subscription.
func (c *connection) endLingering(subscription string) {
	for _, out := range c.lingering.of(c.membership(subscription)) {
		if out.conn == c {
			out.stop() // which also applies its default outcome
		} else {
			out.evict()
		}
	}
}
