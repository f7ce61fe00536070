package codec

import (
	"errors"
	"math"
	"math/big"
	"strconv"
)

// The faults of a float.
var (
	ErrOverflow  = errors.New("it is too large for its field")
	ErrNotFinite = errors.New("it is infinite or not a number")
)

// Floats have four or eight bytes. One of S/390 is a sign, a power of 16 in excess-64, and a fraction below one.
// Every conversion rounds once, to the nearest value, and a tie to the even one.

func (e Encoding) hexFloats() bool { return e&0xF00 == floatS390 }

func (e Encoding) floatBits(b []byte) uint64 { return readUint(b, e&0xF00 == floatReversed) }

func (e Encoding) putFloatBits(b []byte, bits uint64) { putUint(b, bits, e&0xF00 == floatReversed) }

// splitHex returns an S/390 float as ±fraction × 2^exponent.
func splitHex(b []byte) (sign float64, fraction uint64, exponent int) {
	return 1 - 2*float64(b[0]>>7), readUint(b[1:], false), 4*(int(b[0]&0x7F)-64) - 8*(len(b)-1)
}

// Float reads a float. Only a long one of S/390 is rounded.
func (e Encoding) Float(b []byte) float64 {
	switch {
	case e.hexFloats():
		sign, fraction, exponent := splitHex(b)
		return sign * math.Ldexp(float64(fraction), exponent)
	case len(b) == 4:
		return float64(math.Float32frombits(uint32(e.floatBits(b))))
	default:
		return math.Float64frombits(e.floatBits(b))
	}
}

// PutFloat fills b with f.
func (e Encoding) PutFloat(b []byte, f float64) error {
	finite := !math.IsNaN(f) && !math.IsInf(f, 0)
	switch {
	case e.hexFloats() && !finite:
		return ErrNotFinite
	case e.hexFloats():
		return putHex(b, new(big.Rat).SetFloat64(f), f)
	case len(b) == 8:
		e.putFloatBits(b, math.Float64bits(f))
	case finite && math.IsInf(float64(float32(f)), 0):
		return ErrOverflow
	default:
		e.putFloatBits(b, uint64(math.Float32bits(float32(f))))
	}
	return nil
}

// ConvertFloat fills dst with the float in src, which is as long.
func ConvertFloat(dst, src []byte, from, to Encoding) error {
	if from.hexFloats() != to.hexFloats() {
		return to.PutFloat(dst, from.Float(src))
	}
	to.putFloatBits(dst, from.floatBits(src))
	return nil
}

// putHex writes x, of which near is the nearest float64.
func putHex(b []byte, x *big.Rat, near float64) error {
	_, power := math.Frexp(near)
	width := 8 * (len(b) - 1)
	// near may have been rounded up to a power of 16, so the search starts just below.
	for exponent := max((power+2)>>2, -64); exponent < 64; exponent++ {
		numerator, denominator := new(big.Int).Abs(x.Num()), new(big.Int).Set(x.Denom())
		if shift := width - 4*exponent; shift >= 0 {
			numerator.Lsh(numerator, uint(shift))
		} else {
			denominator.Lsh(denominator, uint(-shift))
		}
		fraction, rest := numerator.QuoRem(numerator, denominator, new(big.Int))
		if half := rest.Lsh(rest, 1).Cmp(denominator); half > 0 || half == 0 && fraction.Bit(0) == 1 {
			fraction.Add(fraction, big.NewInt(1))
		}
		if fraction.BitLen() > width {
			continue
		}
		if b[0] = byte(exponent + 64); fraction.Sign() == 0 {
			b[0] = 0
		}
		if fraction.FillBytes(b[1:]); math.Signbit(near) {
			b[0] |= 0x80
		}
		return nil
	}
	return ErrOverflow
}

// ParseFloat fills b with the value of a number in JSON's syntax.
func (e Encoding) ParseFloat(b []byte, text string) error {
	size := 8 * len(b)
	if e.hexFloats() {
		size = 64
	}
	f, err := strconv.ParseFloat(text, size)
	if err != nil {
		return ErrOverflow
	}
	if e.hexFloats() && f != 0 { // which bounds the exponent
		if exact, ok := new(big.Rat).SetString(text); ok {
			return putHex(b, exact, f)
		}
	}
	return e.PutFloat(b, f)
}

// AppendFloat appends a float in JSON's syntax, with enough digits for ParseFloat to give the same value.
func (e Encoding) AppendFloat(dst, b []byte) ([]byte, error) {
	f := e.Float(b)
	switch {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return dst, ErrNotFinite
	case !e.hexFloats() || f == 0:
		return strconv.AppendFloat(dst, f, 'g', -1, 8*len(b)), nil
	}
	sign, fraction, exponent := splitHex(b)
	exact := new(big.Float).SetInt64(int64(sign) * int64(fraction))
	exact.SetMantExp(exact, exponent)
	fewest, enough := 6, 9
	if len(b) == 8 {
		fewest, enough = 15, 18
	}
	back := make([]byte, len(b))
	for digits := fewest; ; digits++ {
		text := exact.Text('g', digits)
		if digits == enough || e.ParseFloat(back, text) == nil && string(back) == string(b) {
			return append(dst, text...), nil
		}
	}
}
