package amqp

import (
	"log/slog"
	"math"

	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// drainReturned stops the link once it holds all that earlier readers gave back, whose windows may have been larger.
// A quorum queue puts what we give back behind those, so leaving some there would change the order.
func (s *source) drainReturned() {
	s.stopAfter(0)
	for start, more := s.deliveryCount, len(s.unsettled) > 0; more && s.amongReturned; {
		// The steps grow slowly, since each message past the last returned one joins them.
		before := s.deliveryCount
		step := 1 + (before-start)/8
		s.stopAfter(step)
		more = s.deliveryCount-before == step
	}
}

// stopAfter takes up to that many more messages, and waits until the broker has stopped.
func (s *source) stopAfter(credit uint32) {
	s.stopped, s.credit = false, int(credit)
	s.out = s.appendFlow(s.out, math.MaxInt32, s.handle, s.deliveryCount, credit, credit > 0, true)
	s.grant()
	for !s.stopped && s.failure() == nil {
		s.pause(nil)
	}
}

// warnOfReturns looks at a connection's first message, which is the one that has gone back most often.
func warnOfReturns(log *slog.Logger, first *message.Message) {
	const defaultLimit = 20
	if n, _ := first.Properties.Get(mapping.AnnotationPrefix + "x-delivery-count").Int(); n >= defaultLimit/2 {
		log.Warn("each stop or reload returns the waiting messages to the quorum queue, which drops them past its delivery limit: "+
			"get the route going, or raise the limit", "returns", n, "default_limit", defaultLimit)
	}
}

// returned reports whether a message of RabbitMQ's was given to a reader before (3.2.1).
func returned(data []byte) bool {
	const firstAcquirer = 3
	var header [firstAcquirer + 1]message.Value
	r := wire.NewReader(data)
	if r.Descriptor() != wire.Header {
		return false
	}
	r.Fields(header[:])
	return !header[firstAcquirer].Bool()
}
