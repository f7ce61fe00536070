// Package lines reads text as people save it, one line at a time.
package lines

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewScanner returns a scanner of lines of up to longest bytes. It follows a byte-order mark, and takes LF, CRLF or
// CR for a line end. Unlike bufio.ScanLines it does not search a long line again after each read.
func NewScanner(r io.Reader, longest int) *bufio.Scanner {
	s := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	s.Buffer(make([]byte, 64<<10), longest+len("\r\n"))
	searched := 0
	s.Split(func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		end := indexFrom(data[:indexFrom(data, searched, '\n')], searched, '\r')
		switch rest := data[end:]; {
		case end > longest:
			return 0, nil, fmt.Errorf("it is longer than %d bytes", longest)
		case len(data) == 0, !atEOF && (len(rest) == 0 || string(rest) == "\r"):
			searched = end
			return 0, nil, nil
		case bytes.HasPrefix(rest, []byte("\r\n")):
			advance = end + 2
		default:
			advance = min(end+1, len(data))
		}
		searched = 0
		return advance, data[:end], nil
	})
	return s
}

// indexFrom returns the first place of b from start on, or else len(data).
func indexFrom(data []byte, start int, b byte) int {
	if i := bytes.IndexByte(data[start:], b); i >= 0 {
		return start + i
	}
	return len(data)
}
