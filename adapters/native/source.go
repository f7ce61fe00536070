package native

import (
	"context"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/message"
)

// mostAtOnce bounds one result of Receive.
const mostAtOnce = 1024

type source struct {
	endpoint     *endpoint
	consumer     *cmq.Consumer
	subscription bridge.Subscription
	room         []cmq.Delivery
	warned       bool

	mu        sync.Mutex
	unsettled []cmq.Delivery
}

func (e *endpoint) OpenSource(ctx context.Context, s bridge.Subscription) (bridge.Source, error) {
	o := cmq.ConsumerOptions{
		Address: s.Address, Direct: s.AtMostOnce, ExactlyOnce: s.ExactlyOnce, Prefetch: min(s.Window, 1<<20), PrefetchBytes: min(s.WindowBytes, 1<<30),
		Acknowledge: cmq.AckUpTo, AckTimer: e.options.AckTimer, AckThreshold: e.options.AckThreshold,
	}
	if s.ID != "" && !s.Temporary {
		if o.Name = s.ID; s.Role != bridge.Elected {
			o.Name += "/" + s.Instance
		}
	}
	if s.Once {
		o.Limit = s.Window
	}
	if isTopic(s.Address) && !s.Temporary {
		o.Subscription, o.Durable, o.Shared = s.ID, true, s.Instance != "" && !s.ExactlyOnce
	}
	consumer, err := e.acquire().NewConsumer(ctx, o)
	if err != nil {
		e.release(ctx)
		return nil, err
	}
	return &source{endpoint: e, consumer: consumer, subscription: s, room: make([]cmq.Delivery, mostAtOnce)}, nil
}

func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	deliveries, err := s.consumer.ReceiveBatch(ctx, s.room)
	if err != nil {
		return nil, err
	}
	defer clear(deliveries)
	messages := make([]message.Message, len(deliveries))
	for i := range deliveries {
		m := &messages[i]
		*m, deliveries[i].Message = *deliveries[i].Message, nil
		if m.Address = message.ParsePlace(m.Address).Name; m.Position.Seq == 0 && s.subscription.ExactlyOnce && !s.warned {
			s.warned = true
			logs.OrDiscard(s.subscription.Log).Warn("messages come without a position, so a crash may repeat them: " +
				"give the far route store: true, or a source that has positions")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsettled = append(s.unsettled, deliveries...)
	return messages, nil
}

func (s *source) Settle(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n > 0 {
		_ = s.unsettled[n-1].Ack() // Receive reports why
		s.unsettled = s.unsettled[n:]
	}
}

func (s *source) Close(ctx context.Context) error {
	defer s.endpoint.release(ctx)
	return s.consumer.Close(ctx)
}
