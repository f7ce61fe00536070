package dump

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/crossmq/crossmq/codec/lines"
	"github.com/crossmq/crossmq/rfh2"
)

// MaxText is the most text that one message may take: room for a large body in hexadecimal.
const MaxText = 1 << 30

// Error is a fault in the text of one message. The next can still be read.
type Error struct {
	Line int
	Err  error
	// Text holds all of the message's lines.
	Text []byte
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

// Reader reads the messages of a dump. It passes over a byte-order mark, and takes LF, CRLF or CR for a line end.
type Reader struct {
	lines   *bufio.Scanner
	line    int
	pending bool // the scanner's line starts the next message
	initial []byte
	text    []byte
}

// NewReader returns a reader of r.
func NewReader(r io.Reader) *Reader {
	md := rfh2.NewMD()
	initial, _ := md.Append(nil, plain)
	return &Reader{lines: lines.NewScanner(r, MaxText), initial: initial}
}

// draft is a message that is being read.
type draft struct {
	bytes            []byte
	given            [len(fields)]bool
	started, hasData bool
}

// Read returns the next message, which the caller owns, or io.EOF. With an *Error it returns what preceded the fault.
func (r *Reader) Read() ([]byte, error) {
	d := draft{bytes: slices.Clone(r.initial)}
	var fault *Error
	last := 0
	for r.text = r.text[:0]; r.pending || r.scan(); {
		line := r.lines.Bytes()
		content := skipBlanks(line)
		if r.pending = false; len(bytes.TrimSpace(bytes.TrimSuffix(content, []byte{0x1A}))) == 0 || content[0] == '*' {
			continue
		}
		if r.pending = d.endsAt(content); r.pending {
			break
		}
		if r.text, last = append(append(r.text, line...), '\n'), r.line; len(r.text) > MaxText {
			return nil, fmt.Errorf("line %d: the message is longer than %d bytes", r.line, MaxText)
		}
		before := d.bytes
		if err := d.add(content); fault != nil {
			d.bytes = before
		} else if err != nil {
			d.bytes, fault = before, &Error{Line: r.line, Err: err}
		}
	}
	switch err := r.lines.Err(); {
	case err != nil:
		return nil, fmt.Errorf("line %d: %w", r.line, err)
	case !d.started:
		return nil, io.EOF
	case !d.hasData:
		fault = cmp.Or(fault, &Error{Line: last, Err: errors.New("the message has no data line; an empty one is X alone")})
	}
	if fault != nil {
		fault.Text = slices.Clone(r.text)
		return r.finish(d.bytes), fault
	}
	return r.finish(d.bytes), nil
}

func (r *Reader) scan() bool {
	r.line++
	return r.lines.Scan()
}

// finish shortens a descriptor of version 1, unless it has fields of version 2.
func (r *Reader) finish(message []byte) []byte {
	version := message[4:8]
	switch {
	case binary.BigEndian.Uint32(version) != 1:
		return message
	case bytes.Equal(message[rfh2.MD1Length:rfh2.MD2Length], r.initial[rfh2.MD1Length:]):
		return slices.Delete(message, rfh2.MD1Length, rfh2.MD2Length)
	default:
		binary.BigEndian.PutUint32(version, 2)
		return message
	}
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func skipBlanks(line []byte) []byte {
	for len(line) > 0 && isBlank(line[0]) {
		line = line[1:]
	}
	return line
}

// tagOf returns a line's letter in upper case, or 0.
func tagOf(line []byte) (tag byte, rest []byte) {
	if len(line) > 1 && !isBlank(line[1]) {
		return 0, nil
	}
	return line[0] &^ 0x20, line[min(2, len(line)):]
}

// attribute returns the place in fields of the key that starts rest, or -1, and what follows the key.
func attribute(rest []byte) (index int, value []byte) {
	if rest = skipBlanks(rest); len(rest) < 3 || len(rest) > 3 && !isBlank(rest[3]) {
		return -1, nil
	}
	key := [...]byte{rest[0] &^ 0x20, rest[1] &^ 0x20, rest[2] &^ 0x20} // in upper case
	return slices.IndexFunc(fields[:], func(f field) bool { return f.key == string(key[:]) }), rest[min(4, len(rest)):]
}

// endsAt reports whether the line starts another message.
func (d *draft) endsAt(line []byte) bool {
	switch tag, rest := tagOf(line); tag {
	case 'N':
		return d.started
	case 'A':
		i, _ := attribute(rest)
		return d.hasData || i >= 0 && d.given[i]
	default:
		return false
	}
}

func (d *draft) add(line []byte) (err error) {
	d.started = true
	tag, rest := tagOf(line)
	switch tag {
	case 'N':
		return nil
	case 'A':
		i, value := attribute(rest)
		if i < 0 {
			return errors.New("after A comes the key of an MQMD field, such as CCS")
		}
		d.given[i] = true
		return fields[i].set(d.bytes, value)
	case 'X':
		digits, column, _ := bytes.Cut(rest, []byte("<"))
		if d.bytes, err = hex.AppendDecode(d.bytes, bytes.TrimSpace(digits)); err != nil || column != nil && !bytes.Contains(column, []byte(">")) {
			err = errors.New("after X come pairs of hexadecimal digits, and at most a <text> column")
		}
	case 'S':
		d.bytes, err = appendQuoted(d.bytes, bytes.TrimSpace(rest))
	case 'T':
		d.bytes = append(append(d.bytes, rest...), '\n')
	default:
		return errors.New("a line of a dump starts with A, N, X, S, T or *")
	}
	d.hasData = true
	return err
}

func appendQuoted(dst, quoted []byte) ([]byte, error) {
	for i := 1; i < len(quoted) && quoted[0] == '"'; i++ {
		if quoted[i] == '"' {
			if i == len(quoted)-1 {
				return dst, nil
			}
			break
		}
		if quoted[i] == '~' && i+1 < len(quoted) && (quoted[i+1] == '"' || quoted[i+1] == '~') {
			i++
		}
		dst = append(dst, quoted[i])
	}
	return dst, errors.New(`after S comes one text in quotes, with ~" for a quote`)
}
