package message

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// ParseBinary reads the binary form that fills b. The message points into b, which must not change afterwards.
// Its field lists come from slab, if that is not nil; then only compound values allocate. An error names the offset.
func ParseBinary(b []byte, slab *Slab) (Message, error) {
	var m Message
	if err := m.parseBinary(b, slab); err != nil {
		return Message{}, err
	}
	return m, nil
}

// ReuseBinary is ParseBinary for a reader that handles one message at a time: it overwrites m and the lists of fields
// that m has, which nothing else may share. The lists have room to grow.
func (m *Message) ReuseBinary(b []byte) error {
	const room = 32
	*m = Message{Headers: slices.Grow(m.Headers[:0], room), Properties: slices.Grow(m.Properties[:0], room)}
	return m.parseBinary(b, nil)
}

func (m *Message) parseBinary(b []byte, slab *Slab) error {
	if slab != nil {
		slab.Pin(len(b))
	}
	r := binaryReader{b: b}
	if err := r.message(m, slab); err != nil {
		return fmt.Errorf("binary message, offset %d: %w", r.at, err)
	}
	return nil
}

// binaryReader reads protobuf fields from b[at:].
type binaryReader struct {
	b  []byte
	at int
	// The field that next read: a number, or the length of the content that ends at at.
	tag, number uint64
	err         error
}

// message fills the spare capacity of m's lists. If that is too little, it has measured them, and reads them again.
func (r *binaryReader) message(m *Message, slab *Slab) (err error) {
	var version uint64
	var headers, properties int
	var body binaryReader // at the body's value, if there is one
	for err == nil && r.next() {
		switch r.tag {
		case tagVersion:
			if version = r.number; version != binaryVersion {
				return versionError(version)
			}
		case tagHeader:
			headers, err = headers+1, r.fieldAt(m.Headers, headers)
		case tagProperty:
			properties, err = properties+1, r.fieldAt(m.Properties, properties)
		case tagBodyValue:
			body = *r
		case tagKey:
			m.Key = r.content()
		case tagKind:
			m.Body.Kind = Kind(min(r.number, math.MaxUint8))
		case tagCCSID:
			m.Body.CCSID = int32(r.number)
		case tagEncoding:
			m.Body.Encoding = int32(r.number)
		case tagBodyData:
			m.Body.Data = r.content()
		case tagAddress:
			m.Address = View(r.content())
		case tagPartition:
			m.Partition = int32(r.number)
		}
	}
	switch {
	case err != nil:
		return err
	case r.err != nil:
		return r.err
	case version != binaryVersion:
		return versionError(version)
	}
	if err := checkCounts(headers, properties); err != nil {
		return err
	}
	if headers > cap(m.Headers) || properties > cap(m.Properties) {
		m.Headers, m.Properties, r.at = slab.take(m.Headers, headers), slab.take(m.Properties, properties), 0
		return r.message(m, slab)
	}
	m.Headers, m.Properties = m.Headers[:headers], m.Properties[:properties]
	if err := m.Body.checkKind(); err != nil || body.b == nil {
		return err
	}
	*r = body
	_, err = r.value(&m.Body.Value, 0)
	return err
}

func versionError(version uint64) error {
	return fmt.Errorf("version %d, where this release reads version %d", version, binaryVersion)
}

// fieldAt reads the current field into place i of the list, if it has the capacity.
func (r *binaryReader) fieldAt(list Fields, i int) error {
	if i >= cap(list) {
		return nil
	}
	return r.field(&list[:i+1][i])
}

// field reads the current field's content into f. Nearly always that is a short name, a plain type,
// and one number or a little data, in that order, which is quicker to read in a straight line.
func (r *binaryReader) field(f *Field) (err error) {
	*f = Field{}
	b := r.b[r.at-int(r.number) : r.at]
	if len(b) > 2 && uint64(b[0]) == tagName && b[1] < 0x80 && len(b) >= int(b[1])+6 {
		name, rest := b[2:2+b[1]], b[2+b[1]:]
		if typ, tag, last := Type(rest[1]), uint64(rest[2]), rest[3:]; uint64(rest[0]) == tagType && typ.plain() {
			switch n, size := binary.Uvarint(last); {
			case tag == tagNumber && size == len(last):
				f.Name, f.Value = View(name), Signed(typ, protowire.DecodeZigZag(n))
				return nil
			case tag == tagData && size > 0 && n == uint64(len(last)-size):
				f.Name, f.Value = View(name), FromData(typ, last[size:])
				return nil
			}
		}
	}
	f.Name, err = r.value(&f.Value, 0)
	return err
}

// value reads the current field's content into v, which lies within depth others.
func (r *binaryReader) value(v *Value, depth int) (name string, err error) {
	outer, start, items := r.b, r.at-int(r.number), 0
	r.b, r.at = r.b[:r.at], start
	var (
		t      Type
		number int64
		data   string
	)
	for r.next() {
		switch r.tag {
		case tagName:
			name = View(r.content())
		case tagType:
			t = Type(min(r.number, math.MaxUint8))
		case tagNumber:
			number = protowire.DecodeZigZag(r.number)
		case tagData:
			data = View(r.content())
		case tagItem:
			items++
		}
	}
	*v = Signed(t, number)
	v.data = data
	if err = r.err; err == nil && (items > 0 || !t.plain()) {
		if err = v.checkShape(items, depth); err == nil && items > 0 {
			r.at, v.word, v.shape = start, uint64(number), &shape{typ: t}
			v.shape.items, err = r.items(items, depth+1)
		}
	}
	r.b = outer
	return name, err
}

func (r *binaryReader) items(count, depth int) ([]Value, error) {
	items := make([]Value, 0, count)
	for r.next() {
		if r.tag == tagItem {
			items = items[:len(items)+1]
			if _, err := r.value(&items[len(items)-1], depth); err != nil {
				return nil, err
			}
		}
	}
	return items, nil
}

// next reads a field. It returns false at the end, and on an error.
func (r *binaryReader) next() bool {
	rest := r.b[r.at:]
	if len(rest) >= 2 && rest[0]|rest[1] < 0x80 && rest[0] >= 1<<3 {
		r.tag, r.number = uint64(rest[0]), uint64(rest[1])
		if r.tag&7 == varint {
			r.at += 2
			return true
		}
		if size := 2 + int(r.number); r.tag&7 == delimited && size <= len(rest) {
			r.at += size
			return true
		}
	}
	return len(rest) > 0 && r.nextLong(rest)
}

func (r *binaryReader) nextLong(rest []byte) bool {
	field, wireType, head := protowire.ConsumeTag(rest)
	size := head
	if head > 0 {
		r.tag = protowire.EncodeTag(field, wireType)
		switch rest = rest[head:]; wireType {
		case protowire.VarintType:
			r.number, size = protowire.ConsumeVarint(rest)
		case protowire.BytesType:
			rest, size = protowire.ConsumeBytes(rest)
			r.number = uint64(len(rest))
		default:
			size = protowire.ConsumeFieldValue(field, wireType, rest)
		}
	}
	if size < 0 {
		r.err = protowire.ParseError(size)
		return false
	}
	r.at += head + size
	return true
}

func (r *binaryReader) content() []byte { return r.b[r.at-int(r.number) : r.at : r.at] }
