package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"weak"

	"github.com/crossmq/crossmq/internal/rawio"
)

const (
	// MaxFrame is the limit on a frame.
	MaxFrame = 1 << 30
	// FullFrame is the size at which a frame takes no more items or results: it then still fits the processor's cache.
	FullFrame = 512 << 10

	prefix = 4
)

// Stream returns what reads and writes conn. It asks for a socket buffer that takes a full frame in one write, which
// spares a switch of processes.
func Stream(conn net.Conn) io.ReadWriter {
	if socket, ok := conn.(*net.UnixConn); ok {
		_ = socket.SetWriteBuffer(FullFrame) // Linux doubles it; a smaller one works too
	}
	return rawio.New(conn)
}

// Reuse returns buf emptied, or nil if a large message has made it too big to keep.
func Reuse(buf []byte) []byte {
	if cap(buf) > 4<<20 {
		return nil
	}
	return buf[:0]
}

// Buffer is memory that serves again. What is too big to keep does so until the next collection or small message.
type Buffer struct {
	usual []byte
	large weak.Pointer[[]byte]
}

// Take returns the memory, empty.
func (b *Buffer) Take() []byte {
	if large := b.large.Value(); large != nil {
		return *large
	}
	return b.usual
}

// Keep notes what the memory has grown to, and returns that.
func (b *Buffer) Keep(grown []byte) []byte {
	if b.usual, b.large = Reuse(grown), (weak.Pointer[[]byte]{}); b.usual == nil && len(grown) > cap(grown)/8 {
		b.large = weak.Make(new(grown[:0]))
	}
	return grown
}

func beginFrame(buf []byte) []byte { return append(buf[:0], make([]byte, prefix)...) }

// Write completes a frame that BeginCall or BeginAnswer started, and writes it.
func Write(w io.Writer, frame []byte) error {
	if err := checkSize(int64(len(frame) - prefix)); err != nil {
		return err
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-prefix))
	_, err := w.Write(frame)
	return err
}

func checkSize(size int64) error {
	if size > MaxFrame {
		return fmt.Errorf("a frame of %d bytes, where the limit is %d", size, MaxFrame)
	}
	return nil
}

// Reader reads frames.
type Reader struct {
	in  *bufio.Reader
	buf Buffer
}

// NewReader returns a reader of r.
func NewReader(r io.Reader) *Reader { return &Reader{in: bufio.NewReader(r)} }

// Next waits for a frame, which is valid until the next call.
// Memory grows with what arrives, not with what is announced.
func (r *Reader) Next() ([]byte, error) {
	head, err := r.in.Peek(prefix)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head)
	if err := checkSize(int64(size)); err != nil {
		return nil, err
	}
	_, _ = r.in.Discard(prefix) // they are buffered
	frame := r.buf.Take()
	for len(frame) < int(size) {
		have := len(frame)
		step := min(int(size)-have, max(5*FullFrame/4, 3*have))
		frame = slices.Grow(frame, step)[:have+step]
		if _, err := io.ReadFull(r.in, frame[have:]); err != nil {
			return nil, err
		}
	}
	return r.buf.Keep(frame), nil
}

// Copier makes lasting copies of a frame's parts from one allocation, which is far cheaper than one for each.
type Copier struct{ frame, copied []byte }

// NewCopier returns a copier of the frame.
func NewCopier(frame []byte) Copier { return Copier{frame: frame} }

// Copy returns a copy of part, which is nil or was parsed from the frame. Its capacity tells where in the frame it lies.
func (c *Copier) Copy(part []byte) []byte {
	if part == nil {
		return nil
	}
	if c.copied == nil {
		c.copied = bytes.Clone(c.frame)
	}
	start := cap(c.frame) - cap(part)
	return c.copied[start : start+len(part) : start+len(part)]
}
