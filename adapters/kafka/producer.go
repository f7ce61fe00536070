package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/crossmq/crossmq/bridge"
	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

const (
	batchBytes   = 1_000_000 // a little under what brokers take by default
	requestBytes = 2 << 20   // a request that has grown to this takes no further batch
	// defaultRequestLimit is the size of request at which a broker hangs up without a word, less room for its header.
	defaultRequestLimit = 100<<20 - 1024
)

// producer writes queued records once each and in order. It works in rounds: one request to each leader, with one
// batch for each partition, then all the answers. Nothing follows a batch until its fate is known.
type producer struct {
	cluster  *cluster
	identity identity
	writer   batchWriter
	request  []byte

	// The Send in progress.
	outbound []bridge.Outbound
	records  []mapping.Record // by index in outbound
	busy     []*partition
	spent    error // why this identity can write no more
}

// partition is a producer's state for one partition.
type partition struct {
	topic    *topic
	number   int32
	sequence int32 // of the next record

	queue []int // indexes of the records that are waiting, of which the first count are the batch
	count int
	size  int // of the batch as sent
	// most limits count during the search for a record that the broker finds invalid. 0 is no limit.
	most int
	// inDoubt says that the batch may have been written. It is then sent again as it was, and the broker drops a repeat.
	inDoubt bool
	// trouble is why the last try failed, if another may succeed.
	trouble error
}

// register gets a new identity, whose sequences start at 0.
func (p *producer) register(ctx context.Context) error {
	var unreachable error // is reported at once
	err := retry(ctx, p.cluster.Timeout, func() error {
		var response *initproducerid.Response
		request := &initproducerid.Request{TransactionTimeoutMs: math.MaxInt32}
		if response, unreachable = callAny[*initproducerid.Response](ctx, p.cluster, request); unreachable != nil {
			return nil
		}
		p.identity = identity{response.ProducerID, response.ProducerEpoch}
		return refusal(response.ErrorCode, "")
	})
	if err != nil {
		return fmt.Errorf("asking for a producer id: %w", err)
	}
	return unreachable
}

// flush empties every queue and sets the outcomes.
func (p *producer) flush(ctx context.Context) error {
	var pauses pacer
	for len(p.busy) > 0 {
		p.round(ctx)
		p.busy = slices.DeleteFunc(p.busy, func(part *partition) bool { return len(part.queue) == 0 })
		troubled, inDoubt := map[string]*topic{}, false
		var trouble error
		for _, part := range p.busy {
			if part.trouble != nil {
				troubled[part.topic.name], trouble, inDoubt = part.topic, part.explain(part.trouble), inDoubt || part.inDoubt
			}
		}
		if trouble == nil {
			pauses = pacer{}
			continue
		}
		if !pauses.pause(ctx, p.cluster.Timeout) {
			p.giveUp(cmp.Or(ctx.Err(), trouble))
		} else if err := p.locate(ctx, troubled); err != nil && !inDoubt {
			p.giveUp(err) // the whole cluster is away, and a new producer will do as well as this one
		}
	}
	p.request = reusable(p.request)
	return p.spent
}

func (p *producer) giveUp(cause error) {
	for _, part := range p.busy {
		p.abandon(part, cause)
	}
	p.busy, p.spent = nil, cause
}

// abandon ends a partition's part in this Send. No later record was sent, so sending them all again leaves no gap.
func (p *producer) abandon(part *partition, cause error) {
	outcome := bridge.Outcome{Status: bridge.Retry, Cause: cause}
	if part.inDoubt {
		p.conclude(part, part.count, bridge.Outcome{Status: bridge.Unknown, Cause: cause})
		p.spent = cause
	}
	p.conclude(part, len(part.queue), outcome)
}

// conclude sets the outcome of the first n records of the queue, and takes them off it.
func (p *producer) conclude(part *partition, n int, outcome bridge.Outcome) {
	for _, i := range part.queue[:n] {
		p.outbound[i].Outcome = outcome
	}
	if n == len(part.queue) {
		part.queue, part.most = part.queue[:0], 0
		if cap(part.queue) > 64 && len(part.topic.numbers) > 16 {
			part.queue = nil // many partitions must not each keep room for a whole Send
		}
	} else {
		part.queue = part.queue[n:]
	}
	part.count, part.inDoubt, part.trouble = 0, false, nil
}

func (part *partition) explain(err error) error {
	return fmt.Errorf("topic %s, partition %d: %w", part.topic.name, part.number, err)
}

