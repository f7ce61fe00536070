// Package wire is the AMQP 1.0 type system and framing, as bytes. Clause numbers are those of the OASIS standard.
package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/crossmq/crossmq/message"
)

// MaxValues bounds the values inside the lists, maps and arrays of one message or frame.
const MaxValues = 1 << 22

// freeValues is how many array elements of no width a reader takes beyond one value per byte.
const freeValues = 4096

// Format codes (1.6) that the code names.
const (
	codeDescribed = 0x00
	codeNull      = 0x40
	codeTrue      = 0x41
	codeFalse     = 0x42
	codeUInt0     = 0x43
	codeULong0    = 0x44
	codeList0     = 0x45
	codeUInt8     = 0x52
	codeULong8    = 0x53
	codeInt8      = 0x54
	codeList8     = 0xc0
	codeList32    = 0xd0
	codeMap32     = 0xd1
)

var typeOfCode = [256]message.Type{
	0x40: message.Null, 0x41: message.Bool, 0x42: message.Bool, 0x56: message.Bool,
	0x50: message.UByte, 0x60: message.UShort, 0x70: message.UInt, 0x52: message.UInt, 0x43: message.UInt,
	0x80: message.ULong, 0x53: message.ULong, 0x44: message.ULong,
	0x51: message.Byte, 0x61: message.Short, 0x71: message.Int, 0x54: message.Int, 0x81: message.Long, 0x55: message.Long,
	0x72: message.Float, 0x82: message.Double, 0x74: message.Decimal32, 0x84: message.Decimal64, 0x94: message.Decimal128,
	0x73: message.Char, 0x83: message.Timestamp, 0x98: message.UUID,
	0xa0: message.Bytes, 0xb0: message.Bytes, 0xa1: message.String, 0xb1: message.String, 0xa3: message.Symbol, 0xb3: message.Symbol,
	0x45: message.List, 0xc0: message.List, 0xd0: message.List, 0xc1: message.Map, 0xd1: message.Map,
	0xe0: message.Array, 0xf0: message.Array,
}

// widths holds, by a code's high half, the width of its value, or from 0xa on of its size (1.2).
var widths = [16]int{5: 1, 6: 2, 7: 4, 8: 8, 9: 16, 0xa: 1, 0xb: 4, 0xc: 1, 0xd: 4, 0xe: 1, 0xf: 4}

// Reader reads values that are views into its input. After an error it returns zero values.
type Reader struct {
	data   []byte
	at     int
	budget int
	err    error
}

// NewReader reads data, which must not change afterwards.
func NewReader(data []byte) Reader {
	return Reader{data: data, budget: min(MaxValues, len(data)+freeValues)}
}

// Err returns the first error, which names its offset.
func (r *Reader) Err() error { return r.err }

// Offset is the number of bytes read.
func (r *Reader) Offset() int { return r.at }

// More reports whether there is input left and no error.
func (r *Reader) More() bool { return r.at < len(r.data) }

// Failf records an error at the present offset, unless there is one.
func (r *Reader) Failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("offset %d: %s", r.at, fmt.Sprintf(format, args...))
	}
	r.at = len(r.data)
}

func (r *Reader) take(n uint64) []byte {
	if left := len(r.data) - r.at; n > uint64(left) {
		r.Failf("%d bytes are needed and %d are left", n, left)
		return nil
	}
	start := r.at
	r.at += int(n)
	return r.data[start:r.at:r.at]
}

func (r *Reader) code() byte {
	if r.at < len(r.data) {
		r.at++
		return r.data[r.at-1]
	}
	r.Failf("a value is missing")
	return codeNull
}

func (r *Reader) number(width int) uint64 {
	switch b := r.take(uint64(width)); len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.BigEndian.Uint16(b))
	case 4:
		return uint64(binary.BigEndian.Uint32(b))
	case 8:
		return binary.BigEndian.Uint64(b)
	default:
		return 0
	}
}

// Short reads a string or symbol, as t says, if one in the short form is next. It is much cheaper than Value.
func (r *Reader) Short(t message.Type) (s string, ok bool) {
	rest := r.data[r.at:]
	if len(rest) < 2 || rest[0] != wideCodes[t]-0x10 || len(rest)-2 < int(rest[1]) {
		return "", false
	}
	end := 2 + int(rest[1])
	r.at += end
	return message.View(rest[2:end]), true
}

// Value reads one value.
func (r *Reader) Value() message.Value { return r.content(r.code(), 0) }

