package rfh2

import (
	"bytes"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/codec"
)

// MaxFolders is the most folders that one message may have.
const MaxFolders = 1024

var rfh2Layout = layout{"MQRFH2", "RFH", commonLength + 4, commonNextAt, ReasonRFH}

// Folder is the text of one folder, in UTF-8 and without its padding.
type Folder struct {
	Text string
	// Offset is where it starts in the message.
	Offset int
}

// Folders appends the folders of an MQRFH2 to dst, and nothing for other headers. It does not parse their text.
func (h Header) Folders(dst []Folder) ([]Folder, error) {
	c, ok := h.fields(FormatRFH2, commonLength)
	if !ok {
		return dst, nil
	}
	charset := codec.Charset{CCSID: c.value(0), Encoding: int(c.own().Encoding)}
	for c.at < len(h.Data) && c.err == nil {
		at, left := h.Offset+c.at, len(h.Data)-c.at-4
		if left < 0 {
			c.fail("NameValueLength", at, "is cut off by StrucLength")
		} else if length := c.value(0); length < 0 || length > left {
			c.fail("NameValueLength", at, "is %d, but %d bytes of the header are left", length, left)
		} else if text, err := folderText(c.take(length), charset); err != nil {
			c.fail("NameValueData", at+4, "%v", err)
		} else if len(dst) == MaxFolders {
			c.fail("NameValueData", at+4, "is past the limit of %d folders", MaxFolders)
		} else if text != "" {
			dst = append(dst, Folder{text, at + 4})
		}
	}
	return dst, c.err
}

func folderText(data []byte, charset codec.Charset) (text string, err error) {
	if charset.CCSID != codec.UTF8 || !utf8.Valid(data) {
		if data, _, err = codec.Convert(nil, data, charset, codec.Charset{CCSID: codec.UTF8}, codec.Options{}); err != nil {
			return "", err
		}
	}
	if end := bytes.IndexByte(data, 0); end >= 0 && bytes.HasSuffix(bytes.TrimRight(data[:end], " "), []byte(">")) {
		data = data[:end] // a C string, with whatever was left in its buffer
	}
	// IBM's Java classes pad UTF-16 with a byte-order mark.
	return strings.TrimRightFunc(view(data), func(r rune) bool { return r == ' ' || r == 0 || r == '\uFEFF' }), nil
}

// Writer builds an MQRFH2 at the end of a buffer. Call Begin, then Open, Element and Close for each folder, then End.
type Writer struct {
	c       coder
	start   int
	charset codec.Charset
	folder  string
	opened  int // where the open folder's length goes
	content int // where its first element goes
}

// Begin starts a header of the form own, whose folders are in nameValueCCSID: UTF-8, or one of UTF-16's.
func (w *Writer) Begin(dst []byte, own, next Form, nameValueCCSID int) {
	*w = Writer{
		c:     commonWriter(&rfh2Layout, dst, 2, rfh2Layout.length, own, next),
		start: len(dst), charset: codec.Charset{CCSID: nameValueCCSID, Encoding: int(own.Encoding)},
	}
	w.c.value(nameValueCCSID)
}

// Open starts a folder.
func (w *Writer) Open(name string) {
	w.folder, w.opened = name, len(w.c.data)
	w.c.data = append(append(append(w.c.data, 0, 0, 0, 0, '<'), name...), '>')
	w.content = len(w.c.data)
}

// Element adds an element to the open folder.
func (w *Writer) Element(e *Element) { w.c.data = e.Append(w.c.data) }

// Markup adds text to the open folder as it is.
func (w *Writer) Markup(text string) { w.c.data = append(w.c.data, text...) }

// Close ends the open folder, and takes it back if it is empty.
func (w *Writer) Close() {
	if len(w.c.data) == w.content {
		w.c.data = w.c.data[:w.opened]
		return
	}
	w.c.data = append(append(append(w.c.data, "</"...), w.folder...), '>')
	w.seal()
}

// Folder adds a whole folder as it is.
func (w *Writer) Folder(text string) {
	w.opened = len(w.c.data)
	w.c.data = append(append(w.c.data, 0, 0, 0, 0), text...)
	w.seal()
}

// seal converts and pads the last folder, and writes its length.
func (w *Writer) seal() {
	c, start := &w.c, w.opened+4
	if w.charset.CCSID == codec.UTF8 {
		c.data = append(c.data, "   "[:-(len(c.data)-start)&3]...)
	} else {
		text, _, err := codec.Convert(nil, append(c.data[start:], ' '), codec.Charset{CCSID: codec.UTF8}, w.charset, codec.Options{})
		if err != nil {
			c.fail("NameValueData", start-w.start, "%v", err)
		}
		c.data = append(c.data[:start], text[:len(text)&^3]...) // the added blank stays if it is needed as padding
	}
	c.at = w.opened
	c.value(len(c.data) - start)
}

// End returns the buffer with the finished header.
func (w *Writer) End() ([]byte, error) {
	c, length := &w.c, len(w.c.data)-w.start
	if length > math.MaxInt32 {
		c.fail("StrucLength", 8, "cannot hold %d", length)
	}
	c.at = w.start + 8
	c.value(length)
	return c.data, c.err
}
