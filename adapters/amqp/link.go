package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// maxLinks bounds the links that a sink keeps attached.
const maxLinks = 128

// link is a sink's way to one address.
type link struct {
	sender  *goamqp.Sender // nil if the broker refused it
	address string         // as the broker spells it
	node    node
	handle  uint32
	maxSize uint64
	used    uint64

	// Under the tap's lock.
	deliveryCount       uint32
	grantedAt, granted  uint32 // the broker takes granted messages from count grantedAt on
	open                int    // transfers without an outcome
	blocked             error  // why no more of this batch is sent here
	detached            bool
	owesFlow, owesDrain bool
}

func (l *link) credit() uint32 { return wire.Allowance(l.grantedAt, l.granted, l.deliveryCount) }

// ready reports whether the next message can be sent, or is known not to.
func (l *link) ready() bool { return l.blocked != nil || l.credit() > 0 }

// linkTo returns the link to an address, attaching it if need be. An address that can never be used is a *message.Fault.
func (s *sink) linkTo(ctx context.Context, address string) (*link, error) {
	l := s.links[address]
	if l != nil && l.used <= s.usesBefore { // once in each batch
		if err := s.checkTemporary(l.node); err != nil {
			return nil, err
		}
	} else if l == nil {
		n, spelled, err := s.resolve(address)
		if err != nil {
			return nil, message.AsFault(err, message.ReasonUnknownAddress)
		}
		if err := s.checkTemporary(n); err != nil {
			return nil, err
		}
		l = &link{node: n, address: spelled, maxSize: math.MaxInt32}
		if err := s.attach(ctx, l); err != nil {
			return nil, err
		}
		s.links[address] = l
	}
	s.uses++
	l.used = s.uses
	return l, nil
}

// resolve checks an address, and returns it as the broker spells it.
func (s *sink) resolve(address string) (n node, spelled string, err error) {
	p := &s.publication
	n, err = parseNode(address)
	switch {
	case err != nil:
		return n, "", err
	case address == p.Address || address == p.Prefix:
		spelled, err = s.dialect.target(n, false)
	case s.dialect.Dialect == rabbitMQ && namesNode(p.Prefix) && strings.HasPrefix(address, p.Prefix):
		spelled, err = s.dialect.complete(p.Prefix, address[len(p.Prefix):])
	case p.Replies:
		spelled, err = s.dialect.replyTarget(n)
	case n.topic != message.ParsePlace(p.Prefix).IsTopic():
		err = fmt.Errorf("address %.200q comes from a message, which cannot choose between a queue and a topic", address)
	default:
		spelled, err = s.dialect.target(n, true)
	}
	return n, spelled, err
}

// attach leaves a link that the broker refuses blocked. An error is the connection's.
func (s *sink) attach(ctx context.Context, l *link) error {
	// A broker may end the session over the new link, so nothing is left in flight.
	if err := s.awaitOutcomes(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.patience, errors.New("the broker did not answer a request for a link"))
	defer cancel()
	if len(s.links) >= s.handles {
		s.dropOldestLink(ctx)
	}
	s.mu.Lock()
	s.attaching = l
	s.mu.Unlock()
	sender, err := s.session.NewSender(ctx, l.address, &goamqp.SenderOptions{TargetCapabilities: []string{l.node.capability()}})
	if ctx.Err() != nil {
		return s.fail(context.Cause(ctx))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		l.sender, l.handle = sender, s.lastHandle
		l.maxSize = min(l.maxSize, cmp.Or(sender.MaxMessageSize(), l.maxSize))
	case !l.detached:
		return s.fail(err)
	}
	return nil
}

func (s *sink) dropOldestLink(ctx context.Context) {
	oldest := slices.MinFunc(slices.Collect(maps.Keys(s.links)), func(a, b string) int { return cmp.Compare(s.links[a].used, s.links[b].used) })
	if sender := s.links[oldest].sender; sender != nil {
		_ = sender.Close(ctx) // a failure is the connection's, and shows in the attach that follows
	}
	delete(s.links, oldest)
}

// unblockLinks gives every address a new try in the next batch. The caller holds the lock.
func (s *sink) unblockLinks() {
	for address, l := range s.links {
		if l.blocked = nil; l.detached {
			delete(s.links, address)
		}
	}
}

// answerFlows tells the broker the state of the links that it asked about. The caller holds the lock.
func (s *sink) answerFlows() {
	for _, l := range s.byHandle {
		if l.owesDrain {
			l.deliveryCount += l.credit()
		}
		if l.owesFlow {
			s.replies = s.appendFlow(s.replies, math.MaxInt32, l.handle, l.deliveryCount, l.credit(), l.owesDrain, false)
		}
		l.owesFlow, l.owesDrain = false, false
	}
}

func (s *sink) takeLinkFrame(f *wire.Frame) error {
	switch f.Kind {
	case wire.Attach:
		if s.attaching == nil {
			return errors.New("the broker attached a link that was not asked for")
		}
		s.byHandle[f.Uint(wire.AttachHandle)], s.attaching = s.attaching, nil
	case wire.Flow:
		if f.Fields[wire.FlowHandle].Present() {
			l := s.byHandle[f.Uint(wire.FlowHandle)]
			if l == nil {
				return unattached(f, wire.FlowHandle)
			}
			if f.Fields[wire.FlowCredit].Present() {
				l.grantedAt, l.granted = f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit)
			}
			l.owesDrain = f.Fields[wire.FlowDrain].Bool()
			l.owesFlow = l.owesFlow || l.owesDrain || f.Fields[wire.FlowEcho].Bool()
		} else if f.Fields[wire.FlowEcho].Bool() {
			s.replies = wire.AppendFrame(s.replies, wire.Flow, nil,
				wire.UInt(s.nextIncoming), wire.UInt(math.MaxInt32), wire.UInt(s.nextOutgoing), wire.UInt(math.MaxInt32))
		}
	case wire.Detach:
		l := s.byHandle[f.Uint(wire.DetachHandle)]
		if l == nil {
			return ended(f)
		} else if l.open > 0 {
			return answeredDetach(f, l.handle)
		}
		delete(s.byHandle, f.Uint(wire.DetachHandle))
		l.detached, l.blocked = true, fmt.Errorf("%.200q: %w", l.address, ended(f))
	}
	return nil
}
