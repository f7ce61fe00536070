package listener

import "sync"

// linkName is what tells a client's receiving link from all others (2.6.1).
type linkName struct{ login, container, name string }

// namedLinks lets a client that has lost a connection take its links over on the next one, before we notice the loss.
// Otherwise it would get later messages first, while the old link held the unsettled ones.
type namedLinks struct {
	mu      sync.Mutex // taken under a connection's lock, and before the hub's
	senders map[linkName]*sender
}

// steal gives back the messages of another connection's link of that name, and has it detached.
func (n *namedLinks) steal(name linkName, thief *connection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old := n.senders[name]; old != nil && old.conn != thief {
		old.stolen.Store(true)
		old.consumer.Close()
		old.wake()
	}
}

func (n *namedLinks) add(name linkName, out *sender) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.senders == nil {
		n.senders = map[linkName]*sender{}
	}
	n.senders[name], out.name = out, name
}

func (n *namedLinks) remove(out *sender) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.senders[out.name] == out {
		delete(n.senders, out.name)
	}
}

// holds reports whether the link still has the deliveries that are unsettled.
func (out *sender) holds() bool { return out.attached() && !out.stolen.Load() }
