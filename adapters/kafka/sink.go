package kafka

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/logs"
	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

const (
	// creationWait is how long a Send waits for a topic that it has asked the broker to create.
	creationWait = time.Second
	// maxTopics is how many topics a sink remembers. Past that it starts afresh, as a new producer.
	maxTopics = 4096
)

// sink encodes messages and sorts them into partitions, for its producer to write.
type sink struct {
	producer
	topics map[string]*topic
	last   *topic // of the message before
	stride *stride
	log    *slog.Logger
	// deadLetters must outlast compaction.
	deadLetters bool
	// unanswered is when a broker was last silent on topics' settings, which each batch must not wait for anew.
	unanswered time.Time
}

// topic is what a sink knows of a topic.
type topic struct {
	name string
	layout
	located    time.Time
	partitions map[int32]*partition
	// batchBytes is the size that batches are filled to.
	batchBytes int
	// maxBytes is the broker's limit on a batch: 0 until it was asked for, and -1 if the broker does not tell.
	maxBytes int
	times    timekeeping
}

func (e *endpoint) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	s := &sink{topics: map[string]*topic{}, log: logs.OrDiscard(p.Log), deadLetters: p.DeadLetters}
	s.encoder, s.cluster = e.Encoder(), e.newCluster(replicaID(p.ID, p.Instance))
	s.encoder.RawIDs, s.cluster.retrying = p.Replies, p.Retrying
	known, _ := e.strides.LoadOrStore(p.ID, new(stride))
	s.stride = known.(*stride)
	var opened bridge.Sink = s
	var err error
	switch s.writer.compressor, err = newCompressor(e.codec); {
	case err != nil:
	case p.ExactlyOnce:
		opened, err = newCommitter(ctx, s, p)
	default:
		err = s.register(ctx)
	}
	if err != nil {
		s.cluster.close()
		return nil, err
	}
	return opened, nil
}

// Encoder returns a sink's encoder.
func (e *endpoint) Encoder() mapping.Encoder { return mapping.Encoder{EmptyDeletes: e.EmptyDeletes} }

func (s *sink) Close(context.Context) error {
	s.cluster.close()
	return nil
}

// Send writes less at a time after a broker has stayed silent, as it seems to behind a slow link.
func (s *sink) Send(ctx context.Context, batch []bridge.Outbound) error {
	for len(batch) > 0 {
		n, began := s.stride.of(len(batch)), time.Now()
		err := s.sendAll(ctx, batch[:n])
		stuck := err != nil || n < len(batch) && slices.ContainsFunc(batch[:n], func(o bridge.Outbound) bool { return o.Outcome.Status == bridge.Retry })
		if stuck && !errors.Is(err, errSilent) {
			s.stride.forget() // or one partition's trouble would keep the others' messages from being tried
		} else {
			s.stride.learn(n, time.Since(began), 2*s.cluster.Timeout)
		}
		if stuck {
			setOutcomes(batch[n:], bridge.Retry, errBehind)
			return err
		}
		batch = batch[n:]
	}
	return nil
}

func (s *sink) sendAll(ctx context.Context, batch []bridge.Outbound) (err error) {
	defer s.begin(batch)()
	if len(s.topics) > maxTopics {
		clear(s.topics)
		err = s.register(ctx)
	}
	if err == nil {
		err = s.prepareTopics(ctx)
	}
	if err != nil {
		setOutcomes(batch, bridge.Retry, err)
		return err
	}
	for i := range batch {
		batch[i].Outcome = s.enqueue(i, false)
	}
	return s.flush(ctx)
}

// begin takes up a batch, and returns what lets go of it.
func (s *sink) begin(batch []bridge.Outbound) (end func()) {
	s.outbound, s.records, s.failed = batch, slices.Grow(s.records[:0], len(batch))[:len(batch)], noFailure
	s.now, s.bytes = time.Now().UnixMilli(), 0
	return func() {
		s.outbound, s.last = nil, nil
		clear(s.records)
		s.encoder.Reset()
	}
}

