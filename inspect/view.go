package inspect

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

func appendRows(dst []byte, rows [][2]string) []byte {
	for _, row := range rows {
		dst = append(append(dst, strings.TrimRight(harmless(fmt.Sprintf("  %-24s %s", row[0], row[1]), ""), " ")...), '\n')
	}
	return dst
}

// rows returns each field's name and value.
func (s structure) rows() (rows [][2]string) {
	for _, field := range s.fields {
		switch value := field.value.(type) {
		case int32:
			rows = append(rows, [2]string{field.name, named(field.name, value)})
		case []string:
			for _, text := range value {
				rows = append(rows, [2]string{strings.TrimSuffix(field.name, "s"), text})
			}
		default:
			rows = append(rows, [2]string{field.name, fmt.Sprint(value)})
		}
	}
	return rows
}

func jmsRows(fields message.Fields) (rows [][2]string) {
	for _, field := range fields {
		value := field.Value.String()
		if n, ok := field.Value.Int(); ok && meanings[field.Name] != nil {
			value = named(field.Name, int32(n))
		}
		rows = append(rows, [2]string{field.Name, value})
	}
	return rows
}

func appendText(dst []byte, f *finding) []byte {
	for _, s := range f.structures {
		dst = fmt.Appendf(dst, "%s at offset %d\n", harmless(s.name, ""), s.offset)
		dst = appendRows(dst, s.rows())
		dst = append(dst, '\n')
	}
	if f.message == nil {
		dst = fmt.Appendf(dst, "Stopped: %s\n\nThe rest, from offset %d: %d bytes\n", harmless(f.err.Error(), ""), f.restAt, len(f.rest))
		return append(appendHex(dst, f.rest, f.restForm), '\n')
	}
	m := bridge.Readable(f.message)
	if fields := slices.Concat(m.Headers, m.Properties); len(fields) > 0 {
		dst = appendRows(append(dst, "JMS\n"...), jmsRows(fields))
		dst = append(dst, '\n')
	}
	dst = fmt.Appendf(dst, "Body at offset %d: %s, %d bytes, CCSID %d\n", f.restAt, m.Body.Kind, len(f.rest), f.restForm.CCSID)
	switch {
	case m.Body.Value.Present():
		dst = append(append(dst, harmless(m.Body.Value.String(), "")...), '\n')
	case m.Body.IsUTF8():
		dst = append(append(dst, harmless(strings.ReplaceAll(string(m.Body.Data), "\r\n", "\n"), "\n\t")...), '\n')
	default:
		dst = appendHex(dst, f.rest, f.restForm)
	}
	return append(dst, '\n')
}

// appendHex writes bytes in hexadecimal, beside the characters that they are in the form's CCSID.
func appendHex(dst, data []byte, form rfh2.Form) []byte {
	const perLine = 16
	var chars [256]byte
	for b := range chars {
		text, _, _ := codec.Convert(nil, []byte{byte(b)}, codec.Charset{CCSID: int(form.CCSID)}, codec.Charset{CCSID: codec.UTF8}, codec.Options{})
		if !codec.Known(int(form.CCSID)) {
			text = []byte{byte(b)}
		}
		if chars[b] = '.'; len(text) == 1 && text[0] >= ' ' && text[0] <= '~' {
			chars[b] = text[0]
		}
	}
	for at := 0; at < len(data); at += perLine {
		line := data[at:min(len(data), at+perLine)]
		dst = fmt.Appendf(dst, "  %08x  % -47x  |", at, line)
		for _, b := range line {
			dst = append(dst, chars[b])
		}
		dst = append(dst, "|\n"...)
	}
	return dst
}

func quoted(text string) string {
	return message.StringValue(strings.ToValidUTF8(text, "\uFFFD")).String()
}

func appendJSON(dst []byte, f *finding) []byte { return AppendHarmlessJSON(dst, appendObject(nil, f)) }

// appendObject writes the message's JSON form, with its MQMD and headers under "mq".
func appendObject(dst []byte, f *finding) []byte {
	if f.message == nil {
		dst = fmt.Appendf(dst, `{"error":%s,"rest":"%s",`, quoted(f.err.Error()), hex.EncodeToString(f.rest))
	} else if dst = bridge.Readable(f.message).AppendJSON(dst); dst[len(dst)-2] == '{' {
		dst = dst[:len(dst)-1]
	} else {
		dst[len(dst)-1] = ','
	}
	var structures []string
	for _, s := range f.structures {
		members := []string{`"structure":` + quoted(s.name), `"at":` + strconv.Itoa(s.offset)}
		for _, field := range s.fields {
			members = append(members, `"`+field.name+`":`+jsonValue(field.value))
		}
		structures = append(structures, "{"+strings.Join(members, ",")+"}")
	}
	return fmt.Appendf(dst, "\"mq\":[%s]}\n", strings.Join(structures, ","))
}

func jsonValue(value any) string {
	switch value := value.(type) {
	case int32:
		return strconv.Itoa(int(value))
	case []string:
		var texts []string
		for _, text := range value {
			texts = append(texts, quoted(text))
		}
		return "[" + strings.Join(texts, ",") + "]"
	default:
		return quoted(fmt.Sprint(value))
	}
}
