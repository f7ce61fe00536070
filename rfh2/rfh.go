package rfh2

import (
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/codec"
)

var rfhLayout = layout{"MQRFH", "RFH", commonLength, commonNextAt, ReasonRFH}

// Pair is a name and its value in an MQRFH of version 1.
type Pair struct{ Name, Value string }

// Pairs returns the name/value string of an MQRFH, and nothing for other headers.
func (h Header) Pairs() ([]Pair, error) {
	c, ok := h.fields(FormatRFH, commonLength)
	if !ok {
		return nil, nil
	}
	var text string
	c.text("NameValueString", &text, len(h.Data)-commonLength)
	var pairs []Pair
	for rest := strings.TrimLeft(text, " "); rest != ""; {
		at := h.Offset + commonLength + len(text) - len(rest)
		var p Pair
		if p.Name, rest, ok = cutToken(rest); ok {
			p.Value, rest, ok = cutToken(rest)
		}
		if !ok {
			return nil, &Error{ReasonRFHString, "MQRFH NameValueString", at, "a name has no value, or a quote is not closed"}
		}
		pairs = append(pairs, p)
	}
	return pairs, nil
}

func cutToken(s string) (token, rest string, ok bool) {
	if !strings.HasPrefix(s, `"`) {
		token, rest, _ = strings.Cut(s, " ")
		return token, strings.TrimLeft(rest, " "), token != ""
	}
	for i := 1; i < len(s); i++ {
		if strings.HasPrefix(s[i:], `""`) {
			i++
		} else if s[i] == '"' {
			return strings.ReplaceAll(s[1:i], `""`, `"`), strings.TrimLeft(s[i+1:], " "), true
		}
	}
	return "", "", false
}

// AppendRFH writes an MQRFH of version 1 in the form own.
func AppendRFH(dst []byte, pairs []Pair, own, next Form) ([]byte, error) {
	var tokens []string
	for _, p := range pairs {
		tokens = append(tokens, quoteToken(p.Name), quoteToken(p.Value))
	}
	text := strings.Join(tokens, " ")
	length := len(text)
	if codec.IsEBCDIC(int(own.CCSID)) {
		length = utf8.RuneCountInString(text)
	}
	length += -length & 3
	c := commonWriter(&rfhLayout, dst, 1, commonLength+length, own, next)
	if strings.Contains(text, "\x00") {
		c.fail("NameValueString", c.at, "cannot hold a NUL")
	}
	c.text("NameValueString", &text, length)
	return c.data, c.err
}

func quoteToken(s string) string {
	if s != "" && !strings.ContainsAny(s, ` "`) {
		return s
	}
	return `"` + strings.ReplaceAll(s, `"`, `""`) + `"`
}
