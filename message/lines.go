package message

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine is the longest line of the JSON form: room for a large body in hexadecimal.
const MaxLine = 1 << 30

// LineReader reads messages in the JSON form, one a line. It passes over blank lines and a byte-order mark.
type LineReader struct {
	in   *bufio.Reader
	line int
}

// NewLineReader returns a reader of r.
func NewLineReader(r io.Reader) *LineReader {
	return &LineReader{in: bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
}

// Read waits for a message, and returns it with those that follow without waiting, up to a bound.
// Messages that come with an error stand before it. The error is io.EOF at the end.
func (r *LineReader) Read() ([]Message, error) {
	const mostMessages, mostBytes = 1000, 4 << 20
	var batch []Message
	for size := 0; len(batch) == 0 || r.in.Buffered() > 0 && len(batch) < mostMessages && size < mostBytes; {
		r.line++
		line, err := r.readLine()
		if len(bytes.TrimSpace(line)) > 0 {
			m, err := ParseJSON(line)
			if err != nil {
				return batch, fmt.Errorf("line %d, %w", r.line, err)
			}
			batch, size = append(batch, m), size+len(line)
		}
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}

func (r *LineReader) readLine() ([]byte, error) {
	var line []byte
	for {
		part, err := r.in.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > MaxLine && len(bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))) > MaxLine {
			return nil, fmt.Errorf("line %d is longer than %d bytes", r.line, MaxLine)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}
