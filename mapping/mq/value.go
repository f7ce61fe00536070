package mq

import (
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// carrier describes the usr folder.
var carrier = carry.Carrier{Holds: holds, Legal: legalName}

// dataTypes gives the dt attribute of each type that has one.
var dataTypes = [...]string{
	message.Bool: "boolean", message.Byte: "i1", message.Short: "i2", message.Int: "i4", message.Long: "i8",
	message.Float: "r4", message.Double: "r8", message.Bytes: "bin.hex", message.Char: "char", message.Described: "",
}

// typeOf returns the type of a dt attribute, or Absent.
func typeOf(dt string) message.Type {
	if dt == "" {
		return message.String
	}
	for t := message.Bool; t <= message.Bytes; t++ {
		if dataTypes[t] == dt {
			return t
		}
	}
	switch lower := strings.ToLower(dt); {
	case lower == "string":
		return message.String
	case lower == "int":
		return message.Long
	case lower != dt:
		return typeOf(lower)
	default:
		return message.Absent
	}
}

// holds reports whether a property's value has a form in a folder.
func holds(v message.Value) bool {
	t := v.Type()
	return holdsString(v) || t == message.Null || t != message.Char && dataTypes[t] != ""
}

// holdsString reports whether v is a string without the control characters that XML forbids.
func holdsString(v message.Value) bool {
	if v.Type() != message.String {
		return false
	}
	s, all := v.Str(), byte(0)
	for i := range len(s) {
		if c := s[i]; c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			return false
		}
		all |= s[i]
	}
	return all < utf8.RuneSelf || utf8.ValidString(s)
}

// legalName reports whether JMS takes name for a property's.
func legalName(name string) bool {
	for i, r := range name {
		if lower := r | 0x20; (lower < 'a' || lower > 'z') && r != '_' && r != '$' && (i == 0 || r < '0' || r > '9') && !unicode.IsLetter(r) {
			return false
		}
	}
	for _, word := range [...]string{"", "NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"} {
		if len(word) == len(name) && strings.EqualFold(word, name) {
			return false
		}
	}
	return true
}

// setValue gives e a value that has a form in a folder.
func setValue(e *rfh2.Element, v message.Value) {
	e.Type, e.Nil = dataTypes[v.Type()], v.Type() == message.Null
	switch v.Type() {
	case message.Bool:
		e.Value = "01"[v.Bits():][:1]
	case message.Bytes:
		e.Value = strings.ToUpper(hex.EncodeToString(v.Data()))
	default:
		e.Value = v.Text()
	}
}

// valueOf reads e's value as type t.
func valueOf(e *rfh2.Element, t message.Type) (v message.Value, err error) {
	switch {
	case e.Nil:
		return message.NullValue(), nil
	case t == message.String:
		return message.StringValue(e.Value), nil
	case t == message.Bytes:
		var raw []byte
		raw, err = hex.DecodeString(strings.TrimSpace(e.Value))
		v = message.BytesValue(raw)
	case t == message.Char:
		v, err = message.ParseValue(t, e.Value)
	default:
		v, err = message.ParseValue(t, strings.TrimSpace(e.Value))
	}
	if err != nil {
		return v, message.Faultf(rfh2.ReasonRFHString, "element %.80q at offset %d: not a valid %s", e.Name, e.Offset, t)
	}
	return v, nil
}
