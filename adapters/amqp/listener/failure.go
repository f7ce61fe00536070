package listener

import (
	"errors"
	"fmt"
	"strings"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// Error conditions (2.8.15 to 2.8.18, 4.5.8).
const (
	decodeError        = "amqp:decode-error"
	frameSizeTooSmall  = "amqp:frame-size-too-small"
	illegalState       = "amqp:illegal-state"
	internalError      = "amqp:internal-error"
	invalidField       = "amqp:invalid-field"
	notAllowed         = "amqp:not-allowed"
	notFound           = "amqp:not-found"
	notImplemented     = "amqp:not-implemented"
	resourceDeleted    = "amqp:resource-deleted"
	resourceLimit      = "amqp:resource-limit-exceeded"
	resourceLocked     = "amqp:resource-locked"
	unauthorized       = "amqp:unauthorized-access"
	forced             = "amqp:connection:forced"
	framingError       = "amqp:connection:framing-error"
	handleInUse        = "amqp:session:handle-in-use"
	unattachedHandle   = "amqp:session:unattached-handle"
	sizeExceeded       = "amqp:link:message-size-exceeded"
	stolen             = "amqp:link:stolen"
	transferLimit      = "amqp:link:transfer-limit-exceeded"
	rolledBack         = "amqp:transaction:rollback"
	unknownTransaction = "amqp:transaction:unknown-id"
)

// queueFull is how the hub refuses a message for a temporary queue.
const queueFull message.Reason = 2053

var (
	errClosed  = errors.New("the client closed the connection")
	errUnknown = errors.New("a route stopped, and may not have the messages that are unanswered")
)

// failure is an error with its condition.
type failure struct{ condition, description string }

func (f *failure) Error() string { return f.description }

func failf(condition, format string, args ...any) error {
	return &failure{condition, fmt.Sprintf(format, args...)}
}

func conditionOf(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.condition
	}
	if fault, ok := errors.AsType[*message.Fault](err); ok {
		return conditionOfReason(fault.Reason)
	}
	switch {
	case errors.Is(err, wire.ErrFraming):
		return framingError
	case errors.Is(err, wire.ErrMalformed):
		return decodeError
	case errors.Is(err, hub.ErrNotAuthorized), errors.Is(err, hub.ErrTokenExpired), errors.Is(err, access.ErrDenied):
		return unauthorized
	case errors.Is(err, hub.ErrLimit):
		return resourceLimit
	case errors.Is(err, hub.ErrInUse):
		return resourceLocked
	case errors.Is(err, hub.ErrNotFound):
		return notFound
	case errors.Is(err, hub.ErrAddress):
		return invalidField
	default:
		return forced
	}
}

func conditionOfReason(reason message.Reason) string {
	switch reason {
	case message.ReasonNotAuthorized:
		return unauthorized
	case message.ReasonUnknownAddress:
		return notFound
	case message.ReasonTooBig:
		return sizeExceeded
	case queueFull:
		return resourceLimit
	default:
		return notAllowed
	}
}

// errorValue returns err as AMQP has it (2.8.14), short enough for the smallest frame.
func errorValue(err error) message.Value {
	const longest = 350
	text := err.Error()
	text = strings.ToValidUTF8(text[:min(len(text), longest)], "")
	return wire.Error.List(wire.Symbol(conditionOf(err)), message.StringValue(text))
}
