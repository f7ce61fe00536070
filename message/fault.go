package message

import (
	"errors"
	"fmt"
)

// The names of a dead letter's cause start with ExceptionPrefix.
const (
	ExceptionPrefix  = "JMS_IBM_Exception"
	ExceptionReason  = ExceptionPrefix + "Reason"  // Int
	ExceptionMessage = ExceptionPrefix + "Message" // String
)

// Reason is an IBM MQ reason code (MQRC_*). A dead letter carries it as ExceptionReason.
type Reason int32

// The reasons that more than one package gives.
const (
	ReasonExpired        Reason = 258 // a feedback code
	ReasonExit           Reason = 268 // a feedback code: an exit stopped the message
	ReasonTooBig         Reason = 2030
	ReasonNotAuthorized  Reason = 2035
	ReasonPutInhibited   Reason = 2051 // the target refused the message and gave no better cause
	ReasonUnknownAddress Reason = 2085
	ReasonFormat         Reason = 2110
	ReasonSourceCCSID    Reason = 2111
	ReasonTargetCCSID    Reason = 2115
	ReasonNotConverted   Reason = 2119
	ReasonHeader         Reason = 2142
	ReasonLoop           Reason = 2362
	ReasonSelector       Reason = 2459
)

// Fault is why a message can never be delivered as it is. Its text names the cause and the place, never the content.
type Fault struct {
	Reason Reason
	Text   string
}

// Faultf returns a fault with formatted text.
func Faultf(reason Reason, format string, args ...any) *Fault {
	return &Fault{reason, fmt.Sprintf(format, args...)}
}

// AsFault returns err as a fault, with the reason of the fault that it wraps, or else the given one.
func AsFault(err error, reason Reason) *Fault {
	if f, ok := errors.AsType[*Fault](err); ok {
		reason = f.Reason
	}
	return &Fault{reason, err.Error()}
}

func (f *Fault) Error() string { return f.Text }
