package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol/initproducerid"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

const (
	batchBytes   = 1_000_000 // a little under what brokers take by default
	pieceBytes   = 420_000   // batches may be this small, so that the broker stores one while the next is encoded
	requestBytes = 2 << 20   // a request that has grown to this takes no further batch
	// defaultRequestLimit is the size of request at which a broker hangs up without a word, less room for its header.
	defaultRequestLimit = 100<<20 - 1024
	noFailure           = math.MaxInt
)

// producer writes queued records once each and in order. It works in rounds: one request to each leader, with one
// batch for each partition, a few more behind it (see sendBehind), then all the answers.
type producer struct {
	cluster *cluster
	author  *author
	encoder mapping.Encoder
	writer  batchWriter
	request *outgoing // while a round writes

	// The Send in progress.
	now      int64 // the time of the records that have none of their own
	outbound []bridge.Outbound
	records  []mapping.Record // by index in outbound
	bytes    int              // of records
	busy     []*partition
	// failed is the first message that was not accepted. It ends a transaction, in which nothing more is written.
	failed int
	spent  error // why this identity can write no more
}

// partition is a producer's state for one partition.
type partition struct {
	topic  *topic
	number int32

	queue []int // indexes of the records that are waiting, of which the first count are the batch
	count int
	size  int // of the batch as sent
	// most limits count during the search for a record that the broker finds invalid. 0 is no limit.
	most int
	// inDoubt says that the batch may have been written. It is then sent again as it was, and the broker drops a repeat.
	inDoubt bool
	resent  bool // it was in doubt when this round began
	// trouble is why the last try failed, if another may succeed.
	trouble error
	// behind has the batches that were sent after that one and may have been written. Each takes its place in turn.
	behind   [][]int
	accepted time.Time // when a batch last was
}

// register gets a new identity, whose sequences start at 0.
func (p *producer) register(ctx context.Context) error {
	var unreachable error // is reported at once
	explain := func(err error) error { return fmt.Errorf("asking for a producer id: %w", err) }
	err := p.cluster.rideOut(ctx, explain, func() error {
		var response *initproducerid.Response
		request := &initproducerid.Request{TransactionTimeoutMs: math.MaxInt32}
		if response, unreachable = callAny[initproducerid.Response](ctx, p.cluster, request); unreachable != nil {
			return nil
		}
		p.author = &author{identity: identity{response.ProducerID, response.ProducerEpoch}, sequences: map[*partition]int32{}}
		return refusal(response.ErrorCode, "")
	})
	return cmp.Or(err, unreachable)
}

// flush empties every queue and sets the outcomes.
func (p *producer) flush(ctx context.Context) error {
	var pauses pacer
	for len(p.busy) > 0 {
		if p.failed != noFailure && p.author.transactionalID != "" {
			p.halt()
			break
		}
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
		if pauses.lasted(passingTime) {
			p.cluster.report(ctx, trouble)
		}
		if !pauses.pause(ctx, p.cluster.Timeout) {
			p.giveUp(cmp.Or(ctx.Err(), trouble))
		} else if err := p.locate(ctx, troubled); err != nil && !inDoubt {
			p.giveUp(err) // the whole cluster is away, and a new producer will do as well as this one
		}
	}
	return p.spent
}

// halt drops what is still waiting.
func (p *producer) halt() {
	failed := p.failed
	cause := fmt.Errorf("%w: %s", errBehind, fmt.Sprint(p.outbound[failed].Outcome.Cause)) // as text: its Fault is not theirs
	for _, part := range p.busy {
		p.abandon(part, cause)
	}
	p.busy, p.failed = p.busy[:0], failed
}

func (p *producer) giveUp(cause error) {
	for _, part := range p.busy {
		p.abandon(part, cause)
	}
	p.busy, p.spent = nil, cause
}

// abandon ends a partition's part in this Send. No later record is accepted, so sending them all again leaves no gap.
func (p *producer) abandon(part *partition, cause error) {
	outcome := bridge.Outcome{Status: bridge.Retry, Cause: cause}
	if part.inDoubt {
		p.conclude(part, part.count, bridge.Outcome{Status: bridge.Unknown, Cause: cause})
		p.spent = cause
	}
	p.conclude(part, len(part.queue), outcome)
	for _, i := range slices.Concat(part.behind...) {
		p.outbound[i].Outcome, p.spent = bridge.Outcome{Status: bridge.Unknown, Cause: cause}, cause
	}
	part.behind = nil
}

// conclude sets the outcome of the first n records of the queue, and takes them off it.
func (p *producer) conclude(part *partition, n int, outcome bridge.Outcome) {
	if n > 0 && outcome.Status != bridge.Accepted {
		p.failed = min(p.failed, part.queue[0])
	}
	for _, i := range part.queue[:n] {
		p.outbound[i].Outcome = outcome
	}
	if n == len(part.queue) {
		part.queue, part.most = part.queue[:0], 0
		if cap(part.queue) > 64 && len(part.topic.leaders) > 16 {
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
		part.resent = part.inDoubt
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
			part.trouble = kerr.LeaderNotAvailable
		}
	}
	behind := p.write(ctx, led)
	verdicts := map[*partition][]produce.ResponsePartition{}
	for l, parts := range led {
		answered := len(parts) > 0 && p.collect(ctx, l, parts, verdicts)
		for i := 0; i < len(behind[l]) && answered; i++ {
			answered = p.collect(ctx, l, behind[l][i:i+1], verdicts)
		}
	}
	for part, verdicts := range verdicts {
		p.judgeInOrder(ctx, part, verdicts)
	}
	for _, part := range p.busy {
		if len(part.behind) > 0 && !part.inDoubt {
			p.abandon(part, part.explain(errUnordered))
		}
	}
}

