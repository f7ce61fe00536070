package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
)

// blockReader decompresses a series of snappy or LZ4 blocks. The libraries' own readers allocate what a stream
// claims to need: any amount for snappy, and 8 MiB for the LZ4 that Go clients write.
type blockReader struct {
	input  cursor
	next   func() (block []byte, err error)
	buffer []byte
	unread []byte
}

func (r *blockReader) Read(p []byte) (n int, err error) {
	for len(r.unread) == 0 {
		if len(r.input.rest) == 0 {
			return 0, io.EOF
		}
		if r.unread, err = r.next(); r.input.short {
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		}
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *blockReader) reset(data []byte) {
	r.input, r.buffer, r.unread = cursor{rest: data}, reusable(r.buffer), nil
}

// openSnappy reads Java's series of blocks (the xerial framing), or the one bare block of other clients.
func (r *blockReader) openSnappy(data []byte) {
	const magic, headerSize = "\x82SNAPPY\x00", 16
	r.reset(data)
	r.next = func() ([]byte, error) { return r.snappyBlock(r.input.take(len(data))) }
	if len(data) >= headerSize && string(data[:len(magic)]) == magic {
		r.input.take(headerSize)
		r.next = func() ([]byte, error) { return r.snappyBlock(r.input.take(int(r.input.int32()))) }
	}
}

func (r *blockReader) snappyBlock(block []byte) ([]byte, error) {
	const bestRatio = 22 // the densest element is 3 bytes that stand for 64
	n, err := snappy.DecodedLen(block)
	if err != nil || n/bestRatio > len(block) || n > maxInflated {
		return nil, fmt.Errorf("a snappy block of %d bytes claims to hold %d", len(block), n)
	}
	r.buffer, err = snappy.Decode(r.buffer[:cap(r.buffer)], block)
	return r.buffer, err
}

// openLZ4 reads a frame of independent blocks, as Kafka requires. The batch's CRC stands in for the frame's checksums.
func (r *blockReader) openLZ4(data []byte) error {
	const (
		magic                                       = "\x04\x22\x4d\x18"
		independent, blockSums, hasSize, contentSum = 0x20, 0x10, 0x08, 0x04
		stored                                      = 1 << 31
	)
	r.reset(data)
	in := &r.input
	header := in.take(len(magic) + 3) // flags, block size and their checksum
	flags := header[len(magic)]
	skipIf := func(flag byte, n int) {
		if flags&flag != 0 {
			in.take(n)
		}
	}
	if skipIf(hasSize, 8); in.short || string(header[:len(magic)]) != magic || flags&independent == 0 {
		return errors.New("it is not an LZ4 frame of independent blocks")
	}
	r.next = func() ([]byte, error) {
		size := binary.LittleEndian.Uint32(in.take(4))
		if size == 0 {
			if skipIf(contentSum, 4); len(in.rest) > 0 {
				return nil, errors.New("bytes follow the LZ4 frame")
			}
			return nil, nil
		}
		block := in.take(int(size &^ stored))
		if skipIf(blockSums, 4); size&stored != 0 || in.short {
			return block, nil
		}
		return r.lz4Block(block)
	}
	return nil
}

// lz4Block tries ever larger buffers, since a block does not say what it holds.
func (r *blockReader) lz4Block(block []byte) ([]byte, error) {
	const smallest, largest = 64 << 10, 4 << 20
	for size := max(smallest, cap(r.buffer)); ; size = min(2*size, largest) {
		if size > cap(r.buffer) {
			r.buffer = make([]byte, size)
		}
		if n, err := lz4.UncompressBlock(block, r.buffer[:size]); err == nil || size >= largest {
			return r.buffer[:n], err
		}
	}
}
