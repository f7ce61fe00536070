package amqp

import (
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func TestOnlyAnExactlyOnceSinkOnArtemisWritesAlone(t *testing.T) {
	for _, c := range []struct {
		dialect     string
		once, alone bool
	}{{artemis, true, true}, {artemis, false, false}, {serviceBus, true, false}} {
		t.Run(c.dialect, func(t *testing.T) {
			p := newPuppet(t)
			p.Endpoint = endpointAt(p.listener.Addr().String(), func(o *Options) { o.SASL, o.Dialect = "none", c.dialect })
			opened := meanwhile(func() (bridge.Sink, error) {
				return p.OpenSink(t.Context(), bridge.Publication{ID: "out", ExactlyOnce: c.once})
			})
			equal(t, wire.Has(p.accept().Fields[wire.OpenDesires], wire.SoleConnection), c.alone)
			p.send(wire.Close, wire.Error.List(wire.Symbol("amqp:invalid-field"), none, message.MapValue(wire.Symbol("invalid-field"), wire.Symbol("container-id"))))
			_, err := opened()
			says(t, err, "still has another connection")
		})
	}
}
