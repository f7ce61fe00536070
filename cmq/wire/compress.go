package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Compression is a way to compress payloads.
type Compression uint8

// The compressions.
const (
	NoCompression Compression = iota
	Zlib
	Zstd
)

// ParseCompression reads "none", "zlib" or "zstd". An empty name is "none".
func ParseCompression(name string) (Compression, error) {
	i := slices.Index([]string{"none", "zlib", "zstd"}, name)
	if i < 0 && name != "" {
		return 0, fmt.Errorf("%.40q is not none, zlib or zstd", name)
	}
	return Compression(max(i, 0)), nil
}

// buffer holds any payload, and shows by its last byte that one is too long.
type buffer [MaxPayload + 1]byte

// The constructors fail on bad options only.
var (
	buffers     = sync.Pool{New: func() any { return new(buffer) }}
	zlibWriters = sync.Pool{New: func() any {
		w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed)
		return w
	}}
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(MaxPayload), zstd.WithEncoderCRC(false))
		return e
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(8<<20))
		return d
	})
)

func (c Compression) shrink(payload, tail []byte) []byte {
	if len(tail) > 0 {
		payload = slices.Concat(payload, tail)
	}
	if c == Zstd {
		return zstdEncoder().EncodeAll(payload, nil)
	}
	var packed bytes.Buffer // which takes every write
	w := zlibWriters.Get().(*zlib.Writer)
	defer zlibWriters.Put(w)
	w.Reset(&packed)
	_, _ = w.Write(payload)
	_ = w.Close()
	return packed.Bytes()
}

func (c Compression) expand(packed []byte) (payload []byte, err error) {
	room := buffers.Get().(*buffer)
	defer buffers.Put(room)
	switch c {
	case Zstd:
		payload, err = zstdDecoder().DecodeAll(packed, room[:0])
	case Zlib:
		payload, err = inflate(packed, room)
	default:
		err = errors.New("the handshake chose no compression")
	}
	if err == nil && len(payload) > MaxPayload {
		err = fmt.Errorf("it holds more than %d bytes", MaxPayload)
	}
	if err != nil {
		return nil, Errorf(BadFrame, "a compressed payload cannot be read: %v", err)
	}
	return bytes.Clone(payload), nil
}

func inflate(packed []byte, room *buffer) ([]byte, error) {
	r, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	payload := bytes.NewBuffer(room[:0])
	_, err = payload.ReadFrom(io.LimitReader(r, int64(len(room))))
	return payload.Bytes(), err
}
