package amqp

import (
	"strings"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// checkTemporary fails with a *message.Fault for a temporary queue of Artemis's that is gone. Artemis would make a
// lasting queue of that name for any link or message. Only a link with no source looks a queue up without making it:
// the one that ends the link's name, after "::". That link has no credit, and is never closed, which could delete the queue.
func (s *sink) checkTemporary(n node) error {
	if s.dialect.Dialect != artemis || !n.temporary || n.topic || strings.ContainsAny(n.name, `.\|`) { // those may be escaped
		return nil
	}
	var none message.Value
	a := s.beginAside()
	a.send(wire.Attach, nil, message.StringValue("probe::"+n.name), wire.UInt(0), message.BoolValue(true), none, none, none, wire.Target.List())
	_, _ = a.await(wire.Attach) // the answer is in what follows it
	if err := a.end(); err != nil || a.refusal.condition != "amqp:not-found" {
		return err
	}
	return message.Faultf(message.ReasonUnknownAddress, "the temporary queue %.200q no longer exists", n.name)
}
