package inspect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Harmless returns text as one line, in which the characters that a terminal would act on are spelled out.
func Harmless(text string) string { return harmless(text, "") }

func isPrintableASCII(b byte) bool { return b >= ' ' && b <= '~' }

func harmless(text, allowed string) string {
	plain := 0
	for plain < len(text) && isPrintableASCII(text[plain]) {
		plain++
	}
	if plain == len(text) {
		return text
	}
	var out strings.Builder
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD"): // which byte it is may be why the message failed
			fmt.Fprintf(&out, `\x%02x`, text[i])
		case unicode.IsGraphic(r) || strings.ContainsRune(allowed, r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// AppendHarmlessJSON also escapes the controls that JSON allows as they are, since a terminal acts on some.
func AppendHarmlessJSON(dst, json []byte) []byte {
	for {
		plain := slices.IndexFunc(json, func(b byte) bool { return b > '~' })
		if plain < 0 {
			return append(dst, json...)
		}
		r, size := utf8.DecodeRune(json[plain:])
		if dst, json = append(dst, json[:plain]...), json[plain+size:]; unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			dst = fmt.Appendf(dst, `\u%04x`, r)
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
}

// Printable quotes a name that would not show, or would disturb a terminal or a table.
func Printable(name string) string {
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
