// Package wire reads and writes the frames of crossmq's native protocol, which docs/protocol.md specifies.
// The client in package cmq and the listener share it. Applications have no need of it.
package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"time"

	"github.com/crossmq/crossmq/internal/rawio"
)

// The protocol's fixed numbers.
const (
	Version    = 1
	HeaderSize = 12
	// MaxPayload bounds a frame's payload, both compressed and not.
	MaxPayload = 128 << 10
	// MaxHello bounds the payload of the first frame.
	MaxHello = 17 << 10
	// MaxText bounds an address, a name or a reason.
	MaxText = 4096
	// MaxWindow and WindowBytes bound what one sender has unanswered.
	MaxWindow   = 32768
	WindowBytes = 8 << 20

	maxWrapped = 2 * MaxPayload
)

// Type is the kind of a frame.
type Type uint8

// The kinds of frame.
const (
	TypeHello Type = iota + 1
	TypeWelcome
	TypeBye
	TypePing
	TypePong
	TypeOpen
	TypeOpened
	TypeClose
	TypeData
	TypeSegment
	TypeCommit
	TypeSettle
	TypeCredit
	typeWrapped
)

// The flags of a frame.
const (
	compressed = 1
	// Held marks a Data frame whose messages wait for a Commit.
	Held = 2
)

// Frame is one unit on the wire. Its payload is Payload followed by Tail; a frame that was read has no Tail.
type Frame struct {
	Type          Type
	Flags         uint8
	Conversation  uint16
	Payload, Tail []byte
}

// Exit changes a transmission on its way to or from the wire. It must not keep its argument, nor touch its result again.
type Exit func(ctx context.Context, transmission []byte) ([]byte, error)

// Reader reads frames. It serves one goroutine.
type Reader struct {
	conn        net.Conn
	from        io.Reader
	buf         []byte // what is unread; its spare capacity takes the next read
	allocated   int    // the size of the memory that buf points into
	spare       []byte // that memory, if it holds a segment and no other frame's payload
	limit       int
	ahead       int
	patience    time.Duration
	deadline    time.Time
	compression Compression
	exit        func([]byte) ([]byte, error)
}

// NewReader returns a reader for the handshake, which takes small frames only.
func NewReader(conn net.Conn) *Reader {
	return &Reader{conn: conn, from: rawio.New(conn), limit: MaxHello}
}

// Begin ends the handshake. From here on, Next fails once the peer has been silent for two heartbeats.
func (r *Reader) Begin(ctx context.Context, t Terms, exit Exit) {
	r.limit, r.ahead, r.patience, r.compression = maxWrapped, 16<<10, 2*t.Heartbeat, t.Compression
	if exit != nil {
		r.exit = func(b []byte) ([]byte, error) { return exit(ctx, b) }
	}
}

// Next waits for a frame. A segment's payload is valid until the next call, and any other's for good. A bad frame is an *Error.
func (r *Reader) Next() (Frame, error) {
	if err := r.fill(HeaderSize); err != nil {
		return Frame{}, err
	}
	length := binary.BigEndian.Uint32(r.buf)
	if length > uint32(r.limit) {
		return Frame{}, Errorf(BadFrame, "the frame's length is %d, and the limit is %d", length, r.limit)
	}
	size := HeaderSize + int(length)
	if cap(r.buf) < size && size > 2*r.ahead && Type(r.buf[4]) == TypeSegment && r.exit == nil {
		r.moveToSpare(size)
	}
	if err := r.fill(size); err != nil {
		return Frame{}, err
	}
	raw := r.buf[:size:size]
	if r.buf = r.buf[size:]; r.allocated > 2*r.ahead && size < r.allocated/16 {
		raw = bytes.Clone(raw) // a message that waits must not pin another conversation's large frame
	}
	f, err := parse(raw)
	if err == nil && r.patience > 0 && (f.Type == typeWrapped || r.exit != nil) {
		f, err = r.unwrap(f, raw)
	}
	switch {
	case err != nil:
	case len(f.Payload) > MaxPayload:
		err = Errorf(BadFrame, "the frame's length is %d, and the limit is %d", len(f.Payload), MaxPayload)
	case f.Flags&compressed != 0:
		f.Flags &^= compressed
		f.Payload, err = r.compression.expand(f.Payload)
	}
	return f, err
}

func (r *Reader) unwrap(f Frame, raw []byte) (_ Frame, err error) {
	if f.Type == typeWrapped {
		raw = f.Payload
	}
	if r.exit != nil {
		if raw, err = r.exit(raw); err != nil {
			return f, &Error{Code: ExitFailed, Text: "the receive exit failed", Cause: err}
		}
	}
	if len(raw) < HeaderSize || int64(binary.BigEndian.Uint32(raw)) != int64(len(raw)-HeaderSize) {
		return f, Errorf(BadFrame, "a transmission is not one frame after the exits: those of the two ends do not match")
	}
	return parse(raw)
}

