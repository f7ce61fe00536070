package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

// markLog reads one publication's marks from partition 0 of the marks topic, which all bridges share. A mark is a
// record whose key is the publication's id, a space and the stream, and whose value is the Seq in decimal.
//
// It reads uncommitted and follows the transactions' outcomes itself: read_committed would stop at the open
// transaction of any other bridge that has crashed, until that times out.
type markLog struct {
	cluster *cluster
	prefix  string

	topicID   [16]byte // of the topic that offset is in
	offset    int64
	committed map[string]uint64
	pending   map[int64]map[string]uint64 // by producer
	reader    recordReader
	decoder   mapping.Decoder
}

func newMarkLog(c *cluster, publication string) *markLog {
	return &markLog{cluster: c, prefix: publication + " ", committed: map[string]uint64{}, pending: map[int64]map[string]uint64{}}
}

func (l *markLog) message(stream string, seq uint64) *message.Message {
	return &message.Message{Key: []byte(l.prefix + stream), Body: message.Binary(strconv.AppendUint(nil, seq, 10))}
}

func (l *markLog) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("exactly_once keeps its marks in topic %s (marks_topic): %w", l.cluster.MarksTopic, err)
}

// prepare creates the topic if it is missing, and makes sure that retention cannot delete a mark.
func (l *markLog) prepare(ctx context.Context) error {
	c := l.cluster
	return c.rideOut(ctx, l.explain, func() error {
		found, err := c.layouts(ctx, []string{c.MarksTopic}, false)
		if err != nil {
			return err
		}
		if err = found[c.MarksTopic].err; errors.Is(err, kerr.UnknownTopicOrPartition) {
			if err := l.create(ctx); err != nil {
				return fmt.Errorf("it is missing, and must be created with one partition and cleanup.policy=compact: %w", err)
			}
		}
		if err != nil {
			return err
		}
		policy, err := c.link(c.known[0]).setting(ctx, kmsg.ConfigResourceTypeTopic, c.MarksTopic, "cleanup.policy")
		if err != nil {
			return fmt.Errorf("reading its cleanup.policy: %w", err)
		}
		if policy != "compact" {
			return fmt.Errorf("its cleanup.policy is %.40q, and must be compact so that no mark expires: %w", policy, kerr.InvalidConfig)
		}
		return nil
	})
}

func (l *markLog) create(ctx context.Context) error {
	c := l.cluster
	request := kmsg.NewPtrCreateTopicsRequest()
	request.TimeoutMillis = int32((c.Timeout / 2).Milliseconds())
	request.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: c.MarksTopic, NumPartitions: 1, ReplicationFactor: int16(min(3, len(c.nodes))),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{
			{Name: "cleanup.policy", Value: new("compact")},
			{Name: "segment.bytes", Value: new("4194304")}, // the newest segment is never compacted
		},
	}}
	response, err := query[*kmsg.CreateTopicsResponse](ctx, c.link(c.controller), request, maxAnswer, 0)
	if err != nil {
		return err
	}
	for _, t := range response.Topics {
		if t.ErrorCode != kerr.TopicAlreadyExists.Code {
			err = refusal(t.ErrorCode, text(t.ErrorMessage))
		}
	}
	return err
}

// catchUp reads all that was written before the call.
func (l *markLog) catchUp(ctx context.Context) error {
	c := l.cluster
	return c.rideOut(ctx, l.explain, func() error {
		current, err := readableLayout(ctx, c, c.MarksTopic)
		if err != nil {
			return err
		}
		if current.leader(0) == "" {
			return kerr.LeaderNotAvailable
		}
		if current.id != l.topicID {
			l.topicID, l.offset = current.id, 0
			clear(l.pending)
		}
		leader := c.link(current.leader(0))
		end, err := leader.listOffsetIn(ctx, current.terms[0], c.MarksTopic, 0, latest)
		for err == nil && l.offset < end {
			err = l.fetch(ctx, leader, current.id)
		}
		return err
	})
}

func (l *markLog) fetch(ctx context.Context, leader *link, id [16]byte) (err error) {
	topic, from := l.cluster.MarksTopic, l.offset
	parts, err := leader.fetch(ctx, topic, id, []*position{{offset: from}}, fetchBytes, readUncommitted)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if part.code == kerr.OffsetOutOfRange.Code {
			start, err := leader.listOffset(ctx, topic, 0, earliest)
			l.offset = max(l.offset, start)
			if err != nil || start > from {
				return err
			}
		}
		if part.code != 0 {
			return kerr.ErrorForCode(part.code)
		}
		if err := l.enter(part.batches); err != nil {
			return fmt.Errorf("at offset %d: %w: %w", l.offset, err, kerr.InvalidRecord)
		}
	}
	if l.offset == from {
		return kerr.OffsetNotAvailable
	}
	return nil
}

func (l *markLog) enter(batches []byte) error {
	for {
		b, err := cutBatch(batches)
		if b == nil {
			return err
		}
		batches = batches[len(b):]
		for l.reader.reset(b); err == nil; {
			var r record
			if r, err = l.reader.next(); err == nil {
				err = l.apply(b, r)
			}
		}
		if !errors.Is(err, errBatchEnd) {
			return err
		}
		l.offset = max(l.offset, b.last()+1)
	}
}

func (l *markLog) apply(b batch, r record) (err error) {
	const commitMarker = 1
	var m message.Message
	l.decoder.Decode(&m, r.timestamp, r.content)
	producer := b.int64(producerIDAt)
	if b.is(control) {
		if len(m.Key) >= 4 && binary.BigEndian.Uint16(m.Key[2:]) == commitMarker {
			for stream, seq := range l.pending[producer] {
				if seq == 0 || seq > l.committed[stream] { // we may know of a later commit, whose marker is not written yet
					l.committed[stream] = seq
				}
			}
		}
		delete(l.pending, producer)
		return nil
	}
	stream, ours := strings.CutPrefix(message.View(m.Key), l.prefix)
	if !ours {
		return nil
	}
	var seq uint64 // a tombstone forgets the stream
	if m.Body.Kind != message.NoBody {
		if seq, err = strconv.ParseUint(message.View(m.Body.Data), 10, 64); err != nil {
			return errors.New("a mark is not a number")
		}
	}
	into := l.committed
	if b.is(transactional) {
		if l.pending[producer] == nil {
			l.pending[producer] = map[string]uint64{}
		}
		into = l.pending[producer]
	}
	into[strings.Clone(stream)] = seq
	return nil
}
