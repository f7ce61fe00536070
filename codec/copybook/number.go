package copybook

import (
	"bytes"
	"errors"
	"slices"
	"strconv"

	"github.com/crossmq/crossmq/codec"
)

// digitBuffer has room for the digits of any field. A packed one may have a spare.
type digitBuffer [MaxDigits + 1]byte

var (
	errBlank    = errors.New("it is blank or low values, not a number; blank_numbers: as_null allows that")
	errNegative = errors.New("it is negative, and the field has no sign")
	errNoNumber = errors.New("expected a number")
)

// The last or first byte of a zoned number in ASCII, by digit.
const plusLetters, minusLetters, minusZone = "{ABCDEFGHI", "}JKLMNOPQR", 0x70

// appendNumber appends the JSON form of a numeric field.
func (c *Codec) appendNumber(dst, b []byte, f *item) ([]byte, error) {
	var buffer digitBuffer
	var digits []byte
	var negative bool
	var err error
	switch f.kind {
	case float:
		return c.encoding.AppendFloat(dst, b)
	case binary:
		n := c.encoding.Uint(b)
		if signed := c.encoding.Int(b); f.signed && signed < 0 {
			n, negative = -uint64(signed), true
		}
		digits = strconv.AppendUint(buffer[:0], n, 10)
	case packed:
		var sign byte
		digits = buffer[:2*len(b)-1]
		sign, err = c.encoding.Unpack(digits, b)
		if negative = codec.Negative(sign); err == nil && len(digits) > f.digits && digits[0] != '0' {
			err = codec.ErrOverflow
		}
	default:
		digits = buffer[:f.digits]
		negative, err = c.pages[f.page].readZoned(digits, b, f)
	}
	switch {
	case err == nil && negative && !f.signed:
		return dst, errNegative
	case err == nil:
		return appendDecimal(dst, digits, f.scale, negative), nil
	case !c.isNull(b, f):
		return dst, err
	case c.options.BlankIsNull:
		return append(dst, "null"...), nil
	default:
		return dst, errBlank
	}
}

func (c *Codec) isNull(b []byte, f *item) bool {
	return c.pages[f.page].isBlank(b) || bytes.Count(b, []byte{0}) == len(b)
}

func appendDecimal(dst, digits []byte, scale int, negative bool) []byte {
	const zeros = "00000000000000000000000000000000000000"
	if negative {
		dst = append(dst, '-')
	}
	for len(digits) > 0 && digits[0] == '0' {
		digits = digits[1:]
	}
	switch whole := len(digits) - scale; {
	case scale <= 0 && len(digits) == 0:
		return append(dst, '0')
	case scale == 0:
		return append(dst, digits...)
	case scale < 0:
		return append(append(dst, digits...), zeros[:-scale]...)
	case whole > 0:
		return append(append(append(dst, digits[:whole]...), '.'), digits[whole:]...)
	default:
		return append(append(append(dst, '0', '.'), zeros[:-whole]...), digits...)
	}
}

// split returns the digits of a zoned field, and the place in b of the byte that has the sign.
func (f *item) split(b []byte) (digits []byte, signAt int) {
	switch {
	case !f.signed || !f.sign.leading:
		return b[:f.digits], len(b) - 1
	case f.sign.separate:
		return b[1:], 0
	default:
		return b, 0
	}
}

func (p *page) readZoned(digits, b []byte, f *item) (negative bool, err error) {
	zero := p.encoded['0']
	zones, signAt := f.split(b)
	first, last, sign := 0, len(zones), b[signAt]
	if len(zones) < len(b) {
		if negative = sign == p.encoded['-']; !negative && sign != p.encoded['+'] {
			return false, codec.ErrSign
		}
	} else {
		digit := int(sign & 0xF)
		switch zone := sign & 0xF0; {
		case p.ebcdic && zone >= 0xA0:
			negative = codec.Negative(sign >> 4)
		case p.ebcdic:
			return false, codec.ErrSign
		case zone == '0' || zone == minusZone && digit <= 9:
			negative = zone == minusZone
		default:
			if digit = slices.Index([]byte(plusLetters+minusLetters), sign); digit < 0 {
				return false, codec.ErrSign
			}
			negative, digit = digit > 9, digit%10
		}
		if digits[signAt] = '0' + byte(digit); digit > 9 {
			return false, codec.ErrDigit
		}
		if !f.signed && sign&0xF0 != zero && (!p.ebcdic || sign>>4 != codec.Plus) && !negative {
			return false, codec.ErrDigit
		}
		if signAt == 0 {
			first++
		} else {
			last--
		}
	}
	for i := first; i < last; i++ {
		if digits[i] = zones[i] - zero + '0'; zones[i]-zero > 9 {
			return false, codec.ErrDigit
		}
	}
	return negative, nil
}

