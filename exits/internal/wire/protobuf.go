package wire

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// fields walks through a protobuf message.
type fields struct {
	rest    []byte
	number  protowire.Number
	value   uint64
	content []byte
	err     error
}

func (f *fields) next() bool {
	if f.err != nil || len(f.rest) == 0 {
		return false
	}
	number, wireType, size := protowire.ConsumeTag(f.rest)
	if size > 0 {
		f.number, f.value, f.content = number, 0, nil
		switch f.rest = f.rest[size:]; wireType {
		case protowire.VarintType:
			f.value, size = protowire.ConsumeVarint(f.rest)
		case protowire.BytesType:
			f.content, size = protowire.ConsumeBytes(f.rest)
		default:
			size = protowire.ConsumeFieldValue(number, wireType, f.rest)
		}
	}
	if size < 0 {
		f.err = protowire.ParseError(size)
		return false
	}
	f.rest = f.rest[size:]
	return true
}

// Field numbers are below 16, so that a tag is one byte.
func delimitedTag(field byte) byte { return field<<3 | byte(protowire.BytesType) }

func appendNumber(dst []byte, field byte, n uint64) []byte {
	if n == 0 {
		return dst
	}
	return binary.AppendUvarint(append(dst, field<<3), n)
}

func appendFlag(dst []byte, field byte, set bool) []byte {
	if !set {
		return dst
	}
	return append(dst, field<<3, 1)
}

func appendBytes(dst []byte, field byte, b []byte) []byte {
	if b == nil {
		return dst
	}
	return append(binary.AppendUvarint(append(dst, delimitedTag(field)), uint64(len(b))), b...)
}

func appendString(dst []byte, field byte, s string) []byte {
	if s == "" {
		return dst
	}
	return protowire.AppendString(append(dst, delimitedTag(field)), s)
}

// beginNested leaves room for a length of five bytes, padded as protobuf allows, which endNested fills in.
func beginNested(dst []byte, field byte) (_ []byte, start int) {
	dst = append(dst, delimitedTag(field), 0x80, 0x80, 0x80, 0x80, 0)
	return dst, len(dst)
}

func endNested(dst []byte, start int) {
	for at, length := start-5, len(dst)-start; length > 0; at, length = at+1, length>>7 {
		dst[at] |= byte(length & 0x7f)
	}
}
