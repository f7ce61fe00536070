package file

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crossmq/crossmq/codec/lines"
	"github.com/crossmq/crossmq/mapping/dump"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// reader returns a file's next message, with bytes that identify it until the next call, or io.EOF.
// A message that cannot be read has a Fault.
type reader func() (m message.Message, identity []byte, err error)

func fromStart(f *io.SectionReader) io.Reader { return io.NewSectionReader(f, 0, f.Size()) }

// formatOf tells a file's format by its first character. It is Auto for a file that has none.
func formatOf(f *io.SectionReader) Format {
	for in := bufio.NewReader(transform.NewReader(fromStart(f), unicode.BOMOverride(transform.Nop))); ; {
		switch b, err := in.ReadByte(); {
		case err != nil:
			return Auto
		case b == '{' || b == '[':
			return JSONLines
		case b > ' ':
			return Dump
		}
	}
}

func newReader(f *io.SectionReader, format Format) reader {
	if format == Auto {
		format = formatOf(f)
	}
	if format == JSONLines {
		return lineReader(fromStart(f))
	}
	return dumpReader(fromStart(f))
}

func faulty(data []byte, fault *message.Fault) (message.Message, []byte, error) {
	return message.Message{Body: message.Binary(data), Fault: fault}, data, nil
}

func dumpReader(r io.Reader) reader {
	messages := dump.NewReader(r)
	return func() (message.Message, []byte, error) {
		data, err := messages.Read()
		if bad, ok := errors.AsType[*dump.Error](err); ok {
			return faulty(bad.Text, message.AsFault(bad, message.ReasonFormat))
		} else if err != nil {
			return message.Message{}, nil, err
		}
		m, err := mq.Decode(data, mq.Defaults(), time.Now())
		if err != nil {
			return faulty(data, message.AsFault(err, message.ReasonHeader))
		}
		return m, data, nil
	}
}

// lineReader differs from message.LineReader in going on after a bad line.
func lineReader(r io.Reader) reader {
	in, number := lines.NewScanner(r, message.MaxLine), 0
	return func() (message.Message, []byte, error) {
		for in.Scan() {
			number++
			if len(bytes.TrimSpace(in.Bytes())) == 0 {
				continue
			}
			line := slices.Clone(in.Bytes())
			m, err := message.ParseJSON(line)
			if err != nil {
				return faulty(line, message.Faultf(message.ReasonFormat, "line %d, %v", number, err))
			}
			return m, line, nil
		}
		if err := in.Err(); err != nil {
			return message.Message{}, nil, fmt.Errorf("line %d: %w", number+1, err)
		}
		return message.Message{}, nil, io.EOF
	}
}
