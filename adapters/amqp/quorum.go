package amqp

import (
	"math"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// drainReturned stops the link once it holds all that earlier readers gave back, whose windows may have been larger.
// A quorum queue puts what we give back behind those, so leaving some there would change the order.
func (s *source) drainReturned() {
	const step = 128 // those beyond the last returned message are fetched in vain
	s.stopAfter(0)
	for more := len(s.unsettled) > 0; more && s.amongReturned; {
		before := s.deliveryCount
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
