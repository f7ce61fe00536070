package codec

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// Charset is the form that text is in.
type Charset struct {
	CCSID int
	// Encoding is the MQ encoding, whose integer part gives UTF-16 its byte order. Zero means big-endian.
	Encoding int
}

// LittleEndian reports whether an MQ encoding has reversed integers.
func LittleEndian(encoding int) bool { return encoding&0xF == 2 }

// Options are the choices in a conversion. The zero value is IBM MQ's newline rule, and no substitution.
type Options struct {
	Newline Newline
	// Substitute writes the target's substitution character (SUB, or U+FFFD in Unicode) for whatever cannot be
	// converted, where that would be an error.
	Substitute bool
}

// Convert appends src to dst, which it must not overlap, in another character set, and counts the characters that it
// substituted. A leading byte-order mark is dropped, except from UTF-8 to UTF-8; in UTF-16 it overrides the Encoding.
// None is ever written. On failure it returns dst as it was and an *Error.
func Convert(dst, src []byte, from, to Charset, o Options) (out []byte, substituted int, err error) {
	if from.CCSID == UTF8 && to.CCSID == UTF8 && utf8.Valid(src) {
		return append(dst, src...), 0, nil
	}
	c, err := NewConverter(from, to, o)
	if err != nil {
		return dst, 0, err
	}
	return c.appendFrom(dst, src, c.skipMark(src))
}

// Converter converts many short texts, such as the fields of records, with no look-up for each.
type Converter struct {
	*tables
	srcLittle, dstLittle bool
	substitutes          bool

	// These change in the course of a text, in a copy of the Converter.
	srcShifted, dstShifted bool
	substituted            int
}

// NewConverter fails, with an *Error, only if a CCSID is not Known.
func NewConverter(from, to Charset, o Options) (Converter, error) {
	t, err := tablesFor(from.CCSID, to.CCSID, o.Newline)
	if err != nil {
		return Converter{}, err
	}
	return Converter{tables: t, srcLittle: t.from.little(from.Encoding), dstLittle: t.to.little(to.Encoding), substitutes: o.Substitute}, nil
}

// Append is Convert, except that a byte-order mark is a character like any other.
func (c Converter) Append(dst, src []byte) (out []byte, substituted int, err error) {
	return c.appendFrom(dst, src, 0)
}

func (c *Converter) appendFrom(dst, src []byte, at int) (out []byte, substituted int, err error) {
	if out, _, err = c.convert(dst, src, at, len(src)); err != nil {
		return dst, 0, err
	}
	return c.shift(out, false), c.substituted, nil
}

// convert converts the characters that start from at and before stop, and returns where the next one starts.
func (c *Converter) convert(out, src []byte, at, stop int) ([]byte, int, error) {
	for at < stop {
		out = slices.Grow(out, stop-at)
		written, read := c.common(out[len(out):cap(out)], src[at:stop])
		if out, at = out[:len(out)+written], at+read; at == stop {
			break
		}
		var size int
		var err *Error
		if out, size, err = c.step(out, src[at:]); err != nil {
			err.Offset = at
			return nil, at, err
		}
		at += size
	}
	return out, at, nil
}

// step converts the first character of src, whatever it is.
func (c *Converter) step(out, src []byte) (_ []byte, size int, _ *Error) {
	chars, size := c.read(src)
	if chars[0] == shiftOnly {
		return out, size, nil
	}
	if c.toWide != nil && c.toWide.hasPairs {
		pair, more, ahead := chars, 0, *c
		if chars[1] == 0 && size < len(src) {
			var next [2]rune
			next, more = ahead.read(src[size:])
			pair[1] = next[0]
		}
		if code, ok := c.rare[pair]; ok && pair[1] > 0 {
			return c.writeCode(out, code), size + more, nil
		}
	}
	for i, r := range chars {
		if i > 0 && r == 0 {
			break
		}
		var ok bool
		switch out, ok = c.write(out, r); {
		case ok:
		case c.substitutes:
			out, _ = c.write(out, c.substitute)
			c.substituted++
		case r == noChar:
			return nil, 0, &Error{Cause: Malformed, CCSID: c.fromCCSID, Char: rune(src[0])}
		default:
			return nil, 0, &Error{Cause: Unmappable, CCSID: c.toCCSID, Char: r}
		}
	}
	return out, size, nil
}

func (s scheme) little(encoding int) bool {
	return s == utf16Little || s == utf16Units && LittleEndian(encoding)
}

// skipMark returns the length of the byte-order mark to drop, and takes the source's byte order from it.
func (c *Converter) skipMark(src []byte) int {
	switch {
	case c.from == utf8Bytes && c.to != utf8Bytes && bytes.HasPrefix(src, []byte("\uFEFF")):
		return len("\uFEFF")
	case c.from >= utf16Units && (bytes.HasPrefix(src, []byte{0xFE, 0xFF}) || bytes.HasPrefix(src, []byte{0xFF, 0xFE})):
		c.srcLittle = src[0] == 0xFF
		return 2
	default:
		return 0
	}
}

// read returns the first character of src, or noChar, and its length. A few codes stand for two characters.
func (c *Converter) read(src []byte) (chars [2]rune, size int) {
	switch {
	case c.fromWide != nil:
		return c.readWide(src)
	case c.from < utf8Bytes:
		chars[0], size = c.chars[src[0]], 1
	case c.from == utf8Bytes:
		if chars[0], size = utf8.DecodeRune(src); chars[0] == utf8.RuneError && size == 1 {
			chars[0] = noChar
		}
	default:
		chars[0], size = c.readUTF16(src)
	}
	return chars, size
}

func (c *Converter) readUTF16(src []byte) (r rune, size int) {
	unit := func(b []byte) rune {
		if c.srcLittle {
			return rune(binary.LittleEndian.Uint16(b))
		}
		return rune(binary.BigEndian.Uint16(b))
	}
	if len(src) < 2 {
		return noChar, 1
	}
	if r = unit(src); !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(src) >= 4 {
		if r = utf16.DecodeRune(r, unit(src[2:])); r != utf8.RuneError {
			return r, 4
		}
	}
	return noChar, 2
}

// write appends r, if the target has it.
func (c *Converter) write(dst []byte, r rune) (out []byte, ok bool) {
	switch {
	case r == noChar:
		return dst, false
	case c.to == utf8Bytes:
		return utf8.AppendRune(dst, r), true
	case c.to >= utf16Units:
		if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
			dst, r = c.writeUnit(dst, high), low
		}
		return c.writeUnit(dst, r), true
	case int(r) < len(c.codes) && c.codes[r] != 0:
		return c.writeCode(dst, c.codes[r]), true
	}
	if code, ok := c.rare[[2]rune{r}]; ok {
		return c.writeCode(dst, code), true
	}
	return dst, false
}

func (c *Converter) writeUnit(dst []byte, unit rune) []byte {
	if c.dstLittle {
		return binary.LittleEndian.AppendUint16(dst, uint16(unit))
	}
	return binary.BigEndian.AppendUint16(dst, uint16(unit))
}
