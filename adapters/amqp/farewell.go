package amqp

import (
	"errors"
	"fmt"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// parting is a failure for which the broker is owed a frame before the close.
type parting struct {
	error
	frame []byte
}

func (p *parting) Unwrap() error { return p.error }

func answered(cause error, kind wire.Descriptor, fields ...message.Value) error {
	return &parting{cause, wire.AppendFrame(nil, kind, nil, fields...)}
}

// answeredDetach answers the broker's detach of our link in kind (2.6.4, 2.6.6).
func answeredDetach(f *wire.Frame, handle uint32) error {
	return answered(ended(f), wire.Detach, wire.UInt(handle), message.BoolValue(f.Fields[wire.DetachClosed].Bool()))
}

// unattached ends the session over a frame whose handle has no link (2.7.4).
func unattached(f *wire.Frame, field int) error {
	return answered(fmt.Errorf("the broker sent a %v for handle %d, which has no link", f.Kind, f.Uint(field)),
		wire.End, wire.Error.List(wire.Symbol("amqp:session:unattached-handle")))
}

// farewell returns the last frames after a failure. The close (2.4.3) names a frame that was too large or malformed (2.7.1).
func farewell(cause error, curt bool) (frames []byte) {
	if p, ok := errors.AsType[*parting](cause); ok {
		frames = p.frame
	}
	if curt {
		return frames
	}
	var why message.Value
	switch {
	case errors.Is(cause, wire.ErrFraming):
		why = wire.Error.List(wire.Symbol("amqp:connection:framing-error"))
	case errors.Is(cause, wire.ErrMalformed):
		why = wire.Error.List(wire.Symbol("amqp:decode-error"))
	}
	return wire.AppendFrame(frames, wire.Close, nil, why)
}