// moveToSpare makes room for a large segment and the next header, where the last one was if it can.
func (r *Reader) moveToSpare(size int) {
	if r.allocated = size + HeaderSize; cap(r.spare) < r.allocated {
		r.spare = make([]byte, r.allocated)
	}
	r.buf = append(r.spare[:0:r.allocated], r.buf...)
}

func (r *Reader) fill(n int) error {
	if cap(r.buf) < n {
		if r.allocated = n + r.ahead; n > 2*r.ahead {
			r.allocated = n + HeaderSize // the next is probably as large, and what is read of it would have to move
		}
		r.buf, r.spare = append(make([]byte, 0, r.allocated), r.buf...), nil
	}
	for len(r.buf) < n {
		r.renewDeadline()
		got, err := r.from.Read(r.buf[len(r.buf):cap(r.buf)])
		r.buf = r.buf[:len(r.buf)+got]
		if err == nil || len(r.buf) >= n {
			continue
		}
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && r.patience > 0 {
			return Errorf(Silent, "the peer sent nothing for %v", r.patience)
		}
		if errors.Is(err, io.EOF) && len(r.buf) > 0 {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	return nil
}

// renewDeadline allows a little more than the patience, so that most reads need not move a timer.
func (r *Reader) renewDeadline() {
	if r.patience > 0 && time.Until(r.deadline) < r.patience {
		r.deadline = time.Now().Add(r.patience + r.patience/64)
		_ = r.conn.SetReadDeadline(r.deadline)
	}
}

func parse(raw []byte) (Frame, error) {
	f := Frame{Type: Type(raw[4]), Flags: raw[5], Conversation: binary.BigEndian.Uint16(raw[6:]), Payload: raw[HeaderSize:]}
	if said, is := binary.BigEndian.Uint32(raw[8:]), checksum(raw, f.Payload, nil); said != is {
		return f, Errorf(BadFrame, "the frame's checksum is %08x, but its bytes give %08x", said, is)
	}
	if f.Flags&^(compressed|Held) != 0 {
		return f, Errorf(BadFrame, "the frame has the unknown flags %#02x", f.Flags)
	}
	return f, nil
}

func checksum(header, payload, tail []byte) uint32 {
	return crc32.Update(crc32.Update(crc32.ChecksumIEEE(header[:8]), crc32.IEEETable, payload), crc32.IEEETable, tail)
}

func appendHeader(dst []byte, f Frame) []byte {
	start := len(dst)
	dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(f.Payload)+len(f.Tail))), byte(f.Type), f.Flags)
	dst = binary.BigEndian.AppendUint16(dst, f.Conversation)
	return binary.BigEndian.AppendUint32(dst, checksum(dst[start:], f.Payload, f.Tail))
}

// Append writes the frame as it is at the end of dst.
func (f Frame) Append(dst []byte) []byte {
	return append(append(appendHeader(dst, f), f.Payload...), f.Tail...)
}

// Writer writes frames. It serves one goroutine at a time.
type Writer struct {
	to          rawio.Stream
	compression Compression
	exit        func([]byte) ([]byte, error)
	parts       net.Buffers
}

// NewWriter returns a writer for the handshake.
func NewWriter(conn net.Conn) *Writer { return &Writer{to: rawio.New(conn)} }

// Begin ends the handshake.
func (w *Writer) Begin(ctx context.Context, t Terms, exit Exit) {
	if w.compression = t.Compression; exit != nil {
		w.exit = func(b []byte) ([]byte, error) { return exit(ctx, b) }
	}
}

// Write sends the frames, in one system call if it can. It copies only small payloads.
func (w *Writer) Write(frames ...Frame) error {
	const worthCopying = 4 << 10
	held := buffers.Get().(*buffer)
	defer buffers.Put(held)
	small, parts := held[:0], w.parts[:0]
	for _, f := range frames {
		f, err := w.transform(f)
		if err != nil {
			return err
		}
		small = appendHeader(small, f)
		for _, part := range [...][]byte{f.Payload, f.Tail} {
			if len(part) <= worthCopying {
				small = append(small, part...)
			} else {
				parts, small = append(parts, small, part), small[len(small):]
			}
		}
	}
	if len(small) > 0 {
		parts = append(parts, small)
	}
	w.parts = parts
	defer clear(parts)
	return w.to.WriteParts(parts)
}

// transform applies the compression and then the exit.
func (w *Writer) transform(f Frame) (Frame, error) {
	const worthCompressing = 128
	if size := len(f.Payload) + len(f.Tail); w.compression != NoCompression && size >= worthCompressing {
		if packed := w.compression.shrink(f.Payload, f.Tail); len(packed) < size {
			f.Flags, f.Payload, f.Tail = f.Flags|compressed, packed, nil
		}
	}
	if w.exit == nil {
		return f, nil
	}
	wrapped, err := w.exit(f.Append(nil))
	if err == nil && len(wrapped) > maxWrapped {
		err = fmt.Errorf("it returned %d bytes, and the limit is %d", len(wrapped), maxWrapped)
	}
	if err != nil {
		return f, &Error{Code: ExitFailed, Text: "the send exit failed", Cause: err}
	}
	return Frame{Type: typeWrapped, Payload: wrapped}, nil
}
