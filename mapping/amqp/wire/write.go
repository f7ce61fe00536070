package wire

import (
	"encoding/binary"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

// wideCodes holds each type's code that fits all of its values, as an array needs.
var wideCodes = [...]byte{
	message.Absent: 0x40, message.Null: 0x40, message.Bool: 0x56,
	message.Byte: 0x51, message.Short: 0x61, message.Int: 0x71, message.Long: 0x81,
	message.UByte: 0x50, message.UShort: 0x60, message.UInt: 0x70, message.ULong: 0x80,
	message.Float: 0x72, message.Double: 0x82, message.Decimal32: 0x74, message.Decimal64: 0x84, message.Decimal128: 0x94,
	message.Char: 0x73, message.Timestamp: 0x83, message.UUID: 0x98,
	message.Bytes: 0xb0, message.String: 0xb1, message.Symbol: 0xb3,
	message.List: 0xd0, message.Map: 0xd1, message.Array: 0xf0, message.Described: codeDescribed,
}

// Encodable reports whether AMQP has a form for v: strings are UTF-8, symbols ASCII, and an array's elements alike.
func Encodable(v message.Value) bool {
	switch v.Type() {
	case message.String:
		return utf8.ValidString(v.Str())
	case message.Symbol:
		return ASCII(v.Str())
	case message.Array:
		items := v.Items()
		if slices.ContainsFunc(items, func(item message.Value) bool { return item.Type() != v.Element() || !alike(item, items[0]) }) {
			return false
		}
	}
	for _, item := range v.Items() {
		if !Encodable(item) {
			return false
		}
	}
	return v.Present()
}

func alike(a, b message.Value) bool {
	if a.Type() == message.Described && b.Type() == message.Described {
		return a.Items()[0].Equal(b.Items()[0]) && alike(a.Items()[1], b.Items()[1])
	}
	return a.Type() == b.Type()
}

// ASCII reports whether s can be a symbol.
func ASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// Append appends a value that is Encodable, or null for the absent value.
func Append(dst []byte, v message.Value) []byte {
	code, bits := wideCodes[v.Type()], v.Bits()
	switch v.Type() {
	case message.Bool:
		return append(dst, codeFalse-byte(bits))
	case message.UInt:
		code = unsignedCode(bits, codeUInt0, codeUInt8, code)
	case message.ULong:
		code = unsignedCode(bits, codeULong0, codeULong8, code)
	case message.Int, message.Long:
		if n := int64(bits); n == int64(int8(n)) {
			code = codeInt8 + byte(v.Type()-message.Int)
		}
	case message.Bytes, message.String, message.Symbol:
		if s := v.Str(); len(s) <= math.MaxUint8 {
			return append(append(dst, code-0x10, byte(len(s))), s...)
		}
	case message.List:
		if len(v.Items()) == 0 {
			return append(dst, codeList0)
		}
	case message.Described:
		return Append(Append(append(dst, code), v.Items()[0]), v.Items()[1])
	}
	return appendContent(append(dst, code), code, v)
}

// AppendLending is Append that leaves out the data of a long binary or string, and returns it.
func AppendLending(dst []byte, v message.Value) Payload {
	if t := v.Type(); t != message.Bytes && t != message.String || len(v.Str()) <= math.MaxUint8 {
		return Payload{Head: Append(dst, v)}
	}
	return Payload{binary.BigEndian.AppendUint32(append(dst, wideCodes[v.Type()]), uint32(len(v.Str()))), v.Data()}
}

func unsignedCode(n uint64, zero, small, wide byte) byte {
	switch {
	case n == 0:
		return zero
	case n <= math.MaxUint8:
		return small
	default:
		return wide
	}
}

func appendContent(dst []byte, code byte, v message.Value) []byte {
	switch v.Type() {
	case message.Decimal32, message.Decimal64, message.Decimal128, message.UUID:
		return append(dst, v.Str()...)
	case message.Bytes, message.String, message.Symbol:
		return append(binary.BigEndian.AppendUint32(dst, uint32(len(v.Str()))), v.Str()...)
	case message.List, message.Map:
		start := len(dst)
		dst = append(dst, make([]byte, 8)...)
		for _, item := range v.Items() {
			dst = Append(dst, item)
		}
		return sized(dst, start, len(v.Items()))
	case message.Array:
		return appendArray(dst, v)
	case message.Described: // in an array, whose constructor has the descriptor
		return appendContent(dst, code, v.Items()[1])
	}
	for shift := 8 * widths[code>>4]; shift > 0; shift -= 8 {
		dst = append(dst, byte(v.Bits()>>(shift-8)))
	}
	return dst
}

func appendArray(dst []byte, v message.Value) []byte {
	start, items, code := len(dst), v.Items(), wideCodes[v.Element()]
	dst = append(dst, make([]byte, 8)...)
	if code == codeDescribed {
		sample := message.DescribedValue(ULong(0), message.NullValue())
		if len(items) > 0 {
			sample = items[0]
		}
		for ; sample.Type() == message.Described; sample = sample.Items()[1] {
			dst = Append(append(dst, codeDescribed), sample.Items()[0])
		}
		code = wideCodes[sample.Type()]
	}
	dst = append(dst, code)
	for _, item := range items {
		dst = appendContent(dst, code, item)
	}
	return sized(dst, start, len(items))
}

// sized fills in the size and count, at start, of the compound value that ends dst.
func sized(dst []byte, start, count int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	binary.BigEndian.PutUint32(dst[start+4:], uint32(count))
	return dst
}

// Append appends the descriptor. A value must follow.
func (d Descriptor) Append(dst []byte) []byte { return append(dst, codeDescribed, codeULong8, byte(d)) }

// AppendList appends a described list, leaving out absent fields at its end.
func (d Descriptor) AppendList(dst []byte, fields ...message.Value) []byte {
	for len(fields) > 0 && !fields[len(fields)-1].Present() {
		fields = fields[:len(fields)-1]
	}
	dst = append(d.Append(dst), codeList32, 0, 0, 0, 0, 0, 0, 0, 0)
	start := len(dst) - 8
	for i := range fields {
		dst = Append(dst, fields[i])
	}
	if size := len(dst) - start - 7; size <= math.MaxUint8 {
		return append(append(dst[:start-1], codeList8, byte(size), byte(len(fields))), dst[start+8:]...)
	}
	return sized(dst, start, len(fields))
}

// AppendMap appends a described map whose keys are of the given type, or nothing if there are no fields.
func (d Descriptor) AppendMap(dst []byte, keys message.Type, fields message.Fields) []byte {
	if len(fields) == 0 {
		return dst
	}
	dst = append(d.Append(dst), codeMap32, 0, 0, 0, 0, 0, 0, 0, 0)
	start := len(dst) - 8
	for i := range fields {
		dst = Append(Append(dst, message.FromData(keys, message.StringValue(fields[i].Name).Data())), fields[i].Value)
	}
	return sized(dst, start, 2*len(fields))
}

// UInt returns a uint.
func UInt(n uint32) message.Value { return message.FromBits(message.UInt, uint64(n)) }

// ULong returns a ulong.
func ULong(n uint64) message.Value { return message.FromBits(message.ULong, n) }

// Symbol returns a symbol.
func Symbol(s string) message.Value {
	return message.FromData(message.Symbol, message.StringValue(s).Data())
}
