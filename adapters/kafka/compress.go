package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// codec is a compression, by its number in a batch's attributes.
type codec uint8

const (
	uncompressed codec = iota
	gzipCodec
	snappyCodec
	lz4Codec
	zstdCodec
)

func parseCodec(name string) (codec, error) {
	names := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	i := slices.Index(names, strings.ToLower(name))
	if i < 0 {
		return 0, fmt.Errorf("compression: %q is not one of %s", name, strings.Join(names, ", "))
	}
	return codec(i), nil
}

// compressor keeps one codec's working memory between batches. It starts no goroutine.
type compressor struct {
	codec  codec
	stream interface {
		io.WriteCloser
		Reset(io.Writer)
	}
	zstd *zstd.Encoder
}

func newCompressor(c codec) (compressor, error) {
	z := compressor{codec: c}
	var err error
	switch c {
	case gzipCodec:
		z.stream = gzip.NewWriter(nil)
	case lz4Codec:
		w := lz4.NewWriter(nil)
		z.stream, err = w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case zstdCodec:
		z.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
	}
	return z, err
}

// compress overwrites buffer with src in compressed form.
func (z *compressor) compress(buffer, src []byte) ([]byte, error) {
	switch z.codec {
	case snappyCodec:
		return xerial.Encode(buffer[:0], src), nil
	case zstdCodec:
		return z.zstd.EncodeAll(src, buffer[:0]), nil
	default:
		out := bytes.NewBuffer(buffer[:0])
		z.stream.Reset(out)
		_, err := z.stream.Write(src)
		err = errors.Join(err, z.stream.Close())
		return out.Bytes(), err
	}
}

// decompressor keeps each codec's working memory between batches. It starts no goroutine.
type decompressor struct {
	input  bytes.Reader
	gzip   gzip.Reader
	blocks blockReader
	zstd   *zstd.Decoder
}

// open returns what data holds as a stream, which is valid until the next call.
func (z *decompressor) open(c codec, data []byte) (stream io.Reader, err error) {
	z.input.Reset(data)
	switch c {
	case gzipCodec:
		return &z.gzip, z.gzip.Reset(&z.input)
	case snappyCodec:
		z.blocks.openSnappy(data)
		return &z.blocks, nil
	case lz4Codec:
		return &z.blocks, z.blocks.openLZ4(data)
	case zstdCodec:
		if z.zstd == nil {
			if z.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxInflated)); err != nil {
				return nil, err
			}
		}
		if data, err = trimWindows(data); err != nil {
			return nil, err
		}
		z.input.Reset(data)
		return z.zstd, z.zstd.Reset(&z.input)
	default:
		return nil, fmt.Errorf("compression %d is unknown", c)
	}
}

// trimWindows returns zstd frames that claim no larger a window than their blocks can fill, since the decoder
// allocates what is claimed. It leaves data as it is, and what is malformed to the decoder.
func trimWindows(data []byte) ([]byte, error) {
	const (
		usual, smallest = 8 << 20, 10 // RFC 8878: every decoder should allow this window; the exponent that 0 stands for
		descriptorAt    = 5
	)
	trimmed, copied := data, false
	for at := 0; at < len(data); {
		var h zstd.Header
		if h.Decode(data[at:]) != nil {
			break
		}
		size, most := measureFrame(data[at:], &h)
		switch limit := max(most, usual); {
		case h.SingleSegment && h.FrameContentSize > limit:
			return nil, fmt.Errorf("a zstd frame of %d bytes claims to hold %d", size, h.FrameContentSize)
		case !h.SingleSegment && h.WindowSize > limit:
			if !copied {
				trimmed, copied = bytes.Clone(data), true
			}
			trimmed[at+descriptorAt] = byte(bits.Len64(max(most, zstdBlock)-1)-smallest) << 3
		}
		at += size
	}
	return trimmed, nil
}

const zstdBlock = 128 << 10 // the most that one holds

// measureFrame returns the length of the zstd frame that data begins with, and the most that it can hold.
func measureFrame(data []byte, h *zstd.Header) (size int, most uint64) {
	const headerLen, repeatedByte, checksumLen = 3, 1, 4
	if h.Skippable {
		return int(min(uint64(h.HeaderSize)+uint64(h.SkippableSize), uint64(len(data)))), 0
	}
	size = h.HeaderSize
	for last := false; !last && size+headerLen <= len(data); most += zstdBlock {
		header := int(data[size]) | int(data[size+1])<<8 | int(data[size+2])<<16
		length := header >> 3
		if last = header&1 != 0; header>>1&3 == repeatedByte {
			length = 1
		}
		size += headerLen + length
	}
	if h.HasCheckSum {
		size += checksumLen
	}
	return min(size, len(data)), most
}

// reusable empties a buffer, and lets go of one that a large message has stretched.
func reusable(buffer []byte) []byte {
	if cap(buffer) > trustedLength {
		return nil
	}
	return buffer[:0]
}
