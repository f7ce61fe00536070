package amqp

import (
	"strings"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// probeChannel is that of a session which go-amqp does not know of.
const probeChannel = 1

// probe is what the broker has said in that session.
type probe struct{ attached, missing, ended bool }

func (p *probe) take(f *wire.Frame) {
	switch f.Kind {
	case wire.Attach:
		p.attached = true
	case wire.Detach:
		p.missing = wire.Field(f.Fields[wire.DetachError], 0).Str() == "amqp:not-found"
	case wire.End:
		p.attached, p.ended = true, true
	}
}

// checkTemporary fails with a *message.Fault for a temporary queue of Artemis's that is gone. Artemis would make a
// lasting queue of that name for any link or message. Only a link with no source looks a queue up without making it:
// the one that ends the link's name, after "::". That link has no credit, and is never closed, which could delete the queue.
func (s *sink) checkTemporary(n node) error {
	if s.dialect.Dialect != artemis || !n.temporary || n.topic || strings.ContainsAny(n.name, `.\|`) { // those may be escaped
		return nil
	}
	var none message.Value
	s.mu.Lock()
	defer s.mu.Unlock()
	frame := func(kind wire.Descriptor, fields ...message.Value) {
		start := len(s.out)
		s.out = wire.AppendFrame(s.out, kind, nil, fields...)
		wire.SetChannel(s.out[start:], probeChannel)
	}
	s.probe = probe{}
	frame(wire.Begin, none, wire.UInt(0), wire.UInt(0), wire.UInt(0))
	frame(wire.Attach, message.StringValue("probe::"+n.name), wire.UInt(0), message.BoolValue(true), none, none, none, wire.Target.List())
	if err := s.await(func() bool { return s.probe.attached }, nil); err != nil {
		return err
	}
	frame(wire.End)
	if err := s.await(func() bool { return s.probe.ended }, nil); err != nil || !s.probe.missing {
		return err
	}
	return message.Faultf(message.ReasonUnknownAddress, "the temporary queue %.200q no longer exists", n.name)
}
