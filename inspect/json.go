package inspect

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// writeJSON is a view.
func writeJSON(w *bufio.Writer, f *finding) {
	line := appendObject(w.AvailableBuffer(), f)
	if slices.ContainsFunc(line, func(b byte) bool { return b > '~' }) {
		line = AppendHarmlessJSON(make([]byte, 0, len(line)), line)
	}
	_, _ = w.Write(line)
}

// appendObject writes the message's JSON form, with its MQMD and headers under "mq".
func appendObject(dst []byte, f *finding) []byte {
	if f.message == nil {
		dst = appendQuoted(append(dst, `{"error":`...), f.err.Error())
		dst = append(hex.AppendEncode(append(dst, `,"rest":"`...), f.rest), `",`...)
	} else if dst = bridge.Readable(f.message).AppendJSON(dst); dst[len(dst)-2] == '{' {
		dst = dst[:len(dst)-1]
	} else {
		dst[len(dst)-1] = ','
	}
	return append(appendList(append(dst, `"mq":`...), f.structures, appendStructure), "}\n"...)
}

func appendStructure(dst []byte, s structure) []byte {
	dst = appendQuoted(append(dst, `{"structure":`...), s.name)
	dst = strconv.AppendInt(append(dst, `,"at":`...), int64(s.offset), 10)
	for _, field := range s.fields {
		dst = append(append(append(dst, `,"`...), field.name...), `":`...)
		switch value := field.value.(type) {
		case int32:
			dst = strconv.AppendInt(dst, int64(value), 10)
		case []string:
			dst = appendList(dst, value, appendQuoted)
		case string:
			dst = appendQuoted(dst, value)
		default:
			dst = appendQuoted(dst, fmt.Sprint(value))
		}
	}
	return append(dst, '}')
}

func appendList[T any](dst []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, item)
	}
	return append(dst, ']')
}

func appendQuoted(dst []byte, text string) []byte {
	return message.StringValue(strings.ToValidUTF8(text, "\uFFFD")).AppendJSON(dst)
}
