package inspect

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/codec/copybook"
	"github.com/crossmq/crossmq/codec/lines"
	"github.com/crossmq/crossmq/message"
)

// Stream describes the conversion of a file.
type Stream struct {
	// Conversion's To follows from which CCSIDs are given.
	bridge.Conversion
	// RDW says that each record has a record descriptor word before it: its length, these four bytes included.
	RDW bool
	// Length is that of fixed-length records, if it is not the copybook's.
	Length int
}

const (
	rdwLength  = 4
	bufferSize = 256 << 10
)

// Convert converts text, records to JSON lines, JSON lines to records, or records to records. Its memory does not grow
// with the input. At a bad record it stops, having written all those before.
func Convert(w io.Writer, r io.Reader, s Stream) (substituted int, err error) {
	switch {
	case s.Copybook == "" && (s.FromCCSID == 0 || s.CCSID == 0):
		return 0, errors.New("give both --from-ccsid and --to-ccsid, or a --copybook and one of them")
	case s.FromCCSID == 0 && s.CCSID == 0:
		return 0, errors.New("give --from-ccsid to turn records into JSON lines, or --to-ccsid for the way back")
	case s.Length < 0 || s.Length > copybook.MaxRecord:
		return 0, fmt.Errorf("--record-length must be from 1 to %d", copybook.MaxRecord)
	case s.FromCCSID == 0:
		s.To = "record"
	case s.CCSID == 0 && s.Encoding == 0:
		s.To = "json"
	}
	if err := s.Load(); err != nil {
		return 0, err
	}
	if s.Layout() == nil && !s.RDW && s.Length == 0 {
		return codec.Copy(w, r, s.from(), s.to(), s.TextOptions())
	}
	convert, err := s.converter()
	if err != nil {
		return 0, err
	}
	out := bufio.NewWriterSize(w, bufferSize)
	substituted, err = s.each(out, r, convert)
	return substituted, cmp.Or(err, out.Flush())
}

func (s *Stream) from() codec.Charset {
	return codec.Charset{CCSID: int(s.FromCCSID), Encoding: int(s.FromEncoding)}
}

func (s *Stream) to() codec.Charset {
	return codec.Charset{CCSID: int(cmp.Or(s.CCSID, s.FromCCSID)), Encoding: int(s.Encoding)}
}

// converter appends what one record or line becomes.
type converter func(dst, src []byte) (out []byte, substituted int, err error)

func (s *Stream) converter() (converter, error) {
	layout := s.Layout()
	if layout == nil {
		return s.lineConverter()
	}
	if s.Length = cmp.Or(s.Length, layout.Size()); s.Length < layout.Size() {
		return nil, fmt.Errorf("--record-length is less than the copybook's %d bytes", layout.Size())
	}
	if s.To == "record" {
		to, err := layout.Codec(int(s.CCSID), codec.Encoding(s.Encoding))
		return s.framed(to, to.AppendRecord), err
	}
	from, err := layout.Codec(int(s.FromCCSID), codec.Encoding(s.FromEncoding))
	if err != nil {
		return nil, err
	}
	if s.To == "json" {
		return func(dst, record []byte) ([]byte, int, error) {
			dst, substituted, err := from.AppendJSON(dst, record)
			return append(dst, '\n'), substituted, err
		}, nil
	}
	// A file has no label, so with no encoding given it gets the one that it would be read in.
	to, err := layout.Codec(s.to().CCSID, codec.Encoding(cmp.Or(s.Encoding, s.FromEncoding)))
	return s.framed(to, func(dst, record []byte) ([]byte, int, error) {
		record, substituted, err := from.Recode(record, to)
		return append(dst, record...), substituted, err
	}), err
}

// lineConverter turns each record of a data set of text into a line.
func (s *Stream) lineConverter() (converter, error) {
	text, err := codec.NewConverter(s.from(), s.to(), s.TextOptions())
	if err != nil {
		return nil, err
	}
	newline, _, err := codec.Convert(nil, []byte("\n"), codec.Charset{CCSID: codec.UTF8}, s.to(), s.TextOptions())
	return func(dst, record []byte) ([]byte, int, error) {
		dst, substituted, err := text.Append(dst, record)
		return append(dst, newline...), substituted, err
	}, err
}

// framed gives each record its prefix or its padding.
func (s *Stream) framed(to *copybook.Codec, convert converter) converter {
	return func(dst, src []byte) ([]byte, int, error) {
		if !s.RDW {
			out, substituted, err := convert(dst, src)
			return to.AppendBlanks(out, s.Length-(len(out)-len(dst))), substituted, err
		}
		const longest = 32760
		out, substituted, err := convert(append(dst, make([]byte, rdwLength)...), src)
		if length := len(out) - len(dst); length > longest {
			err = fmt.Errorf("it takes %d bytes, and an RDW allows %d", length, longest)
		}
		binary.BigEndian.PutUint16(out[len(dst):], uint16(len(out)-len(dst)))
		return out, substituted, err
	}
}

func (s *Stream) scanner(r io.Reader) *bufio.Scanner {
	if s.To == "record" {
		return lines.NewScanner(r, message.MaxLine)
	}
	in := bufio.NewScanner(r)
	in.Buffer(make([]byte, bufferSize), copybook.MaxRecord)
	in.Split(s.split)
	return in
}

func (s *Stream) each(w *bufio.Writer, r io.Reader, convert converter) (substituted int, err error) {
	in, inLines := s.scanner(r), s.To == "record"
	var number, offset int
	place := func(err error) error {
		if inLines {
			return fmt.Errorf("line %d: %w", number, err)
		}
		return fmt.Errorf("record %d, which starts at byte %d: %w", number, offset, err)
	}
	var out []byte
	for number = 1; in.Scan(); number++ {
		item := in.Bytes()
		if inLines && len(bytes.TrimSpace(item)) == 0 {
			continue
		}
		if !inLines && s.RDW {
			item = item[rdwLength:]
		}
		var n int
		if out, n, err = convert(out[:0], item); err != nil {
			return substituted, place(err)
		}
		if _, err := w.Write(out); err != nil {
			return substituted, err
		}
		substituted, offset = substituted+n, offset+len(in.Bytes())
	}
	if in.Err() != nil {
		return substituted, place(in.Err())
	}
	return substituted, nil
}

// split is the bufio.SplitFunc of records.
func (s *Stream) split(data []byte, atEOF bool) (advance int, record []byte, err error) {
	length := s.Length
	if s.RDW {
		if length = rdwLength; len(data) >= rdwLength {
			if length = int(binary.BigEndian.Uint16(data)); length < rdwLength || data[2]|data[3] != 0 {
				return 0, nil, errors.New("it does not start with an RDW: a big-endian length of 4 or more, and two zero bytes")
			}
		}
	}
	switch {
	case len(data) >= length:
		return length, data[:length], nil
	case !atEOF || len(data) == 0:
		return 0, nil, nil
	}
	err = fmt.Errorf("the input ends after %d of its %d bytes", len(data), length)
	if layout := s.Layout(); layout != nil && !s.RDW {
		if from, codecErr := layout.Codec(int(s.FromCCSID), codec.Encoding(s.FromEncoding)); codecErr == nil {
			if _, _, where := from.AppendJSON(nil, data); where != nil {
				err = fmt.Errorf("%w: %w", err, where)
			}
		}
	}
	return 0, nil, err
}
