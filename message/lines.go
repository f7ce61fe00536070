package message

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine is the longest line of the JSON form: room for a large body in hexadecimal.
const MaxLine = 1 << 30

// LineReader reads messages in the JSON form, one a line. It passes over blank lines and a byte-order mark.
//
// So that messages gather while its caller is busy, it reads ahead on a goroutine, which ends with a full batch or an
// error. A read of the input may thus be under way between calls.
type LineReader struct {
	in   *bufio.Reader
	line int

	mu      sync.Mutex // guards the rest
	arrived sync.Cond
	batch   []Message
	size    int
	err     error
	filling bool
}

// NewLineReader returns a reader of r.
func NewLineReader(r io.Reader) *LineReader {
	lines := &LineReader{in: bufio.NewReader(transform.NewReader(bufio.NewReaderSize(r, 64<<10), unicode.BOMOverride(transform.Nop)))}
	lines.arrived.L = &lines.mu
	return lines
}

// Read waits for a message, and returns all that have come, up to a bound. It serves one goroutine at a time.
// Messages that come with an error stand before it. The error is io.EOF at the end.
func (r *LineReader) Read() (batch []Message, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.batch) == 0 && r.err == nil {
		r.resume()
		r.arrived.Wait()
	}
	if batch, err, r.batch, r.size, r.err = r.batch, r.err, nil, 0, nil; err == nil {
		r.resume()
	}
	return batch, err
}

func (r *LineReader) resume() {
	if !r.filling {
		r.filling = true
		go func() {
			for r.addLine() {
			}
		}()
	}
}

// addLine waits for a line, and reports whether to go on to the next.
func (r *LineReader) addLine() bool {
	const mostMessages, mostBytes = 1000, 4 << 20
	r.line++
	line, err := r.readLine()
	var m Message
	found := len(bytes.TrimSpace(line)) > 0
	if found {
		var bad error
		if m, bad = ParseJSON(line); bad != nil {
			found, err = false, fmt.Errorf("line %d, %w", r.line, bad)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if found {
		r.batch, r.size = append(r.batch, m), r.size+len(line)
	}
	r.err, r.filling = err, err == nil && len(r.batch) < mostMessages && r.size < mostBytes
	r.arrived.Signal()
	return r.filling
}

// readLine returns a line, which is valid until the next call.
func (r *LineReader) readLine() ([]byte, error) {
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
