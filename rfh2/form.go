// Package rfh2 reads and writes IBM MQ's message headers as bytes: the MQMD, the MQRFH2 with its folders, and the
// other headers that chain behind an MQMD, in either byte order and in ASCII or EBCDIC.
//
// What a parser returns shares the bytes that it was given, which must not change afterwards.
// Every error is an *Error.
package rfh2

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unsafe"

	"github.com/crossmq/crossmq/codec"
)

// Form describes a structure or a body. Each header holds the form of what follows it, never its own.
type Form struct {
	Encoding int32
	CCSID    int32
	Format   string // without padding
}

// The formats that this package knows.
const (
	FormatString = "MQSTR"
	FormatRFH2   = "MQHRF2"
	FormatRFH    = "MQHRF"
	FormatMDE    = "MQHMDE"
	FormatDLH    = "MQDEAD"
	FormatXQH    = "MQXMIT"
	FormatCICS   = "MQCICS"
	FormatIMS    = "MQIMS"
)

// The usual encodings.
const (
	BigEndian    = 273
	LittleEndian = 546
)

const (
	inheritCCSID  = -2
	defaultEBCDIC = 500
	formatLength  = 8
)

// The reason codes (MQRC_*) of an Error.
const (
	ReasonMD        = 2026
	ReasonDLH       = 2141
	ReasonHeader    = 2142
	ReasonMDE       = 2248
	ReasonXQH       = 2260
	ReasonRFH       = 2334
	ReasonRFHString = 2335
	ReasonFolder    = 2421
)

// Error is a fault in a header. It names the place and never quotes a value.
type Error struct {
	Reason int32
	// Field is the structure and its field, such as "MQRFH2 StrucLength".
	Field string
	// Offset counts from the start of the message's bytes.
	Offset  int
	Problem string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s at offset %d: %s", e.Field, e.Offset, e.Problem)
}

// layout is what is fixed about one kind of structure.
type layout struct {
	name   string
	id     string // StrucId, or "" for any
	length int    // the least
	nextAt int    // the offset of the form of what follows
	reason int32
}

// coder moves the fields of one structure from or to its bytes, so that each layout is spelled out once.
// The bytes are known to be long enough.
type coder struct {
	*layout
	data    []byte
	at      int
	writing bool
	little  bool
	ebcdic  int // the CCSID of the text, or 0 if it is ASCII and needs no conversion
	err     error
}

// reader returns a coder for the structure at data[at:], having checked its length and StrucId. The bytes themselves
// tell the byte order and ASCII from EBCDIC; ccsid only chooses among EBCDIC pages.
func reader(l *layout, data []byte, at int, ccsid int32) coder {
	c := coder{layout: l, data: data, at: at}
	if len(data)-at < l.length {
		c.fail("", at, "needs %d bytes, but %d are left", l.length, len(data)-at)
		return c
	}
	c.little = data[at+4] != 0 // Version is small
	if data[at] >= 0x80 {
		c.ebcdic = defaultEBCDIC
		if codec.IsEBCDIC(int(ccsid)) {
			c.ebcdic = int(ccsid)
		}
	}
	var id string
	if c.text("StrucId", &id, 4); l.id != "" && id != l.id {
		c.fail("StrucId", at, "is not %q in ASCII or EBCDIC", l.id)
	}
	return c
}

// writer returns a coder for a structure of that length at the end of dst, having written its StrucId.
func writer(l *layout, dst []byte, length int, own Form) coder {
	c := coder{
		layout: l, data: append(dst, make([]byte, length)...), at: len(dst),
		writing: true, little: codec.LittleEndian(int(own.Encoding)),
	}
	if own.CCSID != codec.UTF8 && codec.IsEBCDIC(int(own.CCSID)) {
		c.ebcdic = int(own.CCSID)
	}
	id := l.id
	c.text("StrucId", &id, 4)
	return c
}

func (c *coder) fail(field string, at int, format string, args ...any) {
	if c.err == nil {
		c.err = &Error{c.reason, strings.TrimSpace(c.name + " " + field), at, fmt.Sprintf(format, args...)}
	}
}

// own returns the form that the structure was found to have.
func (c *coder) own() Form {
	f := Form{Encoding: BigEndian, CCSID: codec.UTF8}
	if c.little {
		f.Encoding = LittleEndian
	}
	if c.ebcdic != 0 {
		f.CCSID = int32(c.ebcdic)
	}
	return f
}

func (c *coder) take(n int) []byte {
	c.at += n
	return c.data[c.at-n : c.at : c.at]
}

func (c *coder) long(p *int32) {
	switch b := c.take(4); {
	case c.writing && c.little:
		binary.LittleEndian.PutUint32(b, uint32(*p))
	case c.writing:
		binary.BigEndian.PutUint32(b, uint32(*p))
	case c.little:
		*p = int32(binary.LittleEndian.Uint32(b))
	default:
		*p = int32(binary.BigEndian.Uint32(b))
	}
}

// value writes n, or reads a number and returns it.
func (c *coder) value(n int) int {
	v := int32(n)
	c.long(&v)
	return int(v)
}

func (c *coder) bytes(p []byte) {
	if c.writing {
		copy(c.take(len(p)), p)
	} else {
		copy(p, c.take(len(p)))
	}
}

// text moves a field that ends at its first NUL or at its padding.
func (c *coder) text(field string, p *string, n int) {
	c.opaqueText(field, p, n)
	if !c.writing {
		if end := strings.IndexByte(*p, 0); end >= 0 {
			*p = strings.TrimRight((*p)[:end], " ")
		}
	}
}

// opaqueText moves a text field in which programs also keep binary data, NULs included.
func (c *coder) opaqueText(field string, p *string, n int) {
	b := c.take(n)
	text, page, options := codec.Charset{CCSID: codec.UTF8}, codec.Charset{CCSID: c.ebcdic}, codec.Options{Newline: codec.Table}
	if !c.writing {
		if c.ebcdic != 0 {
			options.Substitute = true // so that it cannot fail
			b, _, _ = codec.Convert(nil, b, page, text, options)
		}
		if *p = view(bytes.TrimRight(b, " ")); strings.TrimLeft(*p, "\x00") == "" {
			*p = ""
		}
		return
	}
	content, blank := unsafe.Slice(unsafe.StringData(*p), len(*p)), byte(' ')
	if c.ebcdic != 0 {
		var err error
		if content, _, err = codec.Convert(nil, content, text, page, options); err != nil {
			c.fail(field, c.at-n, "%v", err)
		}
		blank = 0x40
	}
	if len(content) > n {
		c.fail(field, c.at-n, "takes %d bytes, more than %d", len(content), n)
	}
	for i := copy(b, content); i < n; i++ {
		b[i] = blank
	}
}

func (c *coder) form(f *Form) {
	c.long(&f.Encoding)
	c.long(&f.CCSID)
	c.text("Format", &f.Format, formatLength)
}

// Within returns f with a CCSID of 0 or -2, which both mean "the same as the structure that says so", made real.
func (f Form) Within(holder Form) Form {
	if f.CCSID == 0 || f.CCSID == inheritCCSID {
		f.CCSID = holder.CCSID
	}
	return f
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
