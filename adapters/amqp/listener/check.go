package listener

import (
	"fmt"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// The places of the mandatory fields, and the types of the fields that are read (2.7). Absent stands for any type.
var performatives = [...]struct {
	mandatory []int
	types     []message.Type
}{
	wire.Open:   {[]int{0}, []message.Type{message.String, message.String, message.UInt, message.UShort, message.UInt}},
	wire.Begin:  {[]int{1, 2}, []message.Type{message.UShort, message.UInt, message.UInt, message.UInt, message.UInt}},
	wire.Attach: {[]int{0, 1, 2}, []message.Type{message.String, message.UInt, message.Bool, message.UByte, message.UByte, message.Described, message.Described, 8: message.Bool, message.UInt, message.ULong}},
	wire.Flow: {[]int{1, 2}, []message.Type{
		message.UInt, message.UInt, message.UInt, message.UInt, message.UInt, message.UInt, message.UInt, message.UInt, message.Bool, message.Bool,
	}},
	wire.Transfer: {[]int{0}, []message.Type{
		message.UInt, message.UInt, message.Bytes, message.UInt, message.Bool, message.Bool, message.UByte, message.Described, message.Bool, message.Bool,
	}},
	wire.Disposition: {[]int{0, 1}, []message.Type{message.Bool, message.UInt, message.UInt, message.Bool, message.Described}},
	wire.Detach:      {[]int{0}, []message.Type{message.UInt, message.Bool}},
	wire.Close:       {},
}

// checkFrame refuses all but an empty frame and a performative.
func checkFrame(f *wire.Frame) error {
	switch {
	case f.Bytes[5] != 0 || wire.IsProtocolHeader(f.Bytes):
		return fmt.Errorf("%w: it is a protocol header, or has type %d", wire.ErrFraming, f.Bytes[5])
	case f.Channel() >= maxSessions:
		return failf(framingError, "channel %d is above channel-max", f.Channel())
	case f.Kind != 0 && (f.Kind < wire.Open || f.Kind > wire.Close):
		return failf(decodeError, "%v is no performative", f.Kind)
	}
	return nil
}

// checkFields refuses a performative whose fields do not fit.
func checkFields(f *wire.Frame) error {
	p := &performatives[f.Kind]
	for _, i := range p.mandatory {
		if !f.Fields[i].Present() {
			return failf(invalidField, "%v: field %d is mandatory", f.Kind, i)
		}
	}
	for i, want := range p.types {
		if got := f.Fields[i].Type(); got != want && got != message.Absent && want != message.Absent {
			return failf(decodeError, "%v: field %d is a %v, not a %v", f.Kind, i, got, want)
		}
	}
	return nil
}
