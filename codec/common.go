package codec

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

// The loops in this file convert the common characters quickly. Each stops at anything else, or when dst is nearly
// full, and leaves that character to Converter.step.

func (c *Converter) common(dst, src []byte) (written, read int) {
	switch {
	case c.from < utf8Bytes && c.to == utf8Bytes && c.fromWide == nil:
		written, read = c.bytesToUTF8(dst, src)
		n, at := c.toUTF8(dst[written:], src[read:])
		return written + n, read + at
	case c.from >= utf16Units && c.to == utf8Bytes:
		return c.unitsToUTF8(dst, src)
	case c.from < utf8Bytes && c.to == utf8Bytes:
		return c.toUTF8(dst, src)
	case c.from == utf8Bytes && c.to < utf8Bytes:
		return c.fromUTF8(dst, src)
	case c.from < utf16Units && c.to < utf16Units && !c.srcShifted && !c.dstShifted:
		n := c.direct.translate(dst, src)
		return n, n
	default:
		return 0, 0
	}
}

// notUTF8 stands in tables.utf8 for a byte that is no character. Its length is more than any 16 characters have.
const notUTF8 = 64 << 24

// bytesToUTF8 takes 16 characters at a time, with no branch for an accent. Each store overwrites the last one's excess.
func (t *tables) bytesToUTF8(dst, src []byte) (n, at int) {
	const step, most, room = 16, 63, 63 + 4
	n = t.direct.translate(dst, src)
	for at = n; at+step <= len(src) && n+room <= len(dst); at += step {
		s, d, size := (*[step]byte)(src[at:at+step]), (*[room]byte)(dst[n:n+room]), uint32(0)
		put := func(b byte) {
			char := t.utf8[b]
			binary.LittleEndian.PutUint32(d[size&most:], char)
			size += char >> 24
		}
		four := func(i int) { put(s[i]); put(s[i+1]); put(s[i+2]); put(s[i+3]) }
		four(0)
		four(4)
		four(8)
		four(12)
		if size > most {
			break
		}
		n += int(size)
	}
	return n, at
}

func (c *Converter) unitsToUTF8(dst, src []byte) (n, at int) {
	for ; at+2 <= len(src) && n+3 <= len(dst); at += 2 {
		unit := binary.BigEndian.Uint16(src[at:])
		if c.srcLittle {
			unit = bits.ReverseBytes16(unit)
		}
		if utf16.IsSurrogate(rune(unit)) {
			break
		}
		n += utf8.EncodeRune(dst[n:], rune(unit))
	}
	return n, at
}

func (c *Converter) toUTF8(dst, src []byte) (n, at int) {
	w, shifts := c.fromWide, c.fromWide != nil && c.from == ebcdicBytes
	for {
		if !c.srcShifted {
			run := c.direct.translate(dst[n:], src[at:])
			n, at = n+run, at+run
		}
		if at == len(src) || n+3 > len(dst) {
			return n, at
		}
		b := src[at]
		switch r := c.chars[b]; {
		case shifts && b|1 == ShiftIn:
			c.srcShifted = b == ShiftOut
			at++
		case c.srcShifted || r == noChar && w != nil && !shifts:
			pairs := w.doublesToUTF8(dst[n:], src[at:], shifts)
			if pairs == 0 {
				return n, at
			}
			n, at = n+3*pairs, at+2*pairs
		case r >= 0x800:
			dst[n], dst[n+1], dst[n+2] = 0xE0|byte(r>>12), 0x80|byte(r>>6)&0x3F, 0x80|byte(r)&0x3F
			n, at = n+3, at+1
		case r >= 0x80:
			dst[n], dst[n+1] = 0xC0|byte(r>>6), 0x80|byte(r)&0x3F
			n, at = n+2, at+1
		default:
			return n, at
		}
	}
}

// doublesToUTF8 converts characters of two bytes that take three in UTF-8, and counts them.
func (w *wideTable) doublesToUTF8(dst, src []byte, shifts bool) (count int) {
	lowest, decode := byte(0x80), w.decode
	if shifts {
		lowest = 0x40
	}
	for ; len(src) >= 2 && len(dst) >= 3 && src[0] >= lowest; src, dst, count = src[2:], dst[3:], count+1 {
		r := decode[uint16(src[0])<<8|uint16(src[1])]
		if uint32(r-0x800) >= 0x10000-0x800 {
			break
		}
		dst[0], dst[1], dst[2] = 0xE0|byte(r>>12), 0x80|byte(r>>6)&0x3F, 0x80|byte(r)&0x3F
	}
	return count
}

func (c *Converter) fromUTF8(dst, src []byte) (n, at int) {
	codes, shifts := c.codes, c.to == ebcdicBytes
	for at < len(src) {
		b := src[at]
		if b < 0x80 && !c.dstShifted {
			run := c.direct.translate(dst[n:], src[at:])
			if run == 0 {
				break
			}
			n, at = n+run, at+run
			continue
		}
		r, size := int(b), 1
		switch rest := src[at+1:]; {
		case b < 0x80:
		case b >= 0xC2 && b < 0xE0 && len(rest) > 0 && rest[0]&0xC0 == 0x80:
			r, size = r&0x1F<<6|int(rest[0]&0x3F), 2
		case b > 0xE0 && b < 0xF0 && len(rest) > 1 && rest[0]&0xC0 == 0x80 && rest[1]&0xC0 == 0x80:
			r, size = r&0x0F<<12|int(rest[0]&0x3F)<<6|int(rest[1]&0x3F), 3 // no page has a surrogate
		default:
			return n, at
		}
		if r >= len(codes) || codes[r] == 0 || n+3 > len(dst) {
			break
		}
		switch code := codes[r]; {
		case code <= 0xFF && !c.dstShifted:
			dst[n] = byte(code)
			n++
		case code > 0xFF && c.dstShifted, code >= 0x8000 && !shifts:
			dst[n], dst[n+1] = byte(code>>8), byte(code)
			n += 2
		default:
			n = len(c.writeCode(dst[:n], code))
		}
		at += size
	}
	return n, at
}

// directTable gives the target's byte for each source byte that is a whole character and stays one byte.
type directTable [256]uint16

const indirect = 0x100

// translate fills dst up to the first byte of src that is not direct. It may change up to seven bytes after that.
func (t *directTable) translate(dst, src []byte) (n int) {
	const step = 8
	size := min(len(dst), len(src))
	dst, src = dst[:size:size], src[:size:size]
	for ; n <= size-step; n += step {
		s, d := (*[step]byte)(src[n:n+step]), (*[step]byte)(dst[n:n+step])
		b0, b1, b2, b3 := t[s[0]], t[s[1]], t[s[2]], t[s[3]]
		d[0], d[1], d[2], d[3] = byte(b0), byte(b1), byte(b2), byte(b3)
		if b0|b1|b2|b3 >= indirect {
			break
		}
		b0, b1, b2, b3 = t[s[4]], t[s[5]], t[s[6]], t[s[7]]
		d[4], d[5], d[6], d[7] = byte(b0), byte(b1), byte(b2), byte(b3)
		if b0|b1|b2|b3 >= indirect {
			n += 4
			break
		}
	}
	for ; n < size && t[src[n]] != indirect; n++ {
		dst[n] = byte(t[src[n]])
	}
	return n
}
