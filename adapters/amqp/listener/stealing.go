package listener

import (
	"errors"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/bridge/hub"
)

var errStolen = failf(stolen, "another connection has attached this link")

// linkName is what tells a client's link from all others (2.6.1).
type linkName struct {
	login, container, name string
	reads                  bool
}

func (c *connection) linkName(name string, reads bool) linkName {
	return linkName{c.client.Identity().Login, c.container, strings.Clone(name), reads}
}

// steals is false for a client that names no container, and for one whose client id has its own rules.
func (c *connection) steals() bool { return c.container != "" && !c.sole }

// namedLinks lets a client that has lost a connection take its links over on the next one, before we notice the loss.
// Otherwise it would get later messages first, while the old link held the unsettled ones, and what it sent on the
// old link could land behind what it sends on the new one.
type namedLinks struct {
	mu    sync.Mutex // taken under a connection's lock, and before the hub's
	links map[linkName]namedLink
}

// namedLink is what another connection may touch of a link.
type namedLink struct {
	link     *link
	job      *job          // which detaches it
	consumer *hub.Consumer // if the client reads
	lingers  bool
}

// steal ends the link of that name if it lingers, or if live is set and it is another connection's.
// Its messages have gone back when steal returns.
func (n *namedLinks) steal(name linkName, thief *connection, live bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old, ok := n.links[name]; ok && (old.lingers || live && old.job.conn != thief) {
		if old.link.stolen.Store(true); old.consumer != nil {
			old.consumer.Close()
		}
		old.job.wake()
	}
}

func (n *namedLinks) add(name linkName, l namedLink) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links == nil {
		n.links = map[linkName]namedLink{}
	}
	n.links[name], l.link.name = l, name
}

func (n *namedLinks) remove(l *link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links[l.name].link == l {
		delete(n.links, l.name)
	}
}

// claim makes the link the one of its name. Proton's Python client calls a link CONTAINER-ADDRESS unless it is told
// otherwise, so that the senders on all of a program's connections have one name. Those are left side by side.
func (r *receiver) claim(name string) {
	if c := r.conn; c.steals() && !strings.HasPrefix(name, c.container+"-") {
		id := c.linkName(name, false)
		c.named.steal(id, c, true)
		c.named.add(id, namedLink{link: r.link, job: &r.job})
	}
}

// subscribe takes the place of the link of that name. A named subscription that can be shared needs no such thing.
func (c *connection) subscribe(name linkName, sub hub.Subscription) (*hub.Consumer, error) {
	if own := c.lingering[name]; own != nil {
		own.stop() // unlike a theft, this applies its default outcome
	}
	c.named.steal(name, c, c.steals() && sub.Name == "")
	consumer, err := c.client.Subscribe(sub)
	if errors.Is(err, hub.ErrInUse) && c.steals() && !sub.Shared {
		c.named.steal(name, c, true)
		return c.client.Subscribe(sub)
	}
	return consumer, err
}

// holds reports whether the link still has the deliveries that are unsettled.
func (out *sender) holds() bool { return out.attached() && !out.stolen.Load() }
