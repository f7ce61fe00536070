package message

import (
	"math"
	"slices"
	"unicode/utf8"
	"unsafe"
)

// Type is the type of a Value. The set is AMQP 1.0's, which includes those of JMS and MQ.
// The numbers are part of the binary form: add to the end only.
type Type uint8

// The types of a Value. Absent is the zero Value's, and differs from Null.
const (
	Absent Type = iota
	Null
	Bool
	Byte
	Short
	Int
	Long
	UByte
	UShort
	UInt
	ULong
	Float
	Double
	Decimal32
	Decimal64
	Decimal128
	Char
	Timestamp
	UUID
	Bytes
	String
	Symbol
	List
	Map
	Array
	Described
)

var typeNames = [...]string{
	"absent", "null", "boolean", "byte", "short", "int", "long", "ubyte", "ushort", "uint", "ulong",
	"float", "double", "decimal32", "decimal64", "decimal128", "char", "timestamp", "uuid",
	"bytes", "string", "symbol", "list", "map", "array", "described",
}

func (t Type) String() string { return typeNames[t] }

// ParseType returns the type of that name, or Absent.
func ParseType(name string) Type { return Type(max(0, slices.Index(typeNames[:], name))) }

// Compound reports whether values of the type hold other values.
func (t Type) Compound() bool { return t >= List }

// Width is the length of a decimal's or a UUID's data, and 0 for other types.
func (t Type) Width() int {
	switch t {
	case Decimal32:
		return 4
	case Decimal64:
		return 8
	case Decimal128, UUID:
		return 16
	default:
		return 0
	}
}

// Value is an immutable typed value. The zero Value is absent.
type Value struct {
	// Four words are the most that the compiler keeps in registers, so the type has none of its own.
	// Where there are no Bits and no Items, word is the type and shape is nil.
	word  uint64
	data  string
	shape *shape
}

type shape struct {
	typ   Type
	items []Value
}

// scalars has the shape that all values of a type share, if they have no items.
var scalars = func() (all [math.MaxUint8 + 1]shape) {
	for t := range all {
		all[t].typ = Type(t)
	}
	return all
}()

// NullValue returns the null value.
func NullValue() Value { return FromBits(Null, 0) }

// BoolValue returns a Bool.
func BoolValue(b bool) Value {
	if b {
		return FromBits(Bool, 1)
	}
	return FromBits(Bool, 0)
}

// IntValue returns an Int.
func IntValue(n int32) Value { return Signed(Int, int64(n)) }

// LongValue returns a Long.
func LongValue(n int64) Value { return Signed(Long, n) }

// FloatValue returns a Float.
func FloatValue(f float32) Value { return FromBits(Float, uint64(math.Float32bits(f))) }

// DoubleValue returns a Double.
func DoubleValue(f float64) Value { return FromBits(Double, math.Float64bits(f)) }

// StringValue returns a String.
func StringValue(s string) Value { return Value{word: uint64(String), data: s} }

// BytesValue returns Bytes that share b, which must not change afterwards.
func BytesValue(b []byte) Value { return FromData(Bytes, b) }

// TextOrBytes returns a String if b is UTF-8, and else Bytes. It shares b, which must not change afterwards.
func TextOrBytes(b []byte) Value {
	if utf8.Valid(b) {
		return FromData(String, b)
	}
	return FromData(Bytes, b)
}

// Signed returns a Byte, Short, Int, Long or Timestamp (Unix milliseconds). n must fit the type.
func Signed(t Type, n int64) Value { return FromBits(t, uint64(n)) }

// FromBits is the inverse of Bits. It makes the unsigned types and Char, among others.
func FromBits(t Type, bits uint64) Value {
	if bits == 0 {
		return Value{word: uint64(t)}
	}
	return Value{word: bits, shape: &scalars[t]}
}

// FromData returns Bytes, a String, a Symbol, a UUID or a decimal (IEEE 754 BID, big-endian).
// The value shares b, which must not change afterwards.
func FromData(t Type, b []byte) Value { return Value{word: uint64(t), data: View(b)} }

// ListValue returns a List that owns items.
func ListValue(items ...Value) Value { return compound(List, items) }

// MapValue returns an ordered Map that owns its keys and values, given alternately.
func MapValue(pairs ...Value) Value { return compound(Map, pairs) }

// ArrayValue returns an Array that owns items, all of type element.
func ArrayValue(element Type, items ...Value) Value {
	return Value{word: uint64(element), shape: &shape{Array, items}}
}

// DescribedValue returns a value with an AMQP descriptor.
func DescribedValue(descriptor, value Value) Value {
	return compound(Described, []Value{descriptor, value})
}

func compound(t Type, items []Value) Value { return Value{shape: &shape{t, items}} }

// Type returns the value's type.
func (v Value) Type() Type {
	if v.shape == nil {
		return Type(v.word)
	}
	return v.shape.typ
}

// Present reports whether there is a value, null included.
func (v Value) Present() bool { return v.Type() != Absent }

// Bool reports whether the value is the boolean true.
func (v Value) Bool() bool { return v.Type() == Bool && v.Bits() != 0 }

// Int returns a value of any whole-number type, or a Timestamp, if it fits an int64.
func (v Value) Int() (n int64, ok bool) {
	if t := v.Type(); t >= Byte && t <= UInt || t == Timestamp || t == ULong && v.Bits() <= math.MaxInt64 {
		return int64(v.Bits()), true
	}
	return 0, false
}

// Float returns a Float or a Double.
func (v Value) Float() float64 {
	if v.Type() == Float {
		return float64(math.Float32frombits(uint32(v.Bits())))
	}
	return math.Float64frombits(v.Bits())
}

// Bits returns a number's 64 bits (sign-extended; IEEE 754 for Float and Double), a Char's code point, or a Bool's 0 or 1.
func (v Value) Bits() uint64 {
	if v.shape == nil {
		return 0
	}
	return v.word
}

// Str returns the data of the types that FromData makes, and "" for others.
func (v Value) Str() string { return v.data }

// Data is Str as bytes, which are never nil and must not be changed.
func (v Value) Data() []byte {
	if v.data == "" {
		return []byte{}
	}
	return unsafe.Slice(unsafe.StringData(v.data), len(v.data))
}

// Items returns the elements of a List or an Array, a Map's keys and values alternately,
// or a descriptor and its value. They must not be changed.
func (v Value) Items() []Value {
	if v.shape == nil {
		return nil
	}
	return v.shape.items
}

// Element returns an Array's element type.
func (v Value) Element() Type { return Type(v.Bits()) }

// Equal reports whether two values have the same type and content.
func (v Value) Equal(w Value) bool {
	return v.Type() == w.Type() && v.Bits() == w.Bits() && v.data == w.data && slices.EqualFunc(v.Items(), w.Items(), Value.Equal)
}

// sizeOf is about what the value takes on a wire.
func sizeOf(v Value) int {
	const scalar = 8
	n := scalar + len(v.data)
	for _, item := range v.Items() {
		n += sizeOf(item)
	}
	return n
}

// View returns b as a string without copying. b must not change afterwards.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
