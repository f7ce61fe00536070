package local

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// mqFormat is the one kind of Original that is stored.
const mqFormat = "mq"

// A record holds, in order (numbers are varints):
//
//	8 bytes        when it was stored, in milliseconds since 1970, little-endian
//	length, bytes  the terms
//	length, bytes  the message in MQ form, if it came so
//	number         how many bytes at the end of that form are the body, which the binary form then leaves out
//	the rest       the message's binary form
const timeSize = 8

var errRecord = errors.New("its record is cut short")

func appendRecord(dst []byte, m *message.Message, terms string, now time.Time) ([]byte, error) {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(now.UnixMilli()))
	dst = append(binary.AppendUvarint(dst, uint64(len(terms))), terms...)
	if m.Original.Format != mqFormat {
		return m.AppendBinary(append(dst, 0, 0))
	}
	original := m.Original.Data
	dst = append(binary.AppendUvarint(dst, uint64(len(original))), original...)
	if len(m.Body.Data) == 0 || !bytes.HasSuffix(original, m.Body.Data) {
		return m.AppendBinary(append(dst, 0))
	}
	bare := *m
	bare.Body.Data = nil
	return bare.AppendBinary(binary.AppendUvarint(dst, uint64(len(m.Body.Data))))
}

func storedAt(record []byte) time.Time {
	if len(record) < timeSize {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.LittleEndian.Uint64(record)))
}

// decoder turns records into messages that point into them. The zero decoder is ready.
type decoder struct {
	slab  message.Slab
	terms string // the last ones, which the next message nearly always shares
}

func (d *decoder) decodeAll(log *store.Log, records []store.Record) []message.Message {
	name := log.Name()
	stream := "local/" + log.Incarnation()
	messages := make([]message.Message, len(records))
	for i, r := range records {
		m := &messages[i]
		if err := d.decode(m, r.Data); err != nil {
			*m = message.Message{
				Body:  message.Binary(r.Data),
				Fault: message.Faultf(message.ReasonFormat, "message %d of disk queue %q: %v", r.From.Seq, name, err),
			}
		}
		if m.Position = (message.Position{Stream: stream, Seq: r.From.Seq}); m.Address == "" {
			m.Address = name
		}
	}
	return messages
}

func (d *decoder) decode(m *message.Message, record []byte) (err error) {
	terms, rest := cutField(record[min(timeSize, len(record)):])
	original, rest := cutField(rest)
	body, n := binary.Uvarint(rest)
	if n <= 0 || body > uint64(len(original)) {
		return errRecord
	}
	if *m, err = message.ParseBinary(rest[n:], &d.slab); err != nil {
		return err
	}
	if string(terms) != d.terms {
		d.terms = string(terms)
	}
	m.Terms = d.terms
	if len(original) > 0 {
		m.Original = message.Original{Format: mqFormat, Data: original}
	}
	if body > 0 {
		m.Body.Data = original[len(original)-int(body):]
	}
	return nil
}

// cutField takes a length and that many bytes. If they are not there, both results are empty.
func cutField(data []byte) (field, rest []byte) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil
	}
	return data[n:][:size:size], data[n:][size:]
}
