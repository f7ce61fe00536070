// Package messagetest makes and compares messages for the tests of every mapping.
package messagetest

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/crossmq/crossmq/message"
)

// Parse returns the message of a JSON line, and panics if there is none.
func Parse(line string) message.Message {
	m, err := message.ParseJSON([]byte(line))
	if err != nil {
		panic(err)
	}
	return m
}

// Canonical returns a message's JSON form with its header fields sorted, so that equal messages give equal text.
func Canonical(m *message.Message) string {
	sorted := *m
	sorted.Headers = slices.SortedFunc(slices.Values(m.Headers), func(a, b message.Field) int { return cmp.Compare(a.Name, b.Name) })
	return string(sorted.AppendJSON(nil))
}

// Random returns a message that uses any part of the model, with awkward names and values. It has no expiry,
// and its text is UTF-8.
func Random(r *rand.Rand) message.Message {
	var m message.Message
	for _, name := range message.HeaderNames() {
		if name != message.Expiration && r.IntN(3) == 0 {
			m.Headers = append(m.Headers, message.Field{Name: name, Value: header(r, name)})
		}
	}
	for range r.IntN(8) {
		name := pick(r, "region", "line", "line", "x-req-id", "x_req_id", "9lives", "net$amt", "a.b", "", "größe", "a b;c=d,@%",
			"cmq", "NULL", "JMSPriority", "content-type", "JMS_CMQ_Key", "<&>")
		m.Properties = append(m.Properties, message.Field{Name: name, Value: Value(r, 2)})
	}
	m.Key = pick(r, nil, nil, []byte{}, []byte("acct-1"), []byte{0, 0xff})
	m.Body = pick(r,
		message.Body{}, message.Body{Kind: message.TextBody}, message.Text(text(r)), message.Binary(data(r, r.IntN(9))),
		message.Body{Kind: message.BytesBody, Data: data(r, 4), CCSID: 37, Encoding: 785},
		message.Body{Kind: message.MapBody, Value: ofType(r, message.Map, 2)},
		message.Body{Kind: message.StreamBody, Value: ofType(r, message.List, 2)},
		message.Body{Kind: message.ObjectBody, Data: data(r, 6)},
		message.Body{Kind: message.ObjectBody, Value: Value(r, 2)})
	return m
}

func header(r *rand.Rand, name string) message.Value {
	switch name {
	case message.MessageID, message.CorrelationID:
		return pick(r, ofType(r, pick(r, message.String, message.Bytes, message.ULong, message.UUID), 0),
			message.BytesValue(data(r, 24)), message.StringValue(pick(r, "ID:0a0b", "order-2031-000000000000000000077")))
	case message.Destination, message.ReplyTo:
		return message.StringValue(pick(r, "queue://QM2/APP.REPLY", "queue:///Q", "topic://a/b", "temp-queue://t1", "bare", "topic://a/#", ""))
	case message.DeliveryMode:
		return message.LongValue(1 + r.Int64N(2))
	case message.Priority:
		return message.LongValue(pick[int64](r, 0, 4, 7, 9, 200))
	case message.SentTime, message.DeliveryTime:
		return message.LongValue(pick(r, 0, 1571328167362, 1e12+r.Int64N(1e12)))
	case message.ContentType:
		return message.StringValue(pick(r, "application/json", "application/octet-stream", "text/plain; charset=utf-8", "x/é", ""))
	default:
		return message.StringValue(text(r))
	}
}

// Value returns a value of any type, with compound values up to depth inside one another.
func Value(r *rand.Rand, depth int) message.Value {
	last := message.Described
	if depth == 0 {
		last = message.Symbol
	}
	return ofType(r, message.Null+message.Type(r.IntN(int(last))), depth)
}

func ofType(r *rand.Rand, t message.Type, depth int) message.Value {
	var items []message.Value
	switch t {
	case message.Null:
		return message.NullValue()
	case message.Bool:
		return message.BoolValue(r.IntN(2) == 0)
	case message.Byte, message.Short, message.Int, message.Long:
		return message.Signed(t, int64(r.Uint64())>>(64-8<<(t-message.Byte)))
	case message.UByte, message.UShort, message.UInt, message.ULong:
		return message.FromBits(t, pick(r, 0, r.Uint64()>>(64-8<<(t-message.UByte))))
	case message.Float:
		return message.FloatValue(pick(r, 0, 1.5, r.Float32(), math.MaxFloat32, float32(math.Inf(-1))))
	case message.Double:
		return message.DoubleValue(pick(r, 3, r.NormFloat64(), 1e300, math.Copysign(0, -1), math.Inf(1), math.NaN()))
	case message.Char:
		return message.FromBits(t, pick[uint64](r, 'a', 0, '€', '<', 0x1F600))
	case message.Timestamp:
		return message.Signed(t, r.Int64N(2e12))
	case message.Bytes:
		return message.BytesValue(pick(r, data(r, r.IntN(5)), []byte("abc")))
	case message.String:
		return message.StringValue(text(r))
	case message.Symbol:
		return message.FromData(t, []byte(pick(r, "", "x-opt")))
	case message.List:
		for range r.IntN(4) {
			items = append(items, Value(r, depth-1))
		}
		return message.ListValue(items...)
	case message.Map:
		for i := range r.IntN(4) {
			key := message.StringValue("k" + strconv.Itoa(i))
			items = append(items, pick(r, key, key, key, message.IntValue(int32(i))), Value(r, depth-1))
		}
		return message.MapValue(items...)
	case message.Array:
		element := message.Bool + message.Type(r.IntN(int(message.Symbol-message.Null)))
		for range r.IntN(3) {
			items = append(items, ofType(r, element, 0))
		}
		return message.ArrayValue(element, items...)
	case message.Described:
		return message.DescribedValue(ofType(r, pick(r, message.ULong, message.Symbol), 0), Value(r, depth-1))
	default:
		return message.FromData(t, data(r, t.Width()))
	}
}

func text(r *rand.Rand) string {
	return pick(r, "", "north", " padded ", "42", "é€😀", "a\x00b", "<a b='c'>&amp;\"", "two\r\nlines", "1;@body=text")
}

func data(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }
