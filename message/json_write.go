package message

import (
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// AppendJSON appends the message's JSON form: one line, without its end.
func (m *Message) AppendJSON(dst []byte) []byte {
	dst = append(dst, '{')
	dst = appendFields(dst, "headers", m.Headers)
	dst = appendFields(dst, "properties", m.Properties)
	if m.Key != nil {
		dst = appendString(appendName(dst, "key"), View(m.Key))
	}
	return append(m.Body.appendJSON(dst), '}')
}

// String returns the value's JSON form.
func (v Value) String() string { return View(v.AppendJSON(nil)) }

func (b Body) appendJSON(dst []byte) []byte {
	if b.Kind != NoBody {
		dst = appendName(dst, b.Kind.String())
	}
	switch {
	case b.Kind == NoBody:
	case b.Kind == MapBody || b.Kind == StreamBody:
		dst = b.Value.appendContent(dst)
	case b.Value.Present():
		dst = append(b.Value.AppendJSON(append(dst, `{"value":`...)), '}')
	case b.Kind != TextBody:
		dst = appendHex(dst, b.Data)
	case b.Data == nil:
		dst = append(dst, "null"...)
	case b.IsUTF8():
		dst = appendString(dst, View(b.Data))
	default:
		dst = BytesValue(b.Data).AppendJSON(dst)
	}
	if b.CCSID != 0 && !b.IsUTF8() {
		dst = strconv.AppendInt(appendName(dst, "ccsid"), int64(b.CCSID), 10)
	}
	if b.Encoding != 0 {
		dst = strconv.AppendInt(appendName(dst, "encoding"), int64(b.Encoding), 10)
	}
	return dst
}

func appendFields(dst []byte, name string, fields Fields) []byte {
	if len(fields) == 0 {
		return dst
	}
	dst = append(appendName(dst, name), '{')
	for _, f := range fields {
		dst = f.Value.AppendJSON(appendName(dst, f.Name))
	}
	return append(dst, '}')
}

// AppendJSON appends the value's JSON form.
func (v Value) AppendJSON(dst []byte) []byte {
	switch {
	case v.Type() <= Null:
		return append(dst, "null"...)
	case v.Type() == Bool || v.Type() == Long || v.Type() == String && utf8.ValidString(v.data):
		return v.appendContent(dst)
	case v.Type() == Double && v.finite():
		text := v.Text()
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return append(dst, text...)
	default:
		return append(v.appendContent(appendName(append(dst, '{'), v.Type().String())), '}')
	}
}

// appendContent appends what stands after the type's name in a one-key object.
func (v Value) appendContent(dst []byte) []byte {
	switch v.Type() {
	case String, Symbol:
		return appendString(dst, v.data)
	case Bytes:
		return appendHex(dst, v.Data())
	case Char, UUID, Decimal32, Decimal64, Decimal128:
		return appendQuoted(dst, v.Text())
	case List, Described:
		return appendItems(dst, v.Items())
	case Array:
		return append(appendItems(appendName(append(dst, '{'), v.Element().String()), v.Items()), '}')
	case Map:
		return appendMap(dst, v.Items())
	case Float, Double:
		if !v.finite() {
			return appendQuoted(dst, v.Text())
		}
	}
	return append(dst, v.Text()...)
}

func (v Value) finite() bool { return !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0) }

func appendItems(dst []byte, items []Value) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = item.AppendJSON(dst)
	}
	return append(dst, ']')
}

// appendMap writes an object if every key can be an object's key, and else keys and values alternately.
func appendMap(dst []byte, pairs []Value) []byte {
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i].Type() != String || !utf8.ValidString(pairs[i].data) {
			return appendItems(dst, pairs)
		}
	}
	dst = append(dst, '{')
	for i := 0; i+1 < len(pairs); i += 2 {
		dst = pairs[i+1].AppendJSON(appendName(dst, pairs[i].data))
	}
	return append(dst, '}')
}

func appendName(dst []byte, name string) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(appendQuoted(dst, strings.ToValidUTF8(name, "\uFFFD")), ':')
}

// appendString keeps what is not UTF-8, which a JSON string cannot hold, as bytes.
func appendString(dst []byte, s string) []byte {
	if !utf8.ValidString(s) {
		return BytesValue(StringValue(s).Data()).AppendJSON(dst)
	}
	return appendQuoted(dst, s)
}

func appendHex(dst, b []byte) []byte { return append(hex.AppendEncode(append(dst, '"'), b), '"') }

func appendQuoted(dst []byte, s string) []byte {
	dst = append(dst, '"')
	for {
		n := plainLength(s)
		if dst = append(dst, s[:n]...); n == len(s) {
			return append(dst, '"')
		}
		if short := strings.IndexByte("\"\\\n\r\t", s[n]); short >= 0 {
			dst = append(dst, '\\', `"\nrt`[short])
		} else {
			dst = hex.AppendEncode(append(dst, `\u00`...), []byte{s[n]})
		}
		s = s[n+1:]
	}
}
