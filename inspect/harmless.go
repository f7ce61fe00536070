package inspect

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Harmless returns text as one line, in which the characters that a terminal would act on are spelled out.
func Harmless(text string) string { return harmless(text, "") }

func harmless(text, allowed string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(allowed, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// AppendHarmlessJSON also escapes the controls that JSON allows as they are, since a terminal acts on some.
func AppendHarmlessJSON(dst, json []byte) []byte {
	for _, r := range string(json) {
		if r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			dst = fmt.Appendf(dst, `\u%04x`, r)
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}

// Printable quotes a name that would not show, or would disturb a terminal or a table.
func Printable(name string) string {
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