// putNumber fills a numeric field with a number in JSON's syntax, or with null.
func (c *Codec) putNumber(b, value []byte, f *item) error {
	p := &c.pages[f.page]
	switch null := string(value) == "null"; {
	case null && (!c.options.BlankIsNull || f.kind >= binary):
		return errors.New("it is null, which needs a zoned or packed field and blank_numbers: as_null")
	case null:
		p.appendBlanks(b[:0], len(b))
		return nil
	case f.kind == float:
		return c.encoding.ParseFloat(b, string(value))
	}
	var buffer digitBuffer
	width := f.digits
	if f.usage == comp5 {
		width = 20 // any value that its bytes can hold
	}
	digits := buffer[len(buffer)-width:]
	negative, err := scaleDigits(digits, value, f.scale)
	if err != nil {
		return err
	}
	sign := byte(codec.Unsigned)
	switch {
	case f.signed && negative:
		sign = codec.Minus
	case f.signed:
		sign = codec.Plus
	case negative && len(bytes.Trim(digits, "0")) > 0:
		return errNegative
	}
	switch f.kind {
	case binary:
		return c.putBinary(b, digits, sign)
	case packed:
		c.encoding.Pack(b, buffer[len(buffer)-(2*len(b)-1):], sign) // a spare digit is a zero byte, which packs as 0
	default:
		p.putZoned(b, digits, sign, f, c.options.LetterSigns)
	}
	return nil
}

// scaleDigits fills digits with the value times 10^scale, which must be whole and fit.
func scaleDigits(digits, value []byte, scale int) (negative bool, err error) {
	if negative = value[0] == '-'; negative {
		value = value[1:]
	}
	point := -1
	for i, char := range value {
		if char == '.' {
			point = i
		} else if char > '9' {
			exponent, _ := strconv.ParseInt(string(value[i+1:]), 10, 32) // out of range, it gives the limit
			value, scale = value[:i], scale+int(exponent)
			break
		}
	}
	if point < 0 {
		point = len(value)
	}
	for i := range digits {
		digits[i] = '0'
	}
	at := len(digits) - scale - point
	for _, char := range value {
		switch {
		case char == '.':
			continue
		case char == '0':
		case at < 0:
			return false, codec.ErrOverflow
		case at >= len(digits):
			return false, errors.New("it has more decimal places than the field")
		default:
			digits[at] = char
		}
		at++
	}
	return negative, nil
}

func (c *Codec) putBinary(b, digits []byte, sign byte) error {
	n, err := strconv.ParseUint(string(digits), 10, 64)
	limit := ^uint64(0) >> (64 - 8*len(b))
	if sign != codec.Unsigned {
		limit /= 2
	}
	if sign == codec.Minus {
		limit++
	}
	if err != nil || n > limit {
		return codec.ErrOverflow
	}
	if sign == codec.Minus {
		n = -n
	}
	c.encoding.PutUint(b, n)
	return nil
}

func (p *page) putZoned(b, digits []byte, sign byte, f *item, letters bool) {
	zones, signAt := f.split(b)
	for i, zero := 0, p.encoded['0']; i < len(digits); i++ {
		zones[i] = digits[i] - '0' + zero
	}
	switch digit, minus := b[signAt]&0xF, sign == codec.Minus; {
	case !f.signed:
	case f.sign.separate && minus:
		b[signAt] = p.encoded['-']
	case f.sign.separate:
		b[signAt] = p.encoded['+']
	case p.ebcdic:
		b[signAt] = sign<<4 | digit
	case letters && minus:
		b[signAt] = minusLetters[digit]
	case letters:
		b[signAt] = plusLetters[digit]
	case minus:
		b[signAt] = minusZone | digit
	}
}
