package listener

import (
	"errors"
	"sync"

	"github.com/crossmq/crossmq/bridge/hub"
)

// linkName is what tells a client's receiving link from all others (2.6.1).
type linkName struct{ login, container, name string }

// interest is what a link must ask for again to resume a subscription. Anything else replaces it.
type interest struct {
	address, selector string
	shared            bool
}

// namedLinks lets a client that has lost a connection take its links over on the next one, before we notice the loss.
// Otherwise it would get later messages first, while the old link held the unsettled ones.
type namedLinks struct {
	mu      sync.Mutex // taken under a connection's lock, and before the hub's
	senders map[linkName]*sender
}

// steal evicts another connection's link of the thief's name. With alike, that must have the thief's interest too.
func (n *namedLinks) steal(thief *sender, alike bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old := n.senders[thief.name]; old != nil && old.conn != thief.conn && (!alike || old.interest == thief.interest) {
		old.evict()
	}
}

func (n *namedLinks) add(out *sender) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.senders == nil {
		n.senders = map[linkName]*sender{}
	}
	n.senders[out.name] = out
}

func (n *namedLinks) remove(out *sender) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.senders[out.name] == out {
		delete(n.senders, out.name)
	}
}

// evict gives back the sender's messages, and has its own connection end it. Any connection may call it.
func (out *sender) evict() {
	out.stolen.Store(true)
	out.consumer.Close()
	out.wake()
}

// subscribe gives the sender its consumer, in place of the link of that name.
func (out *sender) subscribe(name string, sub hub.Subscription) (err error) {
	c := out.conn
	out.name, out.interest = linkName{c.client.Identity().Login, c.container, name}, interest{sub.Address, sub.Selector, sub.Shared}
	steals := c.container != "" && !c.sole // a client id has its own rules
	if c.endLingering(sub.Name); steals && sub.Name == "" {
		c.named.steal(out, false)
	}
	out.consumer, err = c.client.Subscribe(sub)
	if steals && errors.Is(err, hub.ErrInUse) && !sub.Shared { // only the hub knows whether it can be shared
		c.named.steal(out, true)
		out.consumer, err = c.client.Subscribe(sub)
	}
	if steals && err == nil {
		c.named.add(out)
	}
	return err
}

// holds reports whether the link still has the deliveries that are unsettled.
func (out *sender) holds() bool { return (out.attached() || out.lingers != nil) && !out.stolen.Load() }
