// Package kafka maps messages to and from Kafka records.
package kafka

import (
	"encoding/binary"
	"math/bits"

	"github.com/crossmq/crossmq/message"
)

// NoTimestamp is the time of a record that has none.
const NoTimestamp = -1

// Record is a record apart from its place in a batch. A nil key or value is null.
type Record struct {
	Timestamp  int64 // Unix milliseconds
	Key, Value []byte
	headers    []byte // as on the wire, count included
}

// Size is the number of bytes that Append adds.
func (r *Record) Size() int { return sizeOf(r.Key) + sizeOf(r.Value) + len(r.headers) }

// Append adds the record's content: its key, value and headers as they follow the offset delta in a batch.
func (r *Record) Append(dst []byte) []byte {
	return append(appendBytes(appendBytes(dst, r.Key), r.Value), r.headers...)
}

// AppendAround is Append without the bytes of the value, which is not null. It also returns where those belong.
func (r *Record) AppendAround(dst []byte) (content []byte, valueAt int) {
	dst = binary.AppendVarint(appendBytes(dst, r.Key), int64(len(r.Value)))
	return append(dst, r.headers...), len(dst)
}

// splitRecord reverses Append. The record points into content.
func splitRecord(timestamp int64, content []byte) (Record, *message.Fault) {
	r := Record{Timestamp: timestamp}
	var ok bool
	if r.Key, r.headers, ok = cutBytes(content); !ok {
		return r, message.Faultf(message.ReasonFormat, "the key at byte 0 does not fit the record")
	}
	at := len(content) - len(r.headers)
	if r.Value, r.headers, ok = cutBytes(r.headers); !ok {
		return r, message.Faultf(message.ReasonFormat, "the value at byte %d does not fit the record", at)
	}
	return r, nil
}

// cutBytes takes a varint length, which is -1 for null, and that many bytes off the front of b.
func cutBytes(b []byte) (field, rest []byte, ok bool) {
	if len(b) > 0 && b[0]&0x81 == 0 { // a length below 64, as most are
		if end := 1 + int(b[0]>>1); end <= len(b) {
			return b[1:end:end], b[end:], true
		}
	}
	n, width := binary.Varint(b)
	if width <= 0 || n < -1 || n > int64(len(b)-width) {
		return nil, nil, false
	}
	if n < 0 {
		return nil, b[width:], true
	}
	end := width + int(n)
	return b[width:end:end], b[end:], true
}

func appendBytes(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

func sizeOf(b []byte) int { return VarintSize(int64(len(b))) + len(b) }

// VarintSize is the number of bytes that a record takes for the number n.
func VarintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }
