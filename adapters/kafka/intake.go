package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

const (
	maxOffers = 8192 // topics, and partitions, in one Produce request
	// maxUnpacked bounds the memory of one batch's messages, beyond that of one of the largest size.
	maxUnpacked = 64 << 20
	messageCost = 256 // the bytes of memory that a message takes beside its content
)

// verdict is the answer to one batch. The zero verdict accepts it.
type verdict struct {
	code    int16
	words   string
	records []kmsg.ProduceResponseTopicPartitionErrorRecord
}

func refuse(code *kerr.Error, format string, args ...any) verdict {
	return verdict{code: code.Code, words: fmt.Sprintf(format, args...)}
}

// offering is a Produce request.
type offering struct {
	transactional bool
	acks          int16
	timeout       time.Duration
	topics        []offeredTopic
}

type offeredTopic struct {
	name   string
	offers []offer
}

type offer struct {
	partition int32
	records   []byte
}

// parseProduce points into the request. kmsg's decoder would allocate 64 bytes for each byte of a hostile one.
func parseProduce(r request) (o offering, err error) {
	c, compact := cursor{rest: r.body}, r.IsFlexible()
	length := func(wide bool) int {
		switch {
		case compact:
			return c.uvarint() - 1
		case wide:
			return int(c.int32())
		default:
			return int(c.int16())
		}
	}
	end := func() {
		if compact {
			c.skipTags()
		}
	}
	if r.GetVersion() >= 3 {
		o.transactional = len(c.take(max(0, length(false)))) > 0
	}
	o.acks, o.timeout = c.int16(), time.Duration(c.int32())*time.Millisecond
	offers := 0
	for topics := length(true); topics > 0 && !c.short; topics-- {
		t := offeredTopic{name: string(c.take(length(false)))}
		partitions := max(0, length(true))
		if offers += partitions; offers > maxOffers || topics > maxOffers {
			return o, violation("Produce has more than %d topics or partitions", maxOffers)
		}
		for ; partitions > 0 && !c.short; partitions-- {
			t.offers = append(t.offers, offer{c.int32(), c.take(max(0, length(true)))})
			end()
		}
		o.topics = append(o.topics, t)
		end()
	}
	if end(); c.short || len(c.rest) > 0 {
		return o, violation("Produce is malformed at byte %d of its body", len(r.body)-len(c.rest))
	}
	return o, nil
}

// produce publishes a request's batches, and leaves the steps that answer it.
func (s *session) produce(r request) error {
	o, err := parseProduce(r)
	if err != nil {
		return err
	}
	response := &kmsg.ProduceResponse{Version: r.GetVersion(), Topics: make([]kmsg.ProduceResponseTopic, len(o.topics))}
	correlation, silent := r.correlation, o.acks == 0
	for i, t := range o.topics {
		answers := make([]kmsg.ProduceResponseTopicPartition, len(t.offers))
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.name, Partitions: answers}
		refusal := s.checkRoute(t.name)
		switch {
		case o.acks < -1 || o.acks > 1:
			refusal = refuse(kerr.InvalidRequiredAcks, "acks is %d", o.acks)
		case o.transactional:
			refusal = refuse(kerr.TransactionalIDAuthorizationFailed, producersOnly)
		}
		for j, offered := range t.offers {
			answer := &answers[j]
			answer.Default()
			answer.Partition, answer.BaseOffset = offered.partition, -1 // there is no log
			awaited, messages := &receipt{verdict: refusal}, []message.Message(nil)
			if refusal.code != 0 {
				s.turnAway(t.name, offered)
			} else if awaited, messages, err = s.take(t.name, offered, o.timeout); err != nil {
				return err
			}
			s.steps <- func() error { return s.settle(awaited, answer, silent) } // first, since Publish may wait for it
			if len(messages) > 0 {
				if err := s.tally.publisher.Publish(messages); err != nil {
					return err
				}
			}
		}
	}
	if !silent {
		s.steps <- func() error { return s.write(correlation, response) }
	}
	return nil
}

// take returns a batch's receipt, and those of its messages that must now be published.
func (s *session) take(topic string, o offer, timeout time.Duration) (*receipt, []message.Message, error) {
	b, refusal := s.checkBatch(o)
	if refusal.code != 0 {
		return &receipt{verdict: refusal}, nil, nil
	}
	splitter := s.splitters.Get().(*splitter)
	messages, refusal := splitter.split(b, topic, o.partition)
	s.splitters.Put(splitter)
	r := &receipt{verdict: refusal, count: int(b.int32(countAt)), first: b.int32(sequenceAt), checksum: b.int32(checksumAt)}
	if b.int64(producerIDAt) < 0 {
		if refusal.code == 0 {
			s.tally.expect(r)
		}
		return r, messages, nil
	}
	sequencer := s.producers.find(s.streamOf(b, topic, o.partition))
	for {
		awaited, from, obstacle := sequencer.admit(r, int16(b.int32(epochAt)>>16), s.tally)
		if obstacle == nil {
			return awaited, messages[min(from, len(messages)):], nil
		}
		// The wait is bounded, or the connections that a client gives up on would pile up behind a blocked route.
		ctx, cancel := context.WithTimeout(s.conn.Context(), min(max(timeout, time.Second), time.Minute))
		_, err := obstacle.wait(ctx)
		if cancel(); err != nil && !errors.Is(err, errLost) {
			return nil, nil, err
		}
	}
}

// turnAway notes the refusal of a batch that is not looked into. It may be the resend of one that was delivered.
func (s *session) turnAway(topic string, o offer) {
	if b, fault := s.checkBatch(o); fault.code == 0 {
		s.producers.noteRefusal(s.streamOf(b, topic, o.partition))
	}
}

func (s *session) streamOf(b batch, topic string, partition int32) streamKey {
	return streamKey{s.conn.Identity().Login, b.int64(producerIDAt), topic, partition}
}

func (s *session) checkBatch(o offer) (batch, verdict) {
	b, err := cutBatch(o.records)
	switch {
	case o.partition < 0 || o.partition >= s.partitions:
		return nil, refuse(kerr.UnknownTopicOrPartition, "there is no partition %d: the listener's partitions is %d", o.partition, s.partitions)
	case len(o.records) > magicAt && o.records[magicAt] != batchMagic:
		return nil, refuse(kerr.UnsupportedForMessageFormat, "%v", err)
	case err != nil:
		return nil, refuse(kerr.CorruptMessage, "%v", err)
	case b == nil || len(b) != len(o.records):
		return nil, refuse(kerr.InvalidRecord, "a partition takes exactly one whole batch")
	case b.is(control | transactional):
		return nil, refuse(kerr.InvalidRecord, producersOnly)
	case b.int32(countAt) < 1 || b.int32(countAt)-1 != b.int32(lastDeltaAt) || b.int64(producerIDAt) >= 0 && b.int32(sequenceAt) < 0:
		return nil, refuse(kerr.InvalidRecord, "the batch's count, last offset or sequence is wrong")
	default:
		return b, verdict{}
	}
}

// settle waits for a batch's outcome, and enters it in the response.
func (s *session) settle(r *receipt, answer *kmsg.ProduceResponseTopicPartition, silent bool) error {
	v, known, err := r.outcome()
	if !known {
		if err := s.out.Flush(); err != nil {
			return err
		}
		v, err = r.wait(s.conn.Context())
	}
	if err != nil || v.code == 0 {
		return err
	}
	if silent {
		s.conn.Log().Warn("a batch sent with acks=0 is refused, so its connection is closed", "error", v.words)
		return errProtocol
	}
	answer.ErrorCode, answer.ErrorMessage, answer.ErrorRecords = v.code, &v.words, v.records
	return nil
}

// splitter turns a batch into messages, all or none. It serves one goroutine.
type splitter struct {
	reader  recordReader
	decoder mapping.Decoder
	maxBody int
}

func newSplitter(maxMessage int) *splitter {
	s := &splitter{maxBody: maxMessage}
	s.reader.limit = maxMessage + requestSlack
	return s
}

func (s *splitter) split(b batch, topic string, partition int32) ([]message.Message, verdict) {
	const likelyCount = 1024
	messages := make([]message.Message, 0, min(b.int32(countAt), likelyCount))
	room := s.reader.limit + maxUnpacked
	for s.reader.reset(b); ; {
		r, err := s.reader.next()
		if err != nil {
			if errors.Is(err, errBatchEnd) {
				return messages, verdict{}
			}
			code := kerr.InvalidRecord
			if message.AsFault(err, message.ReasonFormat).Reason == message.ReasonTooBig {
				code = kerr.MessageTooLarge
			}
			return nil, refuse(code, "record %d of the batch: %v", len(messages), err)
		}
		messages = append(messages, message.Message{})
		m := &messages[len(messages)-1]
		if s.decoder.Decode(m, r.timestamp, r.content); m.Fault != nil {
			return nil, refuse(kerr.InvalidRecord, "record %d of the batch: %s", len(messages)-1, m.Fault.Text)
		}
		if size := len(m.Body.Data); size > s.maxBody {
			return nil, refuse(kerr.MessageTooLarge, "record %d of the batch has %d bytes, and max_message_size is %d", len(messages)-1, size, s.maxBody)
		}
		m.Address, m.Partition = topic, partition
		if room -= len(r.content) + messageCost + fieldCost*len(m.Properties); room < 0 {
			return nil, refuse(kerr.MessageTooLarge, "the batch unpacks to more than %d bytes", s.reader.limit+maxUnpacked)
		}
	}
}
