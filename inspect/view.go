package inspect

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// view shows one message. A failure to write stays with the writer.
type view func(*bufio.Writer, *finding)

func appendRows(dst []byte, rows [][2]string) []byte {
	const blanks = "                        " // as wide as the column of names
	for _, row := range rows {
		line := "  " + row[0] + blanks[min(len(blanks), utf8.RuneCountInString(row[0])):] + " " + row[1]
		dst = append(append(dst, strings.TrimRight(harmless(line, ""), " ")...), '\n')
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
		// An application's own Expiry or Reason is not MQ's.
		if n, ok := field.Value.Int(); ok && n == int64(int32(n)) && strings.HasPrefix(field.Name, "JMS_IBM_") && meanings[field.Name] != nil {
			value = named(field.Name, int32(n))
		}
		rows = append(rows, [2]string{field.Name, value})
	}
	return rows
}

// writeText is a view.
func writeText(w *bufio.Writer, f *finding) {
	text, inHex := appendText(w.AvailableBuffer(), f)
	if _, _ = w.Write(text); inHex {
		writeHex(w, f.rest, f.restForm)
	}
	_ = w.WriteByte('\n')
}

// appendText leaves out a rest that is to be shown in hexadecimal, which takes five times its size.
func appendText(dst []byte, f *finding) (_ []byte, inHex bool) {
	for _, s := range f.structures {
		dst = fmt.Appendf(dst, "%s at offset %d\n", harmless(s.name, ""), s.offset)
		dst = appendRows(dst, s.rows())
		dst = append(dst, '\n')
	}
	if f.message == nil {
		dst = fmt.Appendf(dst, "Stopped: %s\n\nThe rest, from offset %d: %d bytes\n", harmless(f.err.Error(), ""), f.restAt, len(f.rest))
		return dst, true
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
		return dst, true
	}
	return dst, false
}

// writeHex writes bytes in hexadecimal, beside the characters that they are in the form's CCSID.
func writeHex(w io.Writer, data []byte, form rfh2.Form) {
	const perLine, digits = 16, "0123456789abcdef"
	chars := charactersOf(int(form.CCSID))
	var dst []byte
	for at := 0; at < len(data); at += perLine {
		line := data[at:min(len(data), at+perLine)]
		dst = fmt.Appendf(dst[:0], "  %08x  ", at)
		for _, b := range line {
			dst = append(dst, digits[b>>4], digits[b&15], ' ')
		}
		dst = append(append(dst, strings.Repeat(" ", 3*(perLine-len(line)))...), " |"...)
		for _, b := range line {
			dst = append(dst, chars[b])
		}
		dst = append(dst, "|\n"...)
		_, _ = w.Write(dst) // the writer keeps its error
	}
}

var characterTables sync.Map // by CCSID, of those that are known

// charactersOf returns the printable ASCII character that each byte is in a CCSID, or else a dot.
func charactersOf(ccsid int) *[256]byte {
	if !codec.Known(ccsid) {
		ccsid = codec.UTF8
	}
	if chars, ok := characterTables.Load(ccsid); ok {
		return chars.(*[256]byte)
	}
	var chars [256]byte
	for b := range chars {
		text, _, _ := codec.Convert(nil, []byte{byte(b)}, codec.Charset{CCSID: ccsid}, codec.Charset{CCSID: codec.UTF8}, codec.Options{})
		if chars[b] = '.'; len(text) == 1 && isPrintableASCII(text[0]) {
			chars[b] = text[0]
		}
	}
	characterTables.Store(ccsid, &chars)
	return &chars
}