// write sends a round's requests. It leaves in led what each link's first one holds, and returns what its others do.
func (p *producer) write(ctx context.Context, led map[*link][]*partition) (behind map[*link][]*partition) {
	p.request, behind = p.cluster.requests.Get(), map[*link][]*partition{}
	for l, parts := range led {
		led[l] = p.send(ctx, l, parts)
	}
	for l, parts := range led {
		var err error
		if behind[l], err = p.sendBehind(ctx, l, parts); err != nil {
			doubt(parts, err)
			delete(led, l)
		}
	}
	p.request.own = reusable(p.request.own)
	p.cluster.requests.Put(p.request, cap(p.request.own))
	p.request = nil
	return behind
}

// chooseBatch sets count, unless a batch is waiting to be sent again.
func (p *producer) chooseBatch(ctx context.Context, part *partition) {
	if part.count > 0 {
		return
	}
	var size int
	if part.count, size = p.fill(part, part.queue); size > batchBytes {
		p.learnLimit(ctx, part.topic)
	}
}

// fill returns how many of the records make a batch, and the most bytes that it takes.
func (p *producer) fill(part *partition, records []int) (count, size int) {
	size = batchHeaderLen
	limit := min(part.topic.batchBytes, max(pieceBytes, p.bytes/maxBehind)) // larger pieces, if one round could not take them all
	for _, i := range records {
		more := p.records[i].Size() + recordOverhead
		if count > 0 && (size+more > limit || count == part.most) {
			break
		}
		count, size = count+1, size+more
	}
	return count, size
}

// judge acts on a broker's answer to a batch.
func (p *producer) judge(ctx context.Context, part *partition, verdict produce.ResponsePartition) {
	words := verdict.ErrorMessage
	if len(verdict.RecordErrors) > 0 {
		words = verdict.RecordErrors[0].BatchIndexErrorMessage
	}
	err := refusal(verdict.ErrorCode, words)
	switch kerr.TypedErrorForCode(verdict.ErrorCode) {
	case nil, kerr.DuplicateSequenceNumber:
		p.author.sequences[part] = (p.author.sequences[part] + int32(part.count)) & math.MaxInt32
		if verdict.ErrorCode == 0 && verdict.LogAppendTime > 0 {
			part.topic.times.overwrites = true // all that a user learns who may not read the topic's settings
		}
		part.most, part.accepted = min(2*part.most, len(part.queue)), time.Now()
		p.conclude(part, part.count, bridge.Outcome{Status: bridge.Accepted})
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		t := part.topic
		if p.learnLimit(ctx, t); part.count > 1 && (t.maxBytes <= 0 || part.size <= t.maxBytes) {
			t.batchBytes = min(t.batchBytes, part.size/2)
		}
		p.narrow(part, tooLarge(t, part.size))
	case kerr.InvalidTimestamp:
		if part.count == 1 && !mapping.Unchanged(p.outbound[part.queue[0]].Message) {
			p.restamp(part, err)
			return
		}
		fallthrough
	case kerr.InvalidRecord:
		p.narrow(part, message.AsFault(part.explain(err), message.ReasonPutInhibited))
	case kerr.InvalidTopicException:
		p.conclude(part, len(part.queue), bridge.Outcome{Status: bridge.Rejected, Cause: message.AsFault(part.explain(err), message.ReasonUnknownAddress)})
	case kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping,
		kerr.ProducerFenced, kerr.InvalidTxnState:
		p.spent = part.explain(err) // the broker has forgotten us, or another bridge has taken over
		p.abandon(part, p.spent)
	case kerr.NotEnoughReplicas:
		if part.trouble = err; !part.inDoubt {
			p.abandon(part, part.explain(err))
		}
	default:
		if unwritten(verdict.ErrorCode) {
			p.abandon(part, part.explain(err))
			return
		}
		part.inDoubt, part.trouble = true, err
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

// restamp tries a lone record again with our own time. If that is what was refused, a clock is at fault and no message.
func (p *producer) restamp(part *partition, refused error) {
	i := part.queue[0]
	if p.records[i].Timestamp == p.now || part.inDoubt {
		p.abandon(part, part.explain(fmt.Errorf("our clock differs from the broker's: %w", refused)))
		return
	}
	r, err := p.encoder.Restamp(p.outbound[i].Message, p.now)
	if err != nil {
		p.conclude(part, 1, bridge.Outcome{Status: bridge.Rejected, Cause: err})
		return
	}
	r.Key = p.records[i].Key // a dead letter's may not be the message's
	p.records[i] = r
}

func tooLarge(t *topic, size int) *message.Fault {
	if t.maxBytes <= 0 || size <= t.maxBytes {
		return message.Faultf(message.ReasonTooBig, "the record takes %d bytes, more than the broker allows on topic %s", size, t.name)
	}
	return message.Faultf(message.ReasonTooBig, "the record takes %d bytes, and topic %s takes at most %d (max.message.bytes)", size, t.name, t.maxBytes)
}

// learnLimit asks for a topic's limit on a batch, which not every user may see.
func (p *producer) learnLimit(ctx context.Context, t *topic) {
	if t.maxBytes != 0 {
		return
	}
	value, _ := askAny(ctx, p.cluster, func(l *link) (string, error) {
		return l.setting(ctx, kmsg.ConfigResourceTypeTopic, t.name, "max.message.bytes")
	})
	if t.maxBytes = limitOf(value); t.maxBytes > 0 {
		t.batchBytes = min(t.maxBytes, batchBytes)
	}
}