func (p *producer) round(ctx context.Context) {
	led := map[*link][]*partition{}
	for _, part := range p.busy {
		// This may ask a broker, so it comes before any request is in flight.
		if p.chooseBatch(ctx, part); part.count == 0 {
			continue
		}
		switch address := part.topic.leader(part.number); {
		case address != "":
			l := p.cluster.link(address)
			led[l] = append(led[l], part)
		case part.topic.err != nil && !part.inDoubt:
			p.abandon(part, part.explain(part.topic.err))
		default:
			part.trouble = kafkago.LeaderNotAvailable
		}
	}
	for l, parts := range led {
		led[l] = p.send(ctx, l, parts)
	}
	verdicts := map[*partition]produce.ResponsePartition{}
	for l, parts := range led {
		if len(parts) > 0 {
			p.collect(ctx, l, parts, verdicts)
		}
	}
	for part, verdict := range verdicts {
		p.judge(ctx, part, verdict)
	}
}

// chooseBatch sets count, unless a batch is waiting to be sent again.
func (p *producer) chooseBatch(ctx context.Context, part *partition) {
	if part.count > 0 {
		return
	}
	size := batchHeaderLen
	for _, i := range part.queue {
		size += p.records[i].Size() + recordOverhead
		if part.count > 0 && (size > part.topic.batchBytes || part.count == part.most) {
			return
		}
		if part.count++; size > batchBytes {
			p.learnLimit(ctx, part.topic)
		}
	}
}

// send writes one request, and returns the partitions that await its answer.
func (p *producer) send(ctx context.Context, l *link, parts []*partition) (sent []*partition) {
	if err := l.connect(ctx); err != nil {
		for _, part := range parts {
			if part.trouble = err; !passing(err) {
				p.abandon(part, err)
				p.spent = err
			}
		}
		return nil
	}
	const null, allReplicas = 0xffff, 0xffff
	order := binary.BigEndian
	r := order.AppendUint32(p.request[:0], 0) // size
	r = order.AppendUint16(r, uint16(protocol.Produce))
	r = order.AppendUint16(r, uint16(l.versions[protocol.Produce]))
	r = order.AppendUint32(r, 0) // correlation id
	r = appendString(r, l.clientID)
	r = order.AppendUint16(r, null) // transactional id
	r = order.AppendUint16(r, allReplicas)
	r = order.AppendUint32(r, uint32((l.Timeout / 2).Milliseconds()))
	topicsAt, partitionsAt := len(r), 0
	r = order.AppendUint32(r, 0)

	slices.SortStableFunc(parts, func(a, b *partition) int { return cmp.Compare(a.topic.name, b.topic.name) })
	for _, part := range parts {
		if len(sent) > 0 && len(r)+p.records[part.queue[0]].Size() > requestBytes {
			break
		}
		start, newTopic := len(r), len(sent) == 0 || sent[len(sent)-1].topic != part.topic
		if newTopic {
			r = order.AppendUint32(appendString(r, part.topic.name), 0)
		}
		end := len(r)
		var fault error
		if r, fault = p.appendPartition(r, part); fault != nil {
			r = r[:start]
			p.conclude(part, part.count, bridge.Outcome{Status: bridge.Rejected, Cause: fault})
			continue
		}
		if newTopic {
			partitionsAt = end - 4
			increment(r[topicsAt:])
		}
		increment(r[partitionsAt:])
		sent = append(sent, part)
	}
	if p.request = r; len(sent) == 0 {
		return nil
	}
	if err := l.write(ctx, r); err != nil {
		doubt(sent, err)
		return nil
	}
	return sent
}

func (p *producer) appendPartition(r []byte, part *partition) ([]byte, error) {
	limit := part.topic.maxBytes
	if limit <= 0 {
		limit = defaultRequestLimit
	}
	if size := p.records[part.queue[0]].Size(); size > limit && p.writer.codec == uncompressed && part.count == 1 && !part.inDoubt {
		return r, tooLarge(part.topic, batchHeaderLen+size, limit) // without the cost of copying it
	}
	r = binary.BigEndian.AppendUint32(r, uint32(part.number))
	r = binary.BigEndian.AppendUint32(r, 0)
	start := len(r)
	r, err := p.writer.append(r, p.identity, part.sequence, p.records, part.queue[:part.count])
	if err != nil {
		return r, message.Faultf(message.ReasonPutInhibited, "compressing: %v", err)
	}
	if part.size = len(r) - start; part.size > limit && part.count == 1 && !part.inDoubt {
		return r, tooLarge(part.topic, part.size, limit)
	}
	binary.BigEndian.PutUint32(r[start-4:], uint32(part.size))
	return r, nil
}

func appendString(dst []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}

func increment(counter []byte) {
	binary.BigEndian.PutUint32(counter, binary.BigEndian.Uint32(counter)+1)
}

func doubt(parts []*partition, err error) {
	for _, part := range parts {
		part.inDoubt, part.trouble = true, err
	}
}

