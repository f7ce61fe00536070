package copybook

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/crossmq/crossmq/codec"
)

func (p *page) appendBlanks(dst []byte, n int) []byte { return fill(dst, p.blank, n) }

func fill(dst, blank []byte, n int) []byte {
	dst = slices.Grow(dst, n)[:len(dst)+n]
	tail := dst[len(dst)-n:]
	for i := range tail {
		tail[i] = blank[i&(len(blank)-1)]
	}
	return dst
}

func (p *page) isBlank(b []byte) bool { return bytes.Count(b, p.blank)*len(p.blank) == len(b) }

// appendUTF8 appends the text of a field, without its padding.
func (p *page) appendUTF8(dst, b []byte, f *item) (out []byte, substituted int, err error) {
	padding := " "
	if f.kind == doubleText {
		if padding = "\u3000"; p.ebcdic {
			b = append([]byte{codec.ShiftOut}, b...)
		}
	}
	if out, substituted, err = p.decode.Append(dst, b); err != nil {
		return dst, 0, err
	}
	if value := out[len(dst):]; f.justified {
		return append(out[:len(dst)], bytes.TrimLeft(value, padding)...), substituted, nil
	}
	return out[:len(dst)+len(bytes.TrimRight(out[len(dst):], padding))], substituted, nil
}

// appendQuoted appends the text of a field as a JSON string.
func (p *page) appendQuoted(dst, b []byte, f *item) (out []byte, substituted int, err error) {
	if f.kind == text && !f.justified && len(p.blank) == 1 {
		value, blank := b, p.blank[0]
		for len(value) > 0 && value[len(value)-1] == blank {
			value = value[:len(value)-1]
		}
		if out, ok := translate(append(dst, '"'), value, &p.plain); ok {
			return append(out, '"'), 0, nil
		}
	}
	if out, substituted, err = p.appendUTF8(dst, b, f); err != nil {
		return dst, 0, err
	}
	// The quoted form is built behind the text, and then takes its place.
	end := len(out)
	out = append(out, '"')
	for _, char := range out[len(dst):end] {
		const hexDigits = "0123456789abcdef"
		switch {
		case char == '"' || char == '\\':
			out = append(out, '\\', char)
		case char < ' ':
			out = append(out, '\\', 'u', '0', '0', hexDigits[char>>4], hexDigits[char&0xF])
		default:
			out = append(out, char)
		}
	}
	return append(append(out[:len(dst)], out[end:]...), '"'), substituted, nil
}

// translate appends the table's entry for each byte, if none is zero.
func translate(dst, src []byte, table *[256]byte) (out []byte, ok bool) {
	out = slices.Grow(dst, len(src))[:len(dst)+len(src)]
	tail := out[len(dst):][:len(src)]
	for i, b := range src {
		if tail[i] = table[b]; tail[i] == 0 {
			return dst, false
		}
	}
	return out, true
}

// appendField appends a whole field that holds a UTF-8 text.
func (p *page) appendField(dst, value []byte, f *item) (out []byte, substituted int, err error) {
	out, ok := translate(dst, value, &p.encoded)
	if !ok {
		out, substituted, err = p.encode.Append(dst, value)
		if (err != nil || substituted > 0) && !norm.NFC.IsNormal(value) { // a page may have a letter, but not its accent alone
			out, substituted, err = p.encode.Append(dst, norm.NFC.Bytes(value))
		}
		if err != nil {
			return dst, 0, err
		}
	}
	blank := p.blank
	if f.kind == doubleText {
		blank = p.doubleBlank
		doubles := out[len(dst):]
		if p.ebcdic && len(doubles) > 0 {
			doubles = bytes.TrimSuffix(bytes.TrimPrefix(doubles, []byte{codec.ShiftOut}), []byte{codec.ShiftIn})
			ok = len(doubles) == len(out)-len(dst)-2 && !bytes.Contains(doubles, []byte{codec.ShiftIn})
		} else {
			ok = len(doubles) == 2*utf8.RuneCount(value)
		}
		if !ok {
			return dst, 0, errors.New("it has a character that is not of two bytes")
		}
		out = append(out[:len(dst)], doubles...)
	}
	room := f.size - (len(out) - len(dst))
	switch {
	case room < 0:
		return dst, 0, fmt.Errorf("the text takes %d bytes, and the field has %d", f.size-room, f.size)
	case f.justified:
		return slices.Insert(out, len(dst), fill(nil, blank, room)...), substituted, nil
	default:
		return fill(out, blank, room), substituted, nil
	}
}
