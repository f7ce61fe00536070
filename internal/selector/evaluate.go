package selector

import (
	"encoding/hex"

	"github.com/crossmq/crossmq/message"
)

// truth is a value of three-valued logic.
type truth int8

const (
	no      truth = -1
	unknown truth = 0
	yes     truth = 1
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

type condition func(*message.Message) truth

func (c condition) not() condition { return func(m *message.Message) truth { return -c(m) } }

func (c condition) value(m *message.Message) message.Value {
	if t := c(m); t != unknown {
		return message.BoolValue(t == yes)
	}
	return message.Value{}
}

// junction is AND if no is decisive, and OR if yes is.
func junction(terms []condition, decisive truth) condition {
	return func(m *message.Message) truth {
		result := -decisive
		for _, term := range terms {
			switch term(m) {
			case decisive:
				return decisive
			case unknown:
				result = unknown
			}
		}
		return result
	}
}

// operand is a constant, a property, or something computed.
type operand struct {
	constant message.Value
	property string
	compute  func(*message.Message) message.Value
}

var null message.Value

// of returns the operand's value, which it may keep in room. Values are large, and copying them was most of the cost.
func (o *operand) of(m *message.Message, room *message.Value) *message.Value {
	switch {
	case o.constant.Present():
		return &o.constant
	case o.compute != nil:
		*room = o.compute(m)
		return room
	}
	for i := range m.Properties {
		if m.Properties[i].Name == o.property {
			return &m.Properties[i].Value
		}
	}
	return &null
}

// lookUp returns an identifier's operand: a header field as a JMS consumer would see it, or else a property.
func lookUp(name string) operand {
	header := func(show func(message.Value) message.Value) operand {
		return operand{compute: func(m *message.Message) message.Value { return show(m.Headers.Get(name)) }}
	}
	switch name {
	case message.DeliveryMode:
		return header(func(v message.Value) message.Value {
			if mode, _ := v.Int(); mode == message.NonPersistent {
				return message.StringValue("NON_PERSISTENT")
			}
			return message.StringValue("PERSISTENT")
		})
	case message.Priority:
		return header(orElse(4))
	case message.SentTime, message.Expiration, message.DeliveryTime:
		return header(orElse(0))
	case message.MessageID, message.CorrelationID:
		return header(func(v message.Value) message.Value {
			switch v.Type() {
			case message.Absent, message.String:
				return v
			case message.Bytes:
				return message.StringValue("ID:" + hex.EncodeToString(v.Data()))
			default:
				return message.StringValue(v.Text())
			}
		})
	case message.JMSType, message.Destination, message.ReplyTo:
		return header(func(v message.Value) message.Value { return v })
	default:
		return operand{property: name}
	}
}

func orElse(n int64) func(message.Value) message.Value {
	return func(v message.Value) message.Value {
		if v.Present() {
			return v
		}
		return message.LongValue(n)
	}
}

func missing(v *message.Value) bool { return v.Type() <= message.Null }

func isText(v *message.Value) bool { return v.Type() == message.String || v.Type() == message.Symbol }

func isTrue(o operand) condition {
	return func(m *message.Message) truth {
		var room message.Value
		if v := o.of(m, &room); !missing(v) {
			return truthOf(v.Bool())
		}
		return unknown
	}
}

func isNull(o operand, negated bool) condition {
	return func(m *message.Message) truth {
		var room message.Value
		return truthOf(missing(o.of(m, &room)) != negated)
	}
}

// onText is IN or LIKE. Like any comparison of unlike types, either is false for what is not a string,
// and so true with NOT.
func onText(o operand, matches func(string) bool, negated bool) condition {
	return func(m *message.Message) truth {
		var room message.Value
		v := o.of(m, &room)
		if missing(v) {
			return unknown
		}
		return truthOf((isText(v) && matches(v.Str())) != negated)
	}
}

// relation is how two values stand to one another, as a bit.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
	same      // strings, booleans and the like, which have no order
	different // those, and NaN
)

var comparisons = map[string]relation{
	"=": equal | same, "<>": less | greater | different, "<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

func compare(op string, left, right operand) condition {
	wanted := comparisons[op]
	return func(m *message.Message) truth {
		var leftRoom, rightRoom message.Value
		a, b := left.of(m, &leftRoom), right.of(m, &rightRoom)
		if missing(a) || missing(b) {
			return unknown
		}
		return truthOf(relate(a, b)&wanted != 0)
	}
}

func unordered(t message.Type) bool {
	return t == message.Bool || t == message.Bytes || t == message.UUID || t == message.Char
}

// relate returns 0 for values of unlike types, so that every comparison of them is false.
func relate(a, b *message.Value) relation {
	if isText(a) && isText(b) || a.Type() == b.Type() && unordered(a.Type()) {
		if a.Str() == b.Str() && a.Bits() == b.Bits() {
			return same
		}
		return different
	}
	switch t := promoted(a, b); t {
	case message.Absent:
		return 0
	case message.Int, message.Long:
		return order(int64(a.Bits()), int64(b.Bits()))
	default:
		return order(asFloat(a, t), asFloat(b, t))
	}
}

func order[N int64 | float64](a, b N) relation {
	switch {
	case a < b:
		return less
	case a > b:
		return greater
	case a == b:
		return equal
	default:
		return different
	}
}
