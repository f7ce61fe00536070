package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const selectHere = "set the route's unmatched to drop, or to an address"

func (e *endpoint) OpenSource(ctx context.Context, sub bridge.Subscription) (bridge.Source, error) {
	n, err := parseNode(sub.Address)
	if err != nil {
		return nil, err
	}
	if sub.Temporary {
		sub.ID += "." + rand.Text()
	}
	sub.Log = logs.OrDiscard(sub.Log)
	s, err := afterPredecessor(ctx, sub.Log, func() (*source, error) {
		s := &source{node: n, wildcards: n.hasWildcards(), once: sub.Once, returnable: !sub.AtMostOnce, readAhead: sub.ReadAhead}
		s.frameSize = sourceFrameSize + 2*len(sub.Filter) // the broker repeats the selector in its attach, or in an error
		s.byteLimit = max(sub.WindowBytes, minWindowBytes, s.frameSize)
		s.durable = n.topic && !sub.Temporary
		return s, e.heed(e.openSource(ctx, s, sub))
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.handle, s.fullWindow = s.lastHandle, max(sub.Window, 1)
	s.mu.Unlock()
	if s.wanted == nil {
		s.start()
	}
	return s, nil
}

func (e *endpoint) openSource(ctx context.Context, s *source, sub bridge.Subscription) error {
	if err := e.connect(ctx, &s.connection, containerID(sub.ID, sub.Instance), needsClaim(sub), s); err != nil {
		return err
	}
	// If RabbitMQ 4.2 cannot answer a close, it keeps the connection's unsettled messages for 10 s more.
	s.curt.Store(s.dialect.Dialect == rabbitMQ)
	defer s.abortWhen(ctx)()
	if err := s.subscribe(ctx, sub); err != nil {
		return fmt.Errorf("reading %s: %w", sub.Address, s.discard(err))
	}
	return nil
}

// subscribe attaches the source's link.
func (s *source) subscribe(ctx context.Context, sub bridge.Subscription) error {
	const manualCredit = -1
	n := s.node
	switch {
	case sub.Filter != "" && s.dialect.Dialect == rabbitMQ:
		return fmt.Errorf("RabbitMQ does not apply selectors: %s", selectHere)
	case n.topic && s.dialect.Dialect == rabbitMQ:
		if err := s.bindQueue(n.name, sub); errors.Is(err, errAlarm) && !sub.Temporary {
			// The queue's backlog may be the alarm's cause, which only reading it would end.
			s.mu.Lock()
			s.unbound = true
			s.mu.Unlock()
		} else if err != nil {
			return err
		}
		n = node{name: sub.ID}
	case n.topic && s.dialect.Dialect == serviceBus:
		if sub.Temporary {
			return errors.New("there are no temporary subscriptions on Service Bus: read TOPIC/Subscriptions/NAME")
		}
		n = node{name: n.name + "/Subscriptions/" + sub.ID}
	}
	o := &goamqp.ReceiverOptions{Name: sub.ID, Credit: manualCredit, SourceCapabilities: []string{n.capability()}}
	if sub.AtMostOnce {
		o.RequestedSenderSettleMode = goamqp.SenderSettleModeSettled.Ptr()
	}
	if n.topic && !sub.Temporary {
		o.SourceDurability, o.SourceExpiryPolicy = goamqp.DurabilityUnsettledState, goamqp.ExpiryPolicyNever
		o.SourceDistributionMode = goamqp.SourceDistributionModeCopy
		if sub.Instance != "" {
			o.SourceCapabilities = append(o.SourceCapabilities, "shared", "global")
		}
	}
	if sub.Filter != "" {
		o.Filters = []goamqp.LinkFilter{goamqp.NewLinkFilter(wire.SelectorName, wire.SelectorCode, sub.Filter)}
	}
	address, err := s.dialect.target(n, false)
	if err != nil {
		return err
	}
	if needsClaim(sub) {
		if err := s.claim(ctx, sub); err != nil {
			return err
		}
	}
	s.amongReturned = s.dialect.Dialect == rabbitMQ && s.returnable
	if s.dialect.Dialect == rabbitMQ && !s.node.topic && !sub.AtMostOnce && !sub.Temporary {
		if err := s.suitQueue(address, sub); err != nil {
			return err
		}
	}
	if err := s.begin(ctx); err != nil {
		return err
	}
	receiver, err := s.session.NewReceiver(ctx, address, o)
	if err == nil && sub.Filter != "" && receiver.LinkSourceFilterValue(wire.SelectorName) != sub.Filter {
		return fmt.Errorf("the broker did not confirm that it applies the selector: %s", selectHere)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.unbound {
		return fmt.Errorf("%w: %w", errAlarm, err)
	}
	if err == nil && n.topic && !sub.Temporary && !s.lasting { // 2.6.3
		sub.Log.Warn("the broker did not confirm that the subscription is durable: what is published while the bridge is away may be lost")
	}
	return err
}

// lasts reports whether a source (3.5.3) is durable, or at least never expires.
func lasts(source message.Value) bool {
	const durable, expiryPolicy = 1, 2
	return wire.Field(source, durable).Bits() > 0 || wire.Field(source, expiryPolicy).Str() == "never"
}
