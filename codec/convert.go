package codec

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"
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
	c, err := converterFor(from.CCSID, to.CCSID, o.Newline)
	if err != nil {
		return dst, 0, err
	}
	at, srcOrder := c.start(src, from.Encoding)
	dstOrder := c.to.order(to.Encoding)
	out = slices.Grow(dst, len(src))
	for {
		if c.to < utf16Units && c.from < utf16Units {
			out = slices.Grow(out, len(src)-at)
			n := c.direct.translate(out[len(out):cap(out)], src[at:])
			out, at = out[:len(out)+n], at+n
		}
		if at == len(src) {
			return out, substituted, nil
		}
		r, size := c.read(src[at:], srcOrder)
		var ok bool
		if out, ok = c.write(out, r, dstOrder); !ok {
			switch {
			case o.Substitute:
				out, _ = c.write(out, c.substitute, dstOrder)
				substituted++
			case r == noChar:
				return dst, 0, &Error{Malformed, from.CCSID, at, rune(src[at])}
			default:
				return dst, 0, &Error{Unmappable, to.CCSID, at, r}
			}
		}
		at += size
	}
}

const (
	undefined = utf8.RuneError // in a byteTable
	noChar    = -1
	sub       = 0x1A
)

// converter holds the tables for one pair of pages under one newline rule.
type converter struct {
	from, to   scheme
	direct     directTable
	chars      [256]rune     // of a single-byte source
	bytes      map[rune]byte // of a single-byte target
	substitute rune
}

// converters keeps each converter from its first use on.
var converters sync.Map

func converterFor(fromCCSID, toCCSID int, newline Newline) (*converter, error) {
	key := [...]int{fromCCSID, toCCSID, int(newline)}
	cached, _ := converters.Load(key)
	if c, ok := cached.(*converter); ok {
		return c, nil
	}
	from, to := pageOf(fromCCSID), pageOf(toCCSID)
	if from == nil {
		return nil, &Error{Cause: UnknownSource, CCSID: fromCCSID}
	}
	if to == nil {
		return nil, &Error{Cause: UnknownTarget, CCSID: toCCSID}
	}
	c := newConverter(from, to, newline)
	converters.Store(key, c)
	return c, nil
}

func newConverter(from, to *page, newline Newline) *converter {
	if from.scheme == to.scheme {
		newline = Table
	}
	c := &converter{from: from.scheme, to: to.scheme, substitute: utf8.RuneError}
	if from.table != nil {
		c.chars = from.characters(newline)
		if from.scheme == ebcdicBytes && newline == NLToLF {
			c.chars[ebcdicNL] = '\n'
		}
	}
	if to.table != nil {
		c.substitute, c.bytes = sub, map[rune]byte{}
		for b, r := range to.characters(newline) {
			c.bytes[r] = byte(b)
		}
		delete(c.bytes, noChar)
	}
	for b := range c.direct {
		c.direct[b] = indirect
		r, _ := c.read([]byte{byte(b)}, binary.BigEndian)
		if out, ok := c.write(nil, r, binary.BigEndian); ok && len(out) == 1 {
			c.direct[b] = uint16(out[0])
		}
	}
	return c
}

func (p *page) characters(newline Newline) (chars [256]rune) {
	for b := range chars {
		if chars[b] = p.table.DecodeByte(byte(b)); chars[b] == undefined {
			chars[b] = noChar
		}
	}
	if p.scheme == ebcdicBytes && newline == Swap {
		chars[ebcdicNL], chars[ebcdicLF] = '\n', nextLine
	}
	return chars
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

func (s scheme) order(encoding int) byteOrder {
	if s == utf16Little || s == utf16Units && LittleEndian(encoding) {
		return binary.LittleEndian
	}
	return binary.BigEndian
}

// start returns the length of the byte-order mark to drop, and the source's byte order.
func (c *converter) start(src []byte, encoding int) (int, byteOrder) {
	switch {
	case c.from == utf8Bytes && c.to != utf8Bytes && bytes.HasPrefix(src, []byte("\uFEFF")):
		return len("\uFEFF"), nil
	case c.from >= utf16Units && bytes.HasPrefix(src, []byte{0xFE, 0xFF}):
		return 2, binary.BigEndian
	case c.from >= utf16Units && bytes.HasPrefix(src, []byte{0xFF, 0xFE}):
		return 2, binary.LittleEndian
	default:
		return 0, c.from.order(encoding)
	}
}

// read returns the first character of src, or noChar, and its length.
func (c *converter) read(src []byte, order byteOrder) (r rune, size int) {
	switch c.from {
	case asciiBytes, ebcdicBytes:
		return c.chars[src[0]], 1
	case utf8Bytes:
		if r, size = utf8.DecodeRune(src); r == utf8.RuneError && size == 1 {
			return noChar, 1
		}
		return r, size
	default:
		if len(src) < 2 {
			return noChar, 1
		}
		if r = rune(order.Uint16(src)); !utf16.IsSurrogate(r) {
			return r, 2
		}
		if len(src) >= 4 {
			if r = utf16.DecodeRune(r, rune(order.Uint16(src[2:]))); r != utf8.RuneError {
				return r, 4
			}
		}
		return noChar, 2
	}
}

// write appends r, if the target has it.
func (c *converter) write(dst []byte, r rune, order byteOrder) (out []byte, ok bool) {
	switch {
	case r == noChar:
		return dst, false
	case c.to == utf8Bytes:
		return utf8.AppendRune(dst, r), true
	case c.to >= utf16Units:
		if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
			dst, r = order.AppendUint16(dst, uint16(high)), low
		}
		return order.AppendUint16(dst, uint16(r)), true
	default:
		if b, found := c.bytes[r]; found {
			return append(dst, b), true
		}
		return dst, false
	}
}

// directTable gives the target's byte for each source byte that is a whole character and stays one byte.
type directTable [256]uint16

const indirect = 0x100

// translate fills dst, which is at least as long as src, up to the first byte that is not direct.
func (t *directTable) translate(dst, src []byte) (n int) {
	const step = 8
	dst = dst[:len(src)]
	for ; n+step <= len(src); n += step {
		s, d := (*[step]byte)(src[n:]), (*[step]byte)(dst[n:])
		b0, b1, b2, b3 := t[s[0]], t[s[1]], t[s[2]], t[s[3]]
		d[0], d[1], d[2], d[3] = byte(b0), byte(b1), byte(b2), byte(b3)
		b4, b5, b6, b7 := t[s[4]], t[s[5]], t[s[6]], t[s[7]]
		d[4], d[5], d[6], d[7] = byte(b4), byte(b5), byte(b6), byte(b7)
		if (b0|b1|b2|b3|b4|b5|b6|b7)&indirect != 0 {
			break
		}
	}
	for ; n < len(src) && t[src[n]] != indirect; n++ {
		dst[n] = byte(t[src[n]])
	}
	return n
}