func (r *Reader) content(code byte, depth int) message.Value {
	t, width := typeOfCode[code], widths[code>>4]
	switch t {
	case message.Null:
		return message.NullValue()
	case message.Bool:
		return message.BoolValue(r.number(width) != 0 || code == codeTrue)
	case message.Byte, message.Short, message.Int, message.Long, message.Timestamp:
		shift := 64 - 8*width
		return message.Signed(t, int64(r.number(width))<<shift>>shift)
	case message.UByte, message.UShort, message.UInt, message.ULong, message.Float, message.Double, message.Char:
		return message.FromBits(t, r.number(width))
	case message.Decimal32, message.Decimal64, message.Decimal128, message.UUID:
		return message.FromData(t, r.take(uint64(width)))
	case message.Bytes, message.String, message.Symbol:
		return message.FromData(t, r.take(r.number(width)))
	default:
		return r.compound(code, depth+1)
	}
}

func (r *Reader) compound(code byte, depth int) message.Value {
	t := typeOfCode[code]
	switch {
	case depth > message.MaxDepth:
		r.Failf("values are nested more than %d deep", message.MaxDepth)
		return message.Value{}
	case code == codeDescribed:
		r.spend(2)
		descriptor := r.content(r.code(), depth)
		return message.DescribedValue(descriptor, r.content(r.code(), depth))
	case t == message.Absent:
		r.at--
		r.Failf("%#02x is not a type code", code)
		return message.Value{}
	}
	count, end := r.open(code)
	defer r.End(end)
	if t == message.Array {
		return r.array(count, depth)
	}
	items := make([]message.Value, count)
	for i := range items {
		items[i] = r.content(r.code(), depth)
	}
	if t == message.Map {
		return message.MapValue(items...)
	}
	return message.ListValue(items...)
}

func (r *Reader) array(count, depth int) message.Value {
	var descriptors []message.Value
	code, start := r.code(), r.at
	for ; code == codeDescribed; code = r.code() {
		if depth++; depth > message.MaxDepth {
			return r.compound(code, depth)
		}
		descriptors = append(descriptors, r.content(r.code(), depth))
	}
	element := typeOfCode[code]
	if element == message.Absent {
		return r.compound(code, depth)
	}
	if descriptors != nil {
		// Every element gets the descriptors, so a long or compound one counts once for each.
		element = message.Described
		r.spend(uint64(count) * uint64(len(descriptors)+(r.at-start)/64))
		if descriptors[0].Type().Compound() || len(descriptors) > 1 {
			r.spend(uint64(count) * uint64(r.at-start))
		}
	}
	if r.err != nil {
		return message.Value{}
	}
	items := make([]message.Value, count)
	for i := range items {
		items[i] = r.content(code, depth)
		for j := range descriptors {
			items[i] = message.DescribedValue(descriptors[len(descriptors)-1-j], items[i])
		}
	}
	return message.ArrayValue(element, items...)
}

// open reads a compound value's size and count. The count is 0 after an error.
func (r *Reader) open(code byte) (count, end int) {
	width := widths[code>>4]
	size := r.number(width)
	if left := len(r.data) - r.at; size > uint64(left) {
		r.Failf("a %v claims %d bytes and %d are left", typeOfCode[code], size, left)
	}
	end = r.at + int(size)
	n := r.number(width)
	if t := typeOfCode[code]; t != message.Array && n > size || t == message.Map && n%2 != 0 {
		r.Failf("a %v of %d bytes cannot hold %d values", t, size, n)
	}
	if r.spend(n); r.err != nil {
		return 0, r.at
	}
	return int(n), end
}

func (r *Reader) spend(values uint64) {
	if values > uint64(r.budget) {
		r.Failf("there are more values than %d bytes may hold (%d at most)", len(r.data), MaxValues)
		return
	}
	r.budget -= int(values)
}

// Open starts on a list or a map, or a null in its place. Read count values, then call End.
func (r *Reader) Open(t message.Type) (count, end int) {
	switch code := r.code(); typeOfCode[code] {
	case t:
		return r.open(code)
	case message.Null:
	default:
		r.at--
		r.Failf("a %v is expected, not type code %#02x", t, code)
	}
	return 0, r.at
}

// End checks that a compound value ended where its size said.
func (r *Reader) End(end int) {
	if r.at != end {
		r.Failf("a compound value should have ended at offset %d", end)
	}
}

// Fields reads a list into fields. Those that are null or left out become absent, and any beyond are skipped.
func (r *Reader) Fields(fields []message.Value) {
	clear(fields)
	count, end := r.Open(message.List)
	for i := range count {
		switch code := r.code(); {
		case code == codeNull:
		case i < len(fields):
			fields[i] = r.content(code, 0)
		default:
			r.content(code, 0)
		}
	}
	r.End(end)
}

// Descriptor reads the start of a described value, such as a section or a performative.
func (r *Reader) Descriptor() Descriptor {
	if rest := r.data[r.at:]; len(rest) > 2 && rest[0] == codeDescribed && rest[1] == codeULong8 && int(rest[2]) < len(names) {
		r.at += 3
		return Descriptor(rest[2])
	}
	if code := r.code(); code != codeDescribed && r.err == nil {
		r.at--
		r.Failf("a descriptor is expected, not type code %#02x", code)
	}
	return descriptorOf(r.Value())
}
