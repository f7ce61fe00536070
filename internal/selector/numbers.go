package selector

import (
	"math"

	"github.com/crossmq/crossmq/message"
)

// promoted returns the type in which Java would work on two numbers: Int, Long, Float or Double.
// It is Absent if either is no number.
func promoted(a, b *message.Value) message.Type {
	x, y := numberType(a), numberType(b)
	if x == message.Absent || y == message.Absent {
		return message.Absent
	}
	return max(x, y)
}

func numberType(v *message.Value) message.Type {
	switch t := v.Type(); t {
	case message.Byte, message.Short, message.Int, message.UByte, message.UShort:
		return message.Int
	case message.Long, message.UInt, message.Timestamp:
		return message.Long
	case message.ULong:
		if v.Bits() > math.MaxInt64 {
			return message.Double
		}
		return message.Long
	case message.Float, message.Double:
		return t
	default:
		return message.Absent
	}
}

// asFloat returns a number as a Float or a Double would hold it.
func asFloat(v *message.Value, t message.Type) float64 {
	switch {
	case v.Type() == message.Float || v.Type() == message.Double:
		return v.Float()
	case v.Type() == message.ULong && t == message.Double:
		return float64(v.Bits())
	case t == message.Float:
		return float64(float32(int64(v.Bits())))
	default:
		return float64(int64(v.Bits()))
	}
}

type step struct {
	operator byte
	operand  operand
}

// calculate works from left to right. The result is unknown if an operand is, or a whole number is divided by 0.
// If an operand is no number, the result is unlike every value, so that each comparison of it is false.
func calculate(first operand, steps []step) operand {
	return operand{compute: func(m *message.Message) message.Value {
		var room message.Value
		result := *first.of(m, &room)
		for i := range steps {
			result = operate(steps[i].operator, &result, steps[i].operand.of(m, &room))
		}
		return result
	}}
}

func operate(operator byte, a, b *message.Value) message.Value {
	switch t := promoted(a, b); {
	case t == message.Double:
		return message.DoubleValue(apply(operator, asFloat(a, t), asFloat(b, t)))
	case t == message.Float:
		return message.FloatValue(apply(operator, float32(asFloat(a, t)), float32(asFloat(b, t))))
	case t == message.Absent && !missing(a) && !missing(b):
		return message.ListValue()
	case t == message.Absent || operator == '/' && b.Bits() == 0:
		return message.Value{}
	case t == message.Int:
		return message.IntValue(apply(operator, int32(a.Bits()), int32(b.Bits())))
	default:
		return message.LongValue(apply(operator, int64(a.Bits()), int64(b.Bits())))
	}
}

func apply[N int32 | int64 | float32 | float64](operator byte, a, b N) N {
	switch operator {
	case '+':
		return a + b
	case '-':
		return a - b
	case '*':
		return a * b
	default:
		return a / b
	}
}
