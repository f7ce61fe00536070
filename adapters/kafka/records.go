package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/crossmq/crossmq/internal/grow"
	"github.com/crossmq/crossmq/message"
)

const (
	maxInflated = 128 << 20 // one record of a compressed batch
	inflateStep = 256 << 10
)

// record is one record of a batch. Its content is what mapping.Decoder reads.
type record struct {
	offset, timestamp int64
	content           []byte
}

// recordReader walks through one batch at a time. It decompresses only a step ahead, so that memory does not depend
// on how well a batch was compressed. It never overwrites a record that it has returned.
type recordReader struct {
	limit int // on any record, if it is not 0

	batch batch
	left  int32  // records
	data  []byte // from the next record on, as far as it is at hand

	decompressor
	stream io.Reader // the rest of a compressed batch
	room   []byte    // decompressed bytes, of which data is the end, and space for more
	err    error     // why the stream ended
}

func (r *recordReader) reset(b batch) {
	r.batch, r.left, r.data, r.err = b, b.int32(countAt), b[batchHeaderLen:], io.EOF
	if b.codec() != uncompressed && len(r.data) > 0 {
		r.stream, r.err = r.open(b.codec(), r.data)
		r.data = nil
	}
}

// errBatchEnd follows a batch's last record.
var errBatchEnd = errors.New("end of batch")

// next returns the next record. After any error the batch is done with.
func (r *recordReader) next() (record, error) {
	r.fill(binary.MaxVarintLen32)
	if r.left <= 0 {
		if len(r.data) > 0 {
			return record{}, errors.New("it holds more records than it says")
		}
		return record{}, r.cause(errBatchEnd)
	}
	size, width := binary.Varint(r.data)
	if width <= 0 || size < 1 {
		return record{}, r.cause(errors.New("a record's length is missing or malformed"))
	}
	if r.limit > 0 && size > int64(r.limit) {
		return record{}, message.Faultf(message.ReasonTooBig, "it has %d bytes, more than max_message_size allows", size)
	}
	if size > maxInflated && r.batch.codec() != uncompressed {
		return record{}, message.Faultf(message.ReasonTooBig, "a record decompresses to %d bytes, and the limit is %d", size, maxInflated)
	}
	end := width + int(min(size, maxFetched))
	if r.fill(end); end > len(r.data) {
		return record{}, r.cause(fmt.Errorf("a record of %d bytes does not fit it", size))
	}
	fields := r.data[width+1 : end : end] // after the attributes, which are unused
	r.data = r.data[end:]
	r.left--

	timeDelta, timeWidth := binary.Varint(fields)
	offsetDelta, offsetWidth := binary.Varint(fields[max(0, timeWidth):])
	if timeWidth <= 0 || offsetWidth <= 0 || offsetDelta < 0 || offsetDelta > int64(r.batch.int32(lastDeltaAt)) {
		return record{}, errors.New("a record's time or offset is malformed")
	}
	timestamp := r.batch.int64(firstTimeAt) + timeDelta
	if r.batch.is(appendTime) {
		timestamp = r.batch.int64(latestTimeAt)
	}
	return record{r.batch.first() + offsetDelta, timestamp, fields[timeWidth+offsetWidth:]}, nil
}

// cause prefers the decompressor's complaint, if it has one.
func (r *recordReader) cause(otherwise error) error {
	if errors.Is(r.err, io.EOF) || r.err == nil {
		return otherwise
	}
	return fmt.Errorf("it cannot be decompressed: %w", r.err)
}

// fill decompresses until data has n bytes or the stream ends.
func (r *recordReader) fill(n int) {
	for len(r.data) < n && r.err == nil {
		if len(r.room) == cap(r.room) {
			r.room = grow.Towards(r.data, max(n, inflateStep), trustedLength)
		}
		var read int
		start := len(r.room) - len(r.data)
		read, r.err = r.stream.Read(r.room[len(r.room):cap(r.room)])
		r.room = r.room[:len(r.room)+read]
		r.data = r.room[start:]
	}
}
