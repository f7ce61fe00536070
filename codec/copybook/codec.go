package copybook

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/crossmq/crossmq/codec"
)

// Codec reads and writes a layout's records in one character set and encoding.
type Codec struct {
	*Layout
	encoding codec.Encoding
	pages    []page // by item.page
	national page
	matchers map[*condition]matcher
}

// page is a character set as fields use it.
type page struct {
	ccsid          int
	decode, encode codec.Converter
	blank          []byte
	ebcdic         bool
	// plain gives, for a byte that is always a character which JSON needs no escape for, that character; and
	// encoded is its inverse. Both hold zero elsewhere.
	plain, encoded [256]byte
	doubleBlank    []byte
}

// Codec returns the codec for records of that form. An encoding of zero is the usual one of the CCSID.
func (l *Layout) Codec(ccsid int, encoding codec.Encoding) (*Codec, error) {
	key := [2]int{ccsid, int(encoding)}
	if cached, ok := l.codecs.Load(key); ok {
		return cached.(*Codec), nil
	}
	c := &Codec{Layout: l, encoding: encoding.Or(ccsid), pages: make([]page, len(l.fieldPages)), matchers: map[*condition]matcher{}}
	if codec.IsUTF16(ccsid) {
		return nil, fmt.Errorf("a record cannot be in UTF-16 (CCSID %d): only its PIC N fields can", ccsid)
	}
	err := errors.Join(encoding.Check(), c.setPage(&c.national, codec.UTF16), c.setPage(&c.pages[0], ccsid))
	for i := 1; i < len(c.pages) && err == nil; i++ {
		err = c.setPage(&c.pages[i], l.fieldPages[i])
	}
	for _, items := range l.byName {
		for _, it := range items {
			if err == nil && it.when != nil {
				c.matchers[it.when], err = l.bindCondition(it.when, c)
			}
			if err == nil && it.kind == zoned && len(c.pageOf(it).blank) != 1 {
				err = it.errorf("a zoned number cannot be in UTF-16")
			}
			if err == nil && it.kind == doubleText && !codec.IsWide(c.pageOf(it).ccsid) {
				err = it.errorf("double-byte text needs an Asian CCSID, and %d is none", c.pageOf(it).ccsid)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	l.codecs.Store(key, c)
	return c, nil
}

// Encoding returns the encoding of the records' numbers.
func (c *Codec) Encoding() codec.Encoding { return c.encoding }

// AppendBlanks appends n blanks, such as fill a record up to a fixed length.
func (c *Codec) AppendBlanks(dst []byte, n int) []byte { return c.pages[0].appendBlanks(dst, n) }

func (c *Codec) setPage(p *page, ccsid int) (err error) {
	own, utf8 := codec.Charset{CCSID: ccsid, Encoding: int(c.encoding)}, codec.Charset{CCSID: codec.UTF8}
	p.ccsid, p.ebcdic = ccsid, codec.IsEBCDIC(ccsid)
	if p.decode, err = codec.NewConverter(own, utf8, c.options.Text); err != nil {
		return err
	}
	if p.encode, err = codec.NewConverter(utf8, own, c.options.Text); err != nil {
		return err
	}
	for char := byte(' '); char <= '~'; char++ {
		if b, substituted, _ := p.encode.Append(nil, []byte{char}); len(b) == 1 && substituted == 0 && char != '"' && char != '\\' {
			if back, _, _ := p.decode.Append(nil, b); len(back) == 1 && back[0] == char {
				p.plain[b[0]], p.encoded[char] = char, b[0]
			}
		}
	}
	if codec.IsWide(ccsid) {
		p.doubleBlank, _, _ = p.encode.Append(nil, []byte("\u3000"))
		p.doubleBlank = bytes.Trim(p.doubleBlank, "\x0e\x0f")
	}
	p.blank, _, err = p.encode.Append(nil, []byte(" "))
	return err
}

func (c *Codec) pageOf(it *item) *page {
	if it.kind == nationalText && it.page == 0 {
		return &c.national
	}
	return &c.pages[it.page]
}

// Error is a fault in one field of a record.
type Error struct {
	// Field is the name. The error's text adds the subscripts of any tables.
	Field string
	// Offset is where the field starts in the record.
	Offset int
	Err    error

	subscripts string
}

func (e *Error) Error() string {
	name := e.Field
	if e.subscripts != "" {
		name += "(" + e.subscripts[1:] + ")"
	}
	return fmt.Sprintf("%s at offset %d: %v", name, e.Offset, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

func fieldError(it *item, offset int, err error) *Error {
	name := it.name
	switch {
	case name == "" && it.parent == nil:
		name = "the record"
	case name == "":
		name = "FILLER"
	}
	return &Error{Field: name, Offset: offset, Err: err}
}

// in adds the subscript of an outer table.
func (e *Error) in(index int) *Error {
	e.subscripts = "," + strconv.Itoa(index+1) + e.subscripts
	return e
}
