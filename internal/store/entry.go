package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// Segments and tables are runs of entries. An entry's header, little-endian:
//
//	0  CRC32C of bytes 4 to 21, seeded with the entry's offset, so that a copy inside a payload is no entry
//	4  CRC32C of the payload
//	8  length of the payload
//	12 sequence number
//	20 kind
const headerSize = 21

type kind byte

const (
	recordEntry kind = 0xF5 + iota // the caller's bytes
	commitEntry                    // the offset up to which the file was synced when this was written, then notes
	changeEntry                    // one change to a table
)

const scanChunk = 256 << 10

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Damage is a place where a file does not hold what was written to it.
type Damage struct {
	File   string
	Offset int64
	Cause  string
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at offset %d: %s; `crossmq queue salvage` saves what is still readable", d.File, d.Offset, d.Cause)
}

func asDamage(err error) *Damage {
	d, _ := errors.AsType[*Damage](err)
	return d
}

// beginEntry appends room for a header.
func beginEntry(dst []byte) []byte { return append(dst, make([]byte, headerSize)...) }

// endEntry fills in what does not depend on the entry's place.
func endEntry(entry []byte, k kind) {
	le.PutUint32(entry[4:], crc32.Checksum(entry[headerSize:], castagnoli))
	le.PutUint32(entry[8:], uint32(len(entry)-headerSize))
	entry[20] = byte(k)
}

// placeEntry completes the first entry of data, and returns its size.
func placeEntry(data []byte, at Position) int {
	le.PutUint64(data[12:], at.Seq)
	le.PutUint32(data, headerSum(data, at.Offset))
	return entrySize(data)
}

func entrySize(header []byte) int { return headerSize + int(le.Uint32(header[8:])) }

func headerSum(header []byte, offset int64) uint32 {
	return crc32.Update(uint32(offset)^uint32(offset>>32), castagnoli, header[4:headerSize])
}

func validHeader(header []byte, offset int64) bool {
	k := kind(header[20])
	return k >= recordEntry && k <= changeEntry && le.Uint32(header) == headerSum(header, offset) && le.Uint32(header[8:]) <= MaxRecord+16
}

func appendCommit(dst []byte, synced int64, notes []byte) []byte {
	start := len(dst)
	dst = append(le.AppendUint64(beginEntry(dst), uint64(synced)), notes...)
	endEntry(dst[start:], commitEntry)
	return dst
}

// appendChange encodes the setting of a key, or its deletion if value is nil.
func appendChange(dst []byte, key string, value []byte) []byte {
	dst = append(binary.AppendUvarint(dst, uint64(len(key))), key...)
	if value == nil {
		return append(dst, 0)
	}
	return append(binary.AppendUvarint(dst, uint64(len(value))+1), value...)
}

// cutChange decodes the first change in data.
func cutChange(data []byte) (key, value, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, nil, false
	}
	key, data = data[n:][:size], data[n:][size:]
	size, n = binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n)+1 {
		return nil, nil, nil, false
	}
	if data = data[n:]; size == 0 {
		return key, nil, data, true
	}
	return key, data[: size-1 : size-1], data[size-1:], true
}

type entry struct {
	kind    kind
	seq     uint64
	payload []byte
}

// scanner reads the entries between two offsets of a file whose first byte has the offset base.
// It never reuses a buffer, so payloads may be kept.
type scanner struct {
	file          File
	path          string
	base, at, end int64
	chunk         int64
	buf           []byte // the bytes from at on
}

func (s *scanner) damage(cause string) *Damage { return &Damage{s.path, s.at - s.base, cause} }

// need buffers n bytes.
func (s *scanner) need(n int) error {
	if len(s.buf) >= n {
		return nil
	}
	if int64(n) <= s.end-s.at {
		buf := make([]byte, max(int64(n), min(s.chunk, s.end-s.at)))
		got, err := s.file.ReadAt(buf, s.at-s.base)
		if s.buf = buf[:got]; got >= n {
			return nil
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
	return s.damage("the file ends inside a record")
}

func (s *scanner) skip(n int) {
	s.at += int64(n)
	s.buf = s.buf[min(n, len(s.buf)):]
}

// buffered reports whether next would read nothing from the file.
func (s *scanner) buffered() bool { return len(s.buf) >= headerSize && len(s.buf) >= entrySize(s.buf) }

// next returns the next entry. If it fails, with a *Damage or otherwise, the scanner stays where it was.
func (s *scanner) next() (entry, error) {
	if err := s.need(headerSize); err != nil {
		return entry{}, err
	}
	if !validHeader(s.buf, s.at) {
		return entry{}, s.damage("a record's header fails its checksum")
	}
	size := entrySize(s.buf)
	if err := s.need(size); err != nil {
		return entry{}, err
	}
	e := entry{kind(s.buf[20]), le.Uint64(s.buf[12:]), s.buf[headerSize:size:size]}
	if le.Uint32(s.buf[4:]) != crc32.Checksum(e.payload, castagnoli) || e.kind == commitEntry && len(e.payload) < 8 {
		return entry{}, s.damage("a record fails its checksum")
	}
	s.skip(size)
	return e, nil
}

// resume moves past a damaged entry to the next sound header, whose sequence number it returns, or else to the end.
func (s *scanner) resume() (seq uint64, err error) {
	step := 1
	if len(s.buf) >= headerSize && validHeader(s.buf, s.at) {
		step = entrySize(s.buf)
	}
	for s.skip(step); ; s.skip(1) {
		if err := s.need(headerSize); err != nil {
			if asDamage(err) == nil {
				return 0, err
			}
			s.at, s.buf = s.end, nil
			return 0, nil
		}
		if validHeader(s.buf, s.at) {
			return le.Uint64(s.buf[12:]), nil
		}
	}
}

// torn reports whether the bad entry at which the scanner stands may be a write that a crash cut short.
// It cannot be if a later commit says that the place was synced.
func (s *scanner) torn() (bool, error) {
	for bad := s.at; s.at < s.end; {
		e, err := s.next()
		if asDamage(err) != nil {
			_, err = s.resume()
		}
		if err != nil || e.kind == commitEntry && int64(le.Uint64(e.payload)) > bad {
			return false, err
		}
	}
	return true, nil
}
