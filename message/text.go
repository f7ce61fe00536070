package message

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text returns the value as a protocol without types shows it: numbers in decimal, decimals in hexadecimal,
// compound values in the JSON form, and strings and bytes as they are. ParseValue reverses it.
func (v Value) Text() string {
	switch v.Type() {
	case Bool:
		return strconv.FormatBool(v.Bool())
	case Byte, Short, Int, Long, Timestamp:
		return strconv.FormatInt(int64(v.Bits()), 10)
	case UByte, UShort, UInt, ULong:
		return strconv.FormatUint(v.Bits(), 10)
	case Float, Double:
		// Java's spelling, which Go reads too.
		return strings.Replace(strings.TrimPrefix(strconv.FormatFloat(v.Float(), 'g', -1, v.Type().bitSize()), "+"), "Inf", "Infinity", 1)
	case Char:
		if v.Bits() > utf8.MaxRune || !utf8.ValidRune(rune(v.Bits())) {
			return fmt.Sprintf("U+%04X", v.Bits())
		}
		return string(rune(v.Bits()))
	case Decimal32, Decimal64, Decimal128:
		return hex.EncodeToString(v.Data())
	case UUID:
		h := hex.EncodeToString(v.Data())
		return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
	case List, Map, Array, Described:
		return View(v.appendContent(nil))
	default:
		return v.data
	}
}

// ParseValue reads a value of type t from its Text. The error never quotes the text.
func ParseValue(t Type, text string) (Value, error) {
	v, ok := parseValue(t, text)
	if !ok {
		return Value{}, errors.New("not a valid " + t.String())
	}
	return v, nil
}

func parseValue(t Type, text string) (Value, bool) {
	switch t {
	case Null:
		return NullValue(), text == ""
	case Bool:
		b, err := strconv.ParseBool(text)
		return BoolValue(b), err == nil
	case Byte, Short, Int, Long, Timestamp:
		n, err := strconv.ParseInt(text, 10, t.bitSize())
		return Signed(t, n), err == nil
	case UByte, UShort, UInt, ULong:
		n, err := strconv.ParseUint(text, 10, t.bitSize())
		return FromBits(t, n), err == nil
	case Float, Double:
		return parseFloat(t, text)
	case Char:
		if digits, ok := strings.CutPrefix(text, "U+"); ok {
			n, err := strconv.ParseUint(digits, 16, 32)
			return FromBits(Char, n), err == nil
		}
		r, _ := utf8.DecodeRuneInString(text)
		return FromBits(Char, uint64(r)), string(r) == text
	case Decimal32, Decimal64, Decimal128, UUID:
		b, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		return FromData(t, b), err == nil && len(b) == t.Width()
	case Bytes, String, Symbol:
		return FromData(t, StringValue(text).Data()), true
	case List, Map, Array, Described:
		v, err := parseTree(text, func(r *jsonReader) (Value, error) { return r.content(t) })
		return v, err == nil
	default:
		return Value{}, false
	}
}

func parseFloat(t Type, text string) (Value, bool) {
	const quietNaN = 0x7ff8 << 48 // the one that Java and most hardware make
	f, err := strconv.ParseFloat(text, t.bitSize())
	if math.IsNaN(f) {
		f = math.Float64frombits(quietNaN)
	}
	if t == Float {
		return FloatValue(float32(f)), err == nil
	}
	return DoubleValue(f), err == nil
}

func (t Type) bitSize() int {
	switch t {
	case Byte, UByte:
		return 8
	case Short, UShort:
		return 16
	case Int, UInt, Float:
		return 32
	default:
		return 64
	}
}
