package amqp

import (
	"testing"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
)

func TestRabbitMQGetsNoCloseThatItWouldHaveToAnswer(t *testing.T) {
	for _, c := range []struct {
		product string
		failure wire.Descriptor
		close   bool
	}{{"other", wire.End, true}, {"RabbitMQ", wire.End, false}, {"RabbitMQ", wire.Close, true}} {
		t.Run(c.product, func(t *testing.T) {
			p := newPuppet(t)
			p.product = c.product
			opened := p.openSink()
			p.accept()
			p.begin(0)
			must(opened())
			p.send(c.failure, wire.Error.List(wire.Symbol("amqp:internal-error")))
			var f wire.Frame
			equal(t, p.frames.Next(&f) == nil && f.Kind == wire.Close, c.close)
		})
	}
}
