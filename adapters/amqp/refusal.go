package amqp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// refusal is the broker's no: a rejected outcome, or the end of a link, session or connection (2.8.14).
type refusal struct {
	action                 string
	condition, description string
	field                  string // the one that is invalid, if it says
}

func newRefusal(action string, amqpError message.Value) *refusal {
	return &refusal{action, wire.Field(amqpError, 0).Str(), wire.Field(amqpError, 1).Str(), wire.LookUp(wire.Field(amqpError, 2), "invalid-field").Str()}
}

// ended reads a detach, end or close.
func ended(f *wire.Frame) *refusal {
	switch f.Kind {
	case wire.Detach:
		return newRefusal("closed the link", f.Fields[wire.DetachError])
	case wire.End:
		return newRefusal("ended the session", f.Fields[0])
	default:
		return newRefusal("closed the connection", f.Fields[0])
	}
}

func (r *refusal) Error() string {
	if r.condition == "" {
		return "the broker " + r.action
	}
	// Brokers append stack traces and dumps of the message.
	description, _, _ := strings.Cut(r.description, "\n")
	for _, dump := range []string{"<<", "Message[", "Message("} {
		description, _, _ = strings.Cut(description, dump)
	}
	return fmt.Sprintf("the broker %s: %.80s %.200q", r.action, r.condition, description)
}

// fault returns the refusal as the message's own fault, or nil if the cause may lie with the broker and pass.
func (r *refusal) fault() *message.Fault {
	const artemisHeadersTooLarge = "AMQ149005"
	switch {
	case r.condition == "amqp:link:message-size-exceeded", strings.HasPrefix(r.description, artemisHeadersTooLarge):
		return message.AsFault(r, message.ReasonTooBig)
	case r.condition == "amqp:decode-error", r.condition == "amqp:invalid-field", r.isArtemisDecodeError():
		return message.AsFault(r, message.ReasonFormat)
	}
	return nil
}

// isArtemisDecodeError recognises how Artemis closes the connection on any exception in taking a message in.
func (r *refusal) isArtemisDecodeError() bool {
	return r.condition == "amqp:internal-error" && strings.HasPrefix(r.description, "Unrecoverable error") &&
		!strings.Contains(r.description, "memory") && !strings.Contains(r.description, "heap")
}

var (
	errReleased = errors.New("the broker released the message, as it does when no queue takes the address")
	errRejected = errors.New("the broker rejected the message, as it does when a queue's length or byte limit leaves no room for it")
	errModified = errors.New("the broker gave the message back")
)

// outcomeOf reads a delivery state (3.4). One that is not final is Unknown.
func outcomeOf(state message.Value) bridge.Outcome {
	switch wire.DescriptorOf(state) {
	case wire.Accepted:
		return bridge.Outcome{Status: bridge.Accepted}
	case wire.Released:
		return retry(errReleased)
	case wire.Modified:
		return retry(errModified)
	case wire.Rejected:
		r := newRefusal("rejected the message", wire.Field(state, 0))
		if fault := r.fault(); fault != nil {
			return reject(fault)
		}
		if r.condition == "amqp:not-allowed" || r.condition == "amqp:not-implemented" {
			return reject(message.AsFault(r, message.ReasonPutInhibited))
		}
		if r.condition == "" {
			return retry(errRejected)
		}
		return retry(r) // brokers reject what a full queue cannot take
	default:
		return bridge.Outcome{}
	}
}

func retry(cause error) bridge.Outcome  { return bridge.Outcome{Status: bridge.Retry, Cause: cause} }
func reject(cause error) bridge.Outcome { return bridge.Outcome{Status: bridge.Rejected, Cause: cause} }
