package local

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// A record holds, in order (numbers are varints):
//
//	8 bytes        when it was stored, in milliseconds since 1970, little-endian
//	8 bytes        the writer
//	length, bytes  the terms
//	1 byte         the index in originalFormats of the form that the message came in
//	length, bytes  the message in that form
//	number         where the body is
//	the rest       the message's binary form
const (
	timeSize  = 8
	stampSize = timeSize + len(writer)
)

// writer tells this process's records from any other's. It is part of their stream's name, since a restored or copied
// directory gives sequence numbers out again, and a target would take its new messages for repeats.
var writer = [8]byte(binary.LittleEndian.AppendUint64(nil, rand.Uint64()))

var originalFormats = []string{"", string(mq.MQ), string(mq.RFH2)}

// Where a record's body is. A higher number, less bodyAtEnd, counts the bytes that end the original and are the body.
const (
	bodyInBinary   = iota
	bodyInOriginal // as mq.Decode reads it: a map or a stream
	bodyAtEnd
)

var errRecord = errors.New("its record is malformed")

func appendRecord(dst []byte, m *message.Message, terms string, now time.Time) ([]byte, error) {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(now.UnixMilli()))
	dst = append(dst, writer[:]...)
	dst = append(binary.AppendUvarint(dst, uint64(len(terms))), terms...)
	format := slices.Index(originalFormats, m.Original.Format)
	if format <= 0 {
		return m.AppendBinary(append(dst, 0, 0, bodyInBinary))
	}
	original := m.Original.Data
	dst = append(binary.AppendUvarint(append(dst, byte(format)), uint64(len(original))), original...)
	bare, place := *m, bodyInBinary
	if len(m.Body.Data) > 0 && bytes.HasSuffix(original, m.Body.Data) {
		bare.Body.Data, place = nil, bodyAtEnd+len(m.Body.Data)
	} else if m.Body.Value.Present() {
		// The endpoint that read the message may have had other settings.
		if value, err := originalValue(m.Original); err == nil && value.Equal(m.Body.Value) {
			bare.Body.Value, place = message.Value{}, bodyInOriginal
		}
	}
	return bare.AppendBinary(binary.AppendUvarint(dst, uint64(place)))
}

func originalValue(o message.Original) (message.Value, error) {
	m, err := mq.Decode(o.Data, mq.Options{Envelope: mq.Envelope(o.Format)}, time.Time{})
	return m.Body.Value, err
}

func storedAt(record []byte) time.Time {
	if len(record) < timeSize {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.LittleEndian.Uint64(record)))
}

// decoder turns records into messages that point into them.
type decoder struct {
	slab  *message.Slab
	terms string // the last ones, which the next message nearly always shares
}

// slabWorthy is how many messages make up for the size of a slab. None is kept between reads, so that an idle queue holds none.
const slabWorthy = 32

func decodeAll(log *store.Log, records []store.Record) []message.Message {
	var d decoder
	if len(records) >= slabWorthy {
		d.slab = new(message.Slab)
	}
	name := log.Name()
	var stream string
	var streamWriter []byte
	messages := make([]message.Message, len(records))
	for i, r := range records {
		m := &messages[i]
		if err := d.decode(m, r.Data); err != nil {
			*m = message.Message{
				Body:  message.Binary(r.Data),
				Fault: message.Faultf(message.ReasonFormat, "message %d of disk queue %q: %v", r.From.Seq, name, err),
			}
		}
		if w := r.Data[min(timeSize, len(r.Data)):min(stampSize, len(r.Data))]; stream == "" || !bytes.Equal(w, streamWriter) {
			stream, streamWriter = "local/"+log.Incarnation()+"/"+hex.EncodeToString(w), w
		}
		if m.Position = (message.Position{Stream: stream, Seq: r.From.Seq}); m.Address == "" {
			m.Address = name
		}
	}
	return messages
}

func (d *decoder) decode(m *message.Message, record []byte) (err error) {
	terms, rest := cutField(record[min(stampSize, len(record)):])
	if len(rest) == 0 || int(rest[0]) >= len(originalFormats) {
		return errRecord
	}
	format := originalFormats[rest[0]]
	original, rest := cutField(rest[1:])
	place, n := binary.Uvarint(rest)
	if n <= 0 || place > bodyAtEnd+uint64(len(original)) {
		return errRecord
	}
	if *m, err = message.ParseBinary(rest[n:], d.slab); err != nil {
		return err
	}
	if string(terms) != d.terms {
		d.terms = string(terms)
	}
	if m.Terms = d.terms; format != "" {
		m.Original = message.Original{Format: format, Data: original}
	}
	if place == bodyInOriginal {
		m.Body.Value, err = originalValue(m.Original)
	} else if place > bodyAtEnd {
		m.Body.Data = original[len(original)-int(place-bodyAtEnd):]
	}
	return err
}

// cutField takes a length and that many bytes. If they are not there, both results are empty.
func cutField(data []byte) (field, rest []byte) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil
	}
	return data[n:][:size:size], data[n:][size:]
}