// enqueue gives a message or a mark to its partition, or returns the outcome of one that goes no further.
func (s *sink) enqueue(i int, mark bool) bridge.Outcome {
	if s.last == nil || s.last.name != s.outbound[i].Address {
		s.last = s.topics[s.outbound[i].Address]
	}
	t := s.last
	switch {
	case t == nil:
		return bridge.Outcome{Status: bridge.Rejected, Cause: checkTopic(s.outbound[i].Address)}
	case !mark && t.name == s.cluster.MarksTopic:
		return bridge.Outcome{Status: bridge.Rejected, Cause: message.Faultf(message.ReasonPutInhibited, "topic %s is the marks_topic, and takes no messages", t.name)}
	case errors.Is(t.err, kerr.InvalidTopicException):
		return bridge.Outcome{Status: bridge.Rejected, Cause: message.Faultf(message.ReasonUnknownAddress,
			"the broker refuses the topic name %s; it may differ from another only in '.' and '_'", t.name)}
	case t.err != nil:
		return bridge.Outcome{Status: bridge.Retry, Cause: fmt.Errorf("topic %s: %w", t.name, t.err)}
	}
	m := s.outbound[i].Message
	var err error
	if s.records[i], err = s.encode(t, m); err != nil {
		return bridge.Outcome{Status: bridge.Rejected, Cause: err}
	}
	p := t.partitionFor(s.records[i].Key, m, mark)
	if s.deadLetters && t.times.compacts {
		if m.Key != nil || s.records[i].Value == nil {
			return bridge.Outcome{Status: bridge.Rejected, Cause: message.Faultf(message.ReasonPutInhibited,
				"topic %s is compacted, and would not keep a dead letter that has a key or no body", t.name)}
		}
		s.records[i].Key = []byte(rand.Text()) // after its partition is chosen, so that a stream's letters keep their order
	}
	if len(p.queue) == 0 {
		s.busy = append(s.busy, p)
	}
	p.queue, s.bytes = append(p.queue, i), s.bytes+s.records[i].Size()
	return bridge.Outcome{}
}

// partitionFor places a key as Java's producer does, and keeps the keyless messages of one stream together.
func (t *topic) partitionFor(key []byte, m *message.Message, mark bool) *partition {
	var number int32
	switch {
	case len(t.leaders) == 1, mark:
	case key != nil:
		number = int32(murmur2(key)&math.MaxInt32) % int32(len(t.leaders))
	default:
		number = int32((uint64(hashOf(m.Address)) + uint64(uint32(m.Partition))) % uint64(len(t.leaders)))
	}
	p := t.partitions[number]
	if p == nil {
		p = &partition{topic: t, number: number}
		t.partitions[number] = p
	}
	return p
}

// murmur2 is MurmurHash2 with the seed of Java's producer.
func murmur2(key []byte) uint32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		word := binary.LittleEndian.Uint32(key) * mix
		h = h*mix ^ (word^word>>24)*mix
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * mix
	}
	h = (h ^ h>>13) * mix
	return h ^ h>>15
}

// prepareTopics looks up the batch's topics that are new to us or may have changed, and has missing ones created.
func (s *sink) prepareTopics(ctx context.Context) error {
	wanted, now := map[string]*topic{}, time.Now()
	for i := range s.outbound {
		name := s.outbound[i].Address
		if i > 0 && name == s.outbound[i-1].Address {
			continue
		}
		t := s.topics[name]
		if t == nil && legalTopic(name) {
			t = &topic{name: name, partitions: map[int32]*partition{}, batchBytes: batchBytes}
			s.topics[name] = t
		}
		if t != nil && (t.err != nil || now.Sub(t.located) > s.cluster.MetadataInterval) {
			wanted[name] = t
		}
	}
	// A topic that was missing before is not waited for again, which would hold up the batch's other topics.
	awaited := maps.Clone(wanted)
	maps.DeleteFunc(awaited, func(_ string, t *topic) bool { return t.err != nil })
	for pauses := (pacer{}); len(wanted) > 0; wanted = awaited {
		if err := s.locate(ctx, wanted); err != nil {
			return err
		}
		s.learnTimekeeping(ctx, wanted)
		maps.DeleteFunc(awaited, func(_ string, t *topic) bool { return t.err == nil || !passing(t.err) })
		if len(awaited) > 0 && !pauses.pause(ctx, creationWait) {
			break
		}
	}
	return nil
}

func (p *producer) locate(ctx context.Context, topics map[string]*topic) error {
	names := map[bool][]string{}
	for name := range topics {
		create := name != p.cluster.MarksTopic // to which a broker would give a policy that lets marks expire
		names[create] = append(names[create], name)
	}
	for create, names := range names {
		found, err := p.cluster.layouts(ctx, names, create)
		if err != nil {
			return err
		}
		for _, name := range names {
			t := topics[name]
			if current := found[name]; current.err == nil && current.id != t.times.topicID {
				t.times = timekeeping{topicID: current.id}
			}
			t.layout, t.located, t.maxBytes = found[name], time.Now(), 0
		}
	}
	return nil
}
