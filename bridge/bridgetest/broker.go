// Package bridgetest is an in-memory endpoint whose failures a test can script.
package bridgetest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// Broker keeps a log for each address. A subscription reads every log that its address matches, where a last # is
// a wildcard, and resumes from what it has settled.
type Broker struct {
	// Traits are those of every address. Set them before use.
	Traits bridge.Traits

	mu      sync.Mutex
	changed chan struct{}
	log     []message.Message
	settled map[string]int
	marks   map[string]uint64
	judge   Judge
	down    bool
	epoch   int
	opens   int
}

// Judge decides what a send does with a message: whether it is stored, and what the sink reports.
// An error ends the send there.
type Judge func(m *message.Message) (stored bool, o bridge.Outcome, err error)

// ErrDown is the error of a broker that is down, and of a connection that was cut.
var ErrDown = errors.New("the broker is down")

// New returns an empty broker.
func New(traits bridge.Traits) *Broker {
	return &Broker{Traits: traits, changed: make(chan struct{}), settled: map[string]int{}, marks: map[string]uint64{}}
}

func (b *Broker) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	close(b.changed)
	b.changed = make(chan struct{})
}

// Publish stores messages as an application would.
func (b *Broker) Publish(address string, messages ...message.Message) {
	b.update(func() {
		for _, m := range messages {
			b.store(address, m)
		}
	})
}

func (b *Broker) store(address string, m message.Message) {
	if b.Traits.Headerless {
		m = message.Message{Body: message.Binary(m.Body.Data)}
	}
	m.Address, m.Position = address, message.Position{}
	if b.Traits.Positions {
		m.Position = message.Position{Stream: address, Seq: uint64(len(b.log) + 1)}
	}
	b.log = append(b.log, m)
}

// Messages returns all that was ever stored at the addresses that match.
func (b *Broker) Messages(pattern string) []message.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.matching(pattern)
}

func (b *Broker) matching(pattern string) []message.Message {
	return slices.DeleteFunc(slices.Clone(b.log), func(m message.Message) bool { return !matches(pattern, m.Address) })
}

func matches(pattern, address string) bool {
	prefix, wild := strings.CutSuffix(pattern, "#")
	return pattern == address || wild && strings.HasPrefix(address, prefix)
}

// Settled returns how many messages the subscription to that address has acknowledged.
func (b *Broker) Settled(address string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.settled[address]
}

// Opens counts the attempts to open a source.
func (b *Broker) Opens() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.opens
}

// Rewind makes the subscription to that address start again, as if its acknowledgements were lost.
func (b *Broker) Rewind(address string) {
	b.update(func() { b.settled[address], b.epoch = 0, b.epoch+1 })
}

// SetJudge scripts the outcome of every later send. Nil accepts all.
func (b *Broker) SetJudge(j Judge) { b.update(func() { b.judge = j }) }

// SetDown cuts every connection, and says whether new ones are refused.
func (b *Broker) SetDown(down bool) { b.update(func() { b.down, b.epoch = down, b.epoch+1 }) }

// Describe implements bridge.Endpoint.
func (b *Broker) Describe(_ bridge.Use, address string) (bridge.Traits, error) {
	traits := b.Traits
	if strings.HasSuffix(address, "#") {
		traits.Overlaps = func(other string) bool { return matches(address, other) || matches(other, address) }
	}
	return traits, nil
}

// OpenSource implements bridge.Endpoint.
func (b *Broker) OpenSource(_ context.Context, s bridge.Subscription) (bridge.Source, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.opens++; b.down {
		return nil, ErrDown
	}
	return &connection{Broker: b, subscription: s, epoch: b.epoch, next: b.settled[s.Address]}, nil
}

// OpenSink implements bridge.Endpoint.
func (b *Broker) OpenSink(_ context.Context, p bridge.Publication) (bridge.Sink, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down {
		return nil, ErrDown
	}
	return &connection{Broker: b, publication: p, epoch: b.epoch}, nil
}

type connection struct {
	*Broker
	subscription bridge.Subscription
	publication  bridge.Publication
	epoch, next  int
}

func (c *connection) cut() bool { return c.epoch != c.Broker.epoch }

func (c *connection) Receive(ctx context.Context) ([]message.Message, error) {
	for {
		c.mu.Lock()
		waiting, cut, changed := c.matching(c.subscription.Address)[c.next:], c.cut(), c.changed
		if c.next += len(waiting); c.subscription.AtMostOnce && !cut {
			c.settled[c.subscription.Address] = c.next
		}
		c.mu.Unlock()
		if cut {
			return nil, ErrDown
		}
		if len(waiting) > 0 {
			return waiting, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *connection) Settle(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.cut() && !c.subscription.AtMostOnce {
		c.settled[c.subscription.Address] += n
	}
}

func (c *connection) Send(_ context.Context, batch []bridge.Outbound) (err error) {
	c.update(func() {
		if c.cut() {
			err = ErrDown
		}
		defer func() {
			for i := range batch {
				if i > 0 && err == nil && c.publication.ExactlyOnce && batch[i-1].Outcome.Status != bridge.Accepted {
					batch[i].Outcome.Status = bridge.Retry
				}
			}
		}()
		for i := 0; i < len(batch) && err == nil; i++ {
			o, stored := &batch[i], true
			if o.Outcome.Status = bridge.Accepted; c.judge != nil {
				stored, o.Outcome, err = c.judge(o.Message)
			}
			if stored {
				m := *o.Message
				m.Headers, m.Properties, m.Terms = slices.Clone(m.Headers), slices.Clone(m.Properties), o.Terms
				c.store(o.Address, m)
				c.marks[c.publication.ID+o.Mark.Stream] = o.Mark.Seq
			}
			if o.Outcome.Status != bridge.Accepted && c.publication.ExactlyOnce {
				return
			}
		}
	})
	return err
}

func (c *connection) Resume(_ context.Context, stream string) (uint64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.marks[c.publication.ID+stream], nil
}

func (c *connection) Close(context.Context) error { return nil }
