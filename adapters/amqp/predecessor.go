package amqp

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
)

// A broker may keep a source's last connection, with its unsettled messages, long after we have lost it. To read on
// meanwhile would put later messages first. So a source claims its id at the broker, and waits until it gets it.

var errPredecessor = errors.New("the broker still has another connection of this bridge, which may hold earlier messages")

// returnTime lets a broker put a lost connection's messages back. Artemis and RabbitMQ free its claim first.
const returnTime = 200 * time.Millisecond

// needsClaim is false where no message comes back, and for replicas, which compete in any case.
func needsClaim(sub bridge.Subscription) bool {
	return sub.Instance == "" && !sub.Temporary && !sub.AtMostOnce
}

// writesAlone reports whether a sink must claim its id too. Artemis looks a duplicate id up and records it in two
// steps, so it takes both copies if a replaced connection and its successor send a message at the same moment.
func (e *endpoint) writesAlone(p bridge.Publication) bool {
	return p.ExactlyOnce && e.options.Dialect == artemis
}

// afterPredecessor calls open until it fails with anything but errPredecessor, or ctx ends.
func afterPredecessor(ctx context.Context, log *slog.Logger, open func() (*source, error)) (*source, error) {
	const longestPause = 500 * time.Millisecond
	for pause, warned := 50*time.Millisecond, false; ; pause = min(2*pause, longestPause) {
		s, err := open()
		if !errors.Is(err, errPredecessor) {
			return s, err
		}
		if pause == longestPause && !warned {
			warned = true
			log.Warn("waiting, to keep the order; if two bridges of one name are running, give each an instance", "reason", err)
		}
		if !clock.Sleep(ctx, pause) {
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

// claim completes what asking for a sole connection began, which RabbitMQ 4.2 does not offer.
func (s *source) claim(ctx context.Context, sub bridge.Subscription) error {
	if !s.sole && s.dialect.Dialect != rabbitMQ {
		return nil
	}
	if !s.sole {
		err := s.lockQueue(sub.ID + ".reader")
		if errors.Is(err, errPredecessor) || s.failure() != nil {
			return err
		}
		if err != nil && !s.node.topic {
			sub.Log.Warn("after a network failure the order holds only if the queue has x-single-active-consumer", "reason", err)
		}
	}
	clock.Sleep(ctx, returnTime)
	return ctx.Err()
}
