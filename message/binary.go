package message

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

const binaryVersion = 1

// The tags of binary.proto. Each takes one byte.
const (
	varint    = uint64(protowire.VarintType)
	delimited = uint64(protowire.BytesType)

	tagVersion   = 1<<3 | varint
	tagHeader    = 2<<3 | delimited
	tagProperty  = 3<<3 | delimited
	tagKey       = 4<<3 | delimited
	tagKind      = 5<<3 | varint
	tagCCSID     = 6<<3 | varint
	tagEncoding  = 7<<3 | varint
	tagBodyData  = 8<<3 | delimited
	tagBodyValue = 9<<3 | delimited
	tagAddress   = 10<<3 | delimited
	tagPartition = 11<<3 | varint

	tagName   = 1<<3 | delimited
	tagType   = 2<<3 | varint
	tagNumber = 3<<3 | varint
	tagData   = 4<<3 | delimited
	tagItem   = 5<<3 | delimited
)

// AppendBinary appends the message's binary form (binary.proto), which holds all but Position, Terms, Original and
// Fault, and does not say where it ends. It refuses whatever ParseBinary would, and then returns dst as it was.
func (m *Message) AppendBinary(dst []byte) ([]byte, error) {
	if err := m.checkShape(); err != nil {
		return dst, err
	}
	dst = append(dst, byte(tagVersion), binaryVersion)
	for i := range m.Headers {
		dst = m.Headers[i].Value.appendBinary(dst, tagHeader, m.Headers[i].Name)
	}
	for i := range m.Properties {
		dst = m.Properties[i].Value.appendBinary(dst, tagProperty, m.Properties[i].Name)
	}
	if m.Key != nil {
		dst = appendDelimited(dst, tagKey, View(m.Key))
	}
	dst = appendNumber(dst, tagKind, uint64(m.Body.Kind))
	dst = appendNumber(dst, tagCCSID, uint64(m.Body.CCSID))
	dst = appendNumber(dst, tagEncoding, uint64(m.Body.Encoding))
	if m.Body.Data != nil {
		dst = appendDelimited(dst, tagBodyData, View(m.Body.Data))
	}
	if m.Body.Value.Present() {
		dst = m.Body.Value.appendBinary(dst, tagBodyValue, "")
	}
	if m.Address != "" {
		dst = appendDelimited(dst, tagAddress, m.Address)
	}
	return appendNumber(dst, tagPartition, uint64(m.Partition)), nil
}

func (v Value) appendBinary(dst []byte, tag uint64, name string) []byte {
	dst = append(dst, byte(tag), 0) // nearly every length fits this byte
	start := len(dst)
	if name != "" {
		dst = appendDelimited(dst, tagName, name)
	}
	dst = appendNumber(dst, tagType, uint64(v.Type()))
	dst = appendNumber(dst, tagNumber, protowire.EncodeZigZag(int64(v.Bits())))
	if v.data != "" {
		dst = appendDelimited(dst, tagData, v.data)
	}
	for _, item := range v.Items() {
		dst = item.appendBinary(dst, tagItem, "")
	}
	length := uint64(len(dst) - start)
	if length < 0x80 {
		dst[start-1] = byte(length)
		return dst
	}
	more := protowire.SizeVarint(length) - 1
	dst = append(dst, make([]byte, more)...)
	copy(dst[start+more:], dst[start:])
	binary.PutUvarint(dst[start-1:], length)
	return dst
}

func appendNumber(dst []byte, tag, n uint64) []byte {
	if n == 0 {
		return dst
	}
	return binary.AppendUvarint(append(dst, byte(tag)), n)
}

func appendDelimited(dst []byte, tag uint64, s string) []byte {
	return append(binary.AppendUvarint(append(dst, byte(tag)), uint64(len(s))), s...)
}

func (m *Message) checkShape() error {
	if err := checkCounts(len(m.Headers), len(m.Properties)); err != nil {
		return err
	}
	if err := m.Headers.checkShapes(); err != nil {
		return err
	}
	if err := m.Properties.checkShapes(); err != nil {
		return err
	}
	if err := m.Body.Value.checkTree(0); err != nil {
		return fmt.Errorf("body: %w", err)
	}
	return m.Body.checkKind()
}

func (fs Fields) checkShapes() error {
	for i := range fs {
		if v := fs[i].Value; !v.Type().plain() {
			if err := v.checkTree(0); err != nil {
				return fmt.Errorf("field %q: %w", fs[i].Name, err)
			}
		}
	}
	return nil
}

func checkCounts(headers, properties int) error {
	if max(headers, properties) > MaxFields {
		return fmt.Errorf("more than %d properties or header fields", MaxFields)
	}
	return nil
}

func (b *Body) checkKind() error {
	if b.Kind > ObjectBody {
		return fmt.Errorf("unknown kind of body %d", uint8(b.Kind))
	}
	return nil
}

// plain reports whether every value of the type has a valid shape.
func (t Type) plain() bool {
	const types = (1<<List - 1) &^ (1<<Decimal32 | 1<<Decimal64 | 1<<Decimal128 | 1<<UUID)
	return uint64(types)>>t&1 != 0
}

// checkTree checks a value that lies within depth others, and all within it.
func (v Value) checkTree(depth int) error {
	items := v.Items()
	if err := v.checkShape(len(items), depth); err != nil {
		return err
	}
	for i := range items {
		if err := items[i].checkTree(depth + 1); err != nil {
			return err
		}
	}
	return nil
}

// checkShape refuses a value that would trip up the code that reads it.
func (v Value) checkShape(items, depth int) error {
	switch t := v.Type(); {
	case t > Described:
		return fmt.Errorf("unknown type %d", uint8(t))
	case t.Compound() && depth >= MaxDepth:
		return fmt.Errorf("values nest deeper than %d", MaxDepth)
	case t.Width() != 0 && len(v.data) != t.Width():
		return fmt.Errorf("%s value of %d bytes", t, len(v.data))
	case t == Map && items%2 != 0, t == Described && items != 2, !t.Compound() && items != 0:
		return fmt.Errorf("%s value of %d items", t, items)
	case t == Array && v.Bits() > uint64(Described):
		return fmt.Errorf("an array of unknown type %d", v.Bits())
	default:
		return nil
	}
}