// collect reads the answer to one request into verdicts.
func (p *producer) collect(ctx context.Context, l *link, parts []*partition, verdicts map[*partition]produce.ResponsePartition) {
	response, err := answer[*produce.Response](ctx, l, protocol.Produce, 0)
	if err != nil {
		doubt(parts, err)
		return
	}
	type place struct {
		topic  string
		number int32
	}
	answered := map[place]produce.ResponsePartition{}
	for _, t := range response.Topics {
		for _, verdict := range t.Partitions {
			answered[place{t.Topic, verdict.Partition}] = verdict
		}
	}
	for i, part := range parts {
		if verdict, ok := answered[place{part.topic.name, part.number}]; ok {
			verdicts[part] = verdict
		} else {
			doubt(parts[i:i+1], errors.New("the broker's answer leaves it out"))
		}
	}
}

// judge acts on a broker's answer to a batch.
func (p *producer) judge(ctx context.Context, part *partition, verdict produce.ResponsePartition) {
	words := verdict.ErrorMessage
	if len(verdict.RecordErrors) > 0 {
		words = verdict.RecordErrors[0].BatchIndexErrorMessage
	}
	err := refusal(verdict.ErrorCode, words)
	switch kafkago.Error(verdict.ErrorCode) {
	case 0, kafkago.DuplicateSequenceNumber:
		part.sequence = (part.sequence + int32(part.count)) & math.MaxInt32
		part.most = min(2*part.most, len(part.queue))
		p.conclude(part, part.count, bridge.Outcome{Status: bridge.Accepted})
	case kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge:
		t := part.topic
		if p.learnLimit(ctx, t); part.count > 1 && (t.maxBytes <= 0 || part.size <= t.maxBytes) {
			t.batchBytes = min(t.batchBytes, part.size/2)
		}
		p.narrow(part, tooLarge(t, part.size, t.maxBytes))
	case kafkago.InvalidRecord, kafkago.InvalidTimestamp:
		p.narrow(part, message.AsFault(part.explain(err), message.ReasonPutInhibited))
	case kafkago.InvalidTopic:
		p.conclude(part, len(part.queue), bridge.Outcome{Status: bridge.Rejected, Cause: message.AsFault(part.explain(err), message.ReasonUnknownAddress)})
	case kafkago.OutOfOrderSequenceNumber, kafkago.UnknownProducerId, kafkago.InvalidProducerEpoch, kafkago.InvalidProducerIDMapping:
		p.spent = part.explain(err) // the broker has forgotten us
		p.abandon(part, p.spent)
	case kafkago.RequestTimedOut, kafkago.NotEnoughReplicasAfterAppend, kafkago.NetworkException, kafkago.Unknown,
		kafkago.NotLeaderForPartition, kafkago.KafkaStorageError:
		// A leader that is replaced while it waits for its followers says so too, and they may have the batch.
		part.inDoubt, part.trouble = true, err
	default:
		if part.trouble = err; !passing(err) || errors.Is(err, kafkago.NotEnoughReplicas) && !part.inDoubt {
			p.abandon(part, part.explain(err))
		}
	}
}

// narrow halves a batch that the broker will never take, until the record at fault stands alone, and rejects that.
func (p *producer) narrow(part *partition, fault *message.Fault) {
	if part.count == 1 {
		p.conclude(part, 1, bridge.Outcome{Status: bridge.Rejected, Cause: fault})
		return
	}
	part.most, part.count, part.inDoubt, part.trouble = part.count/2, 0, false, nil
}

func tooLarge(t *topic, size, limit int) *message.Fault {
	if limit <= 0 || size <= limit {
		return message.Faultf(message.ReasonTooBig, "the record takes %d bytes, more than the broker allows on topic %s", size, t.name)
	}
	return message.Faultf(message.ReasonTooBig, "the record takes %d bytes, and topic %s takes at most %d (max.message.bytes)", size, t.name, limit)
}

// learnLimit asks for a topic's limit on a batch, which not every user may see.
func (p *producer) learnLimit(ctx context.Context, t *topic) {
	const setting = "max.message.bytes"
	if t.maxBytes != 0 {
		return
	}
	t.maxBytes = -1
	response, err := callAny[*describeconfigs.Response](ctx, p.cluster, &describeconfigs.Request{Resources: []describeconfigs.RequestResource{
		{ResourceType: int8(kafkago.ResourceTypeTopic), ResourceName: t.name, ConfigNames: []string{setting}},
	}})
	if err != nil || len(response.Resources) == 0 {
		return
	}
	for _, entry := range response.Resources[0].ConfigEntries {
		if limit, err := strconv.Atoi(entry.ConfigValue); entry.ConfigName == setting && err == nil && limit > 0 {
			t.maxBytes, t.batchBytes = limit, min(limit, batchBytes)
		}
	}
}
