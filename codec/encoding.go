package codec

import (
	"errors"
	"fmt"
	"slices"
)

// Encoding is an MQ encoding: the sum of a form for integers, one for packed decimals and one for floats.
// A part that is zero counts as big-endian, and for floats as IEEE.
type Encoding int

// The parts of an Encoding that are not the normal form.
const (
	integerReversed = 0x002
	decimalReversed = 0x020
	floatReversed   = 0x200
	floatS390       = 0x300
)

// The usual encodings.
const (
	BigEndian Encoding = 273 // Java, AIX and IBM i
	Mainframe Encoding = 785 // z/OS: big-endian, with S/390 floats
)

// UsualEncoding returns the encoding of data in a CCSID that comes with none.
func UsualEncoding(ccsid int) Encoding {
	if IsEBCDIC(ccsid) {
		return Mainframe
	}
	return BigEndian
}

// Or returns e, or the usual encoding of the CCSID if e is zero.
func (e Encoding) Or(ccsid int) Encoding {
	if e != 0 {
		return e
	}
	return UsualEncoding(ccsid)
}

// Check reports an encoding that has a part which this package cannot read or write.
func (e Encoding) Check() error {
	if e < 0 || e > 0xFFF || e&0xF > integerReversed || e&0xF0 > decimalReversed || e&0xF00 > floatS390 {
		return fmt.Errorf("%d is not a supported encoding: the usual ones are 273 (Java, AIX), 546 (x86) and 785 (z/OS)", int(e))
	}
	return nil
}

// Uint reads an integer of up to eight bytes.
func (e Encoding) Uint(b []byte) uint64 { return readUint(b, e&0xF == integerReversed) }

// Int reads an integer of one to eight bytes, in two's complement.
func (e Encoding) Int(b []byte) int64 {
	unused := 64 - 8*len(b)
	return int64(e.Uint(b)<<unused) >> unused
}

// PutUint fills b with the low bytes of n.
func (e Encoding) PutUint(b []byte, n uint64) { putUint(b, n, e&0xF == integerReversed) }

func readUint(b []byte, reversed bool) (n uint64) {
	for i := range b {
		if reversed {
			i = len(b) - 1 - i
		}
		n = n<<8 | uint64(b[i])
	}
	return n
}

func putUint(b []byte, n uint64, reversed bool) {
	for i := range b {
		if !reversed {
			i = len(b) - 1 - i
		}
		b[i], n = byte(n), n>>8
	}
}

// The signs that packed and zoned decimals are written with.
const (
	Plus     = 0xC
	Minus    = 0xD
	Unsigned = 0xF
)

// Negative reports whether a sign, from 0xA to 0xF, is a minus.
func Negative(sign byte) bool { return sign == Minus || sign == 0xB }

// The faults of a packed or zoned decimal.
var (
	ErrDigit = errors.New("it has a bad digit")
	ErrSign  = errors.New("it has a bad sign")
)

// Unpack fills digits, which has room for 2*len(b)-1, with the ASCII digits of a packed decimal.
func (e Encoding) Unpack(digits, b []byte) (sign byte, err error) {
	at, step := 0, 1
	if e&0xF0 == decimalReversed {
		at, step = len(b)-1, -1
	}
	for ; len(digits) > 1; digits, at = digits[2:], at+step {
		high, low := b[at]>>4, b[at]&0xF
		if high > 9 || low > 9 {
			return 0, ErrDigit
		}
		digits[0], digits[1] = '0'+high, '0'+low
	}
	if digits[0], sign = '0'+b[at]>>4, b[at]&0xF; digits[0] > '9' {
		return 0, ErrDigit
	}
	if sign <= 9 {
		return 0, ErrSign
	}
	return sign, nil
}

// Pack fills b with a packed decimal of 2*len(b)-1 ASCII digits.
func (e Encoding) Pack(b, digits []byte, sign byte) {
	last := len(b) - 1
	for i := range last {
		b[i] = digits[2*i]<<4 | digits[2*i+1]&0xF
	}
	if b[last] = digits[2*last]<<4 | sign; e&0xF0 == decimalReversed {
		slices.Reverse(b)
	}
}
