package rfh2

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Element is one element of a folder, or of a map or stream body, which share the grammar.
type Element struct {
	Name  string
	Value string // unescaped
	Type  string // the dt attribute
	// Key is the name attribute of a map's entry, if Keyed.
	Key   string
	Keyed bool
	Nil   bool
	// Required says that the element, or one inside it, must not be dropped (MQPD_SUPPORT_REQUIRED).
	Required bool

	// Only a Reader sets the rest. A Group holds other elements, and has no Value.
	Group  bool
	Markup string // the whole element as it was written
	Offset int
}

// Append writes the element, in the spelling of IBM's JMS client. The Name and Type are not escaped.
func (e *Element) Append(dst []byte) []byte {
	dst = append(append(dst, '<'), e.Name...)
	if e.Keyed {
		dst = append(appendEscaped(append(dst, ` name="`...), e.Key, true), '"')
	}
	if e.Type != "" {
		dst = append(append(append(dst, " dt='"...), e.Type...), '\'')
	}
	if e.Nil {
		dst = append(dst, " xsi:nil='true'"...)
	}
	if e.Required {
		dst = append(dst, " sr='required'"...)
	}
	dst = appendEscaped(append(dst, '>'), e.Value, false)
	return append(append(append(dst, "</"...), e.Name...), '>')
}

// special marks what may need escaping. Comparing instead would branch one way for digits and another for letters.
var special = [256]bool{'&': true, '<': true, '>': true, '\r': true, '"': true, '\n': true, '\t': true}

func appendEscaped(dst []byte, s string, quoted bool) []byte {
	written := 0
	for i := range len(s) {
		var escape string
		switch c := s[i]; {
		case !special[c]:
			continue
		case c == '&':
			escape = "&amp;"
		case c == '<':
			escape = "&lt;"
		case c == '>':
			escape = "&gt;"
		case c == '\r': // IBM's reader, like XML's, would turn it into a line feed
			escape = "&#13;"
		case c == '"' && quoted:
			escape = "&quot;"
		case c == '\n' && quoted:
			escape = "&#10;"
		case c == '\t' && quoted:
			escape = "&#9;"
		default:
			continue
		}
		dst, written = append(append(dst, s[written:i]...), escape...), i+1
	}
	return append(dst, s[written:]...)
}

// unescape resolves entities and character references. An ampersand that starts neither stands for itself.
func unescape(s string) string {
	if strings.IndexByte(s, '&') < 0 {
		return s
	}
	out := make([]byte, 0, len(s))
	for {
		i := strings.IndexByte(s, '&')
		if i < 0 {
			return view(append(out, s...))
		}
		r, n := reference(s[i:])
		if utf16.IsSurrogate(r) { // Java writes each half of a pair by itself
			if low, m := reference(s[i+n:]); utf16.DecodeRune(r, low) != utf8.RuneError {
				r, n = utf16.DecodeRune(r, low), n+m
			}
		}
		out, s = utf8.AppendRune(append(out, s[:i]...), r), s[i+n:]
	}
}

// reference returns the character of the reference that starts s, and its length.
func reference(s string) (r rune, length int) {
	const longest = len("&#x0010FFFF;")
	name, _, closed := strings.Cut(s[:min(len(s), longest)], ";")
	if !closed {
		return '&', 1
	}
	for i, entity := range [...]string{"&amp", "&lt", "&gt", "&quot", "&apos"} {
		if name == entity {
			return rune(`&<>"'`[i]), len(name) + 1
		}
	}
	digits, numeric := strings.CutPrefix(name, "&#")
	base := 10
	if hex, ok := strings.CutPrefix(digits, "x"); ok {
		digits, base = hex, 16
	}
	if n, err := strconv.ParseUint(digits, base, 32); numeric && err == nil && n <= utf8.MaxRune {
		return rune(n), len(name) + 1
	}
	return '&', 1
}
