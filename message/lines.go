package message

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine is the longest line of the JSON form: room for a large body in hexadecimal.
const MaxLine = 1 << 30

// LineReader reads messages in the JSON form, one a line. It passes over blank lines and a byte-order mark.
// It serves one goroutine at a time, and reads its input only during a call.
type LineReader struct {
	in   *bufio.Reader
	line int
}

// NewLineReader returns a reader of r.
func NewLineReader(r io.Reader) *LineReader { return &LineReader{in: bufio.NewReaderSize(r, 256<<10)} }

// Read waits for a message, and returns it with those whose lines have come whole by then, up to a bound.
// Messages that come with an error stand before it. The error is io.EOF at the end.
func (r *LineReader) Read() (batch []Message, err error) {
	const mostMessages = 1000
	if r.line == 0 {
		if err := r.followMark(); err != nil {
			return nil, err
		}
	}
	for err == nil && (len(batch) == 0 || len(batch) < mostMessages && r.hasLine()) {
		var line []byte
		if line, err = r.readLine(); len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		m, bad := ParseJSON(line)
		if bad != nil {
			return batch, fmt.Errorf("line %d, %w", r.line, bad)
		}
		batch = append(batch, m)
	}
	return batch, err
}

// followMark puts a decoder in the way only if the input may start with a byte-order mark.
func (r *LineReader) followMark() error {
	first, err := r.in.Peek(1)
	if err == nil && first[0] >= utf8.RuneSelf {
		r.in = bufio.NewReader(transform.NewReader(r.in, unicode.BOMOverride(transform.Nop)))
	}
	return err
}

func (r *LineReader) hasLine() bool {
	buffered, _ := r.in.Peek(r.in.Buffered()) // which reads nothing
	return bytes.IndexByte(buffered, '\n') >= 0
}

// readLine returns a line, which is valid until the next call.
func (r *LineReader) readLine() ([]byte, error) {
	r.line++
	var line []byte
	for {
		part, err := r.in.ReadSlice('\n')
		if line == nil && err == nil {
			return part, nil
		}
		line = append(line, part...)
		if len(line) > MaxLine && len(bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))) > MaxLine {
			return nil, fmt.Errorf("line %d is longer than %d bytes", r.line, MaxLine)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}
