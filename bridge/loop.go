package bridge

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/message"
)

const (
	// TrailProperty lists a visit for each place where a route in a cycle has read the message.
	TrailProperty = "JMS_CMQ_Via"
	// maxHops stops a message whose address or body changes on every round.
	maxHops = 16
)

// visit identifies one body at one address. With the body in it, an application that copies the trail to a new
// message does not make that look like an echo.
func visit(bridgeID string, peer *Peer, address string, body message.Body) string {
	body = Readable(&message.Message{Body: body}).Body
	h := sha256.New()
	fmt.Fprintf(h, "%q%q%q%s", bridgeID, peer.Location, message.ParsePlace(address).Name, body.Value.Text())
	h.Write(body.Data)
	return hex.EncodeToString(h.Sum(nil)[:8])
}

// loopGuard keeps a lane that is part of a cycle from sending a message back to where it has been.
type loopGuard struct {
	bridgeID string
	from, to Port
	// readBack lists the headerless sources that read what the lane writes.
	readBack []*consumer
}

// stamp adds the source to the parcel's trail, and reports whether the target is already on it.
func (g *loopGuard) stamp(p *parcel) (echo bool, fault *message.Fault) {
	trail := strings.Fields(p.message.Properties.Get(TrailProperty).Str())
	trail = append(trail, visit(g.bridgeID, g.from.Peer, p.source.Address, p.source.Body))
	if slices.Contains(trail, visit(g.bridgeID, g.to.Peer, p.address, p.message.Body)) {
		if !g.from.traits.Topic {
			return false, message.Faultf(message.ReasonLoop, "the bridge took back from queue %s a message that it had delivered there", g.from)
		}
		return true, nil
	}
	if len(trail) > maxHops {
		return false, message.Faultf(message.ReasonLoop, "the message has crossed two-way routes %d times", maxHops)
	}
	stamped := p.message.Edit()
	stamped.Properties = stamped.Properties.With(TrailProperty, message.StringValue(strings.Join(trail, " ")))
	p.message = &stamped
	return false, nil
}

// keepTrail returns what the edits or exits made of a message, with its trail if the lane is part of a cycle.
func (l *lane) keepTrail(before, after *message.Message) *message.Message {
	if cmp.Or(l.onward, l).loop == nil {
		return after
	}
	e := editor{Message: after}
	e.set(TrailProperty, before.Properties.Get(TrailProperty))
	return e.Message
}

// expect remembers the trails that a headerless target is about to drop. The function that it returns forgets
// those of messages that were not accepted: one echo too many is better than a lost message.
func (g *loopGuard) expect(batch []Outbound) (settle func()) {
	each := func(do func(*echoMemory, string, Outbound)) {
		for _, c := range g.readBack {
			for _, o := range batch {
				if c.from.reads(o.Address) {
					do(c.echoes, visit("", g.to.Peer, o.Address, message.Binary(payload(o.Message.Body))), o)
				}
			}
		}
	}
	each(func(memory *echoMemory, key string, o Outbound) {
		memory.put(key, o.Message.Properties.Get(TrailProperty))
	})
	return func() {
		each(func(memory *echoMemory, key string, o Outbound) {
			if o.Outcome.Status != Accepted {
				memory.take(key)
			}
		})
	}
}

// payload is a body as a headerless protocol carries it.
func payload(b message.Body) []byte {
	if b.Value.Present() {
		return []byte(b.Value.Text())
	}
	return b.Data
}

// echoMemory holds the trails of messages that we wrote to a headerless source, until they come back.
// It forgets after one to two generations, since an echo that never comes would stand in for a real message.
type echoMemory struct {
	mu           sync.Mutex
	young, old   map[string][]message.Value
	youngSince   time.Time
	youngEntries int
}

const (
	generationLife = 30 * time.Second
	generationSize = 100_000
)

func (e *echoMemory) age() {
	age := time.Since(e.youngSince)
	if age < generationLife && e.youngEntries < generationSize {
		return
	}
	if age > 2*generationLife {
		e.young = nil
	}
	e.old, e.young, e.youngSince, e.youngEntries = e.young, map[string][]message.Value{}, time.Now(), 0
}

func (e *echoMemory) put(key string, trail message.Value) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.age()
	e.young[key] = append(e.young[key], trail)
	e.youngEntries++
}

func (e *echoMemory) take(key string) (trail message.Value) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.age()
	for _, generation := range []map[string][]message.Value{e.old, e.young} {
		if trails := generation[key]; len(trails) > 0 {
			generation[key] = trails[1:]
			return trails[0]
		}
	}
	return trail
}

// recognize gives m its trail back if its payload, as it was before any receive exit, is one of ours.
func (e *echoMemory) recognize(m *message.Message, payload []byte, from Port) {
	if trail := e.take(visit("", from.Peer, m.Address, message.Binary(payload))); trail.Present() {
		*m = m.Edit()
		m.Properties = m.Properties.With(TrailProperty, trail)
	}
}
