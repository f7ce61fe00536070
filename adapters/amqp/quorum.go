package amqp

import (
	"math"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// drainReturned stops the link once it holds all that earlier readers gave back, whose windows may have been larger.
// A quorum queue puts what we give back behind those, so leaving some there would change the order.
func (s *source) drainReturned() {
	const most = 16_384
	s.stopAfter(0)
	for taken, more := uint32(0), len(s.unsettled) > 0; more && s.amongReturned && taken < most; {
		// The steps start small, since each message past the last returned one joins them.
		before, step := s.deliveryCount, 1+taken/2
		s.stopAfter(step)
		taken, more = taken+step, s.deliveryCount-before == step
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

// noteReturns looks at each message until one comes that no reader has had. The first has gone back most often.
func (s *source) noteReturns(data []byte) {
	const defaultLimit = 20
	n := returnsOf(data)
	if s.limited != nil && n >= defaultLimit/2 {
		s.limited.Warn("each stop or reload returns the waiting messages to the quorum queue, which drops them past its delivery limit: "+
			"get the route going, or raise the limit", "returns", n, "default_limit", defaultLimit)
	}
	s.amongReturned, s.limited = n > 0, nil
}

// returnsOf says how often a message has gone back to a quorum queue. Neither sign is enough alone: an unread dead
// letter is not marked first-acquirer, and a publisher may pass the count of another queue on.
func returnsOf(data []byte) int64 {
	const firstAcquirer = 3
	var header [firstAcquirer + 1]message.Value
	r := wire.NewReader(data)
	if r.Descriptor() != wire.Header {
		return 0
	}
	if r.Fields(header[:]); header[firstAcquirer].Bool() || r.Descriptor() != wire.MessageAnnotations {
		return 0
	}
	n, _ := wire.LookUp(r.Value(), "x-delivery-count").Int()
	return n
}
