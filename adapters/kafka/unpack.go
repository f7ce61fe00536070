package kafka

import (
	"errors"
	"fmt"

	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

const (
	maxReceived = 2048 // messages from one Receive
	fieldCost   = 48   // the bytes of memory that a decoded header takes
)

// unpacker turns a delivery into messages, a bounded number at a time.
type unpacker struct {
	topic              string
	maxCount, maxBytes int
	decoder            mapping.Decoder

	delivery     // what is left of it
	expected int // about how many records that is
	reader   recordReader
	reading  bool // the reader has a batch of the first span

	// marks has one entry for each message of the last unpack, and ends one for each span that it finished.
	marks, ends []mark
}

func (u *unpacker) begin(d delivery) {
	u.delivery, u.reading, u.expected = d, false, 0
	for _, s := range d.spans {
		for _, b := range s.batches {
			u.expected += int(max(0, b.int32(countAt)))
		}
	}
}

func (u *unpacker) unpack() []message.Message {
	u.marks, u.ends = u.marks[:0], u.ends[:0]
	messages := make([]message.Message, 0, min(max(0, u.expected), u.maxCount))
	for size := 0; len(u.spans) > 0 && len(messages) < u.maxCount && size < u.maxBytes; {
		s := &u.spans[0]
		if !u.reading {
			if len(s.batches) == 0 {
				u.ends = append(u.ends, s.end())
				*s, u.spans = span{}, u.spans[1:]
				continue
			}
			u.reader.reset(s.batches[0])
			s.batches = s.batches[1:]
		}
		r, err := u.reader.next()
		u.reading = err == nil
		if err == nil && r.offset < s.from || err != nil && errors.Is(err, errBatchEnd) {
			continue
		}
		messages = append(messages, message.Message{})
		m := &messages[len(messages)-1]
		if err == nil {
			u.decoder.Decode(m, r.timestamp, r.content)
		} else { // The whole batch stands for the records that are left in it.
			b := u.reader.batch
			r = record{offset: b.last(), content: b}
			m.Body = message.Binary(b)
			m.Fault = message.AsFault(fmt.Errorf("the batch that starts at offset %d and ends here: %w", b.first(), err), message.ReasonFormat)
		}
		if m.Fault != nil {
			m.Fault = message.Faultf(m.Fault.Reason, "topic %s, partition %d, offset %d: %s", u.topic, s.partition, r.offset, m.Fault.Text)
		}
		m.Address, m.Partition, m.Position = u.topic, s.partition, message.Position{Stream: s.stream, Seq: u.reader.batch.seq(r.offset)}
		u.marks = append(u.marks, mark{s.partition, u.reader.batch.term(), r.offset + 1})
		size += len(r.content) + fieldCost*len(m.Properties)
	}
	u.expected -= len(messages)
	return messages
}
