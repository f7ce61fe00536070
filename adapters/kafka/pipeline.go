package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// maxBehind is one less than the batches of a partition that a broker can recognize when they come again.
	maxBehind = 4
	// rememberedFor is how long a broker is trusted to know a producer's sequence. One that does not would take any.
	rememberedFor = 10 * time.Second
)

var errUnordered = errors.New("a batch was refused, and the one behind it may have been written")

// sendBehind follows a request with the further batches of its partitions, each in a request of its own, without
// waiting. Their sequences keep the order: a broker refuses a batch unless it has the one before.
// It returns the partition of each request, and an error if the connection is lost.
func (p *producer) sendBehind(ctx context.Context, l *link, parts []*partition) (sent []*partition, err error) {
	for _, part := range parts {
		if !p.steady(part) || l.mutedUntil.After(l.heard) {
			continue
		}
		for taken := part.count; taken < len(part.queue) && len(sent) < maxBehind; {
			batch := part.queue[taken:]
			count, size := p.fill(part, batch)
			if size > part.topic.batchBytes {
				break // a lone record that has yet to be held against the limits
			}
			batch = batch[:count]
			r := p.request
			r.own = binary.BigEndian.AppendUint32(p.appendHeader(r.own, l), 1)
			r.own = binary.BigEndian.AppendUint32(appendString(r.own, part.topic.name), 1)
			if _, err := p.appendBatch(part, (p.author.sequences[part]+int32(taken))&math.MaxInt32, batch); err != nil || l.fits(part, r.sizeSince(0)) != nil {
				r.cut(0)
				break // and meets the same fault when it is the first
			}
			part.behind, sent, taken = append(part.behind, batch), append(sent, part), taken+count
			err = l.write(ctx, r.since(0)...)
			if r.cut(0); err != nil {
				return sent, err
			}
		}
	}
	return sent, nil
}

// steady reports whether all has been going well with a partition, so that the broker knows which sequence is due.
func (p *producer) steady(part *partition) bool {
	return !part.inDoubt && part.trouble == nil && part.most == 0 && p.author.sequences[part] > 0 && time.Since(part.accepted) < rememberedFor
}

// judgeInOrder acts on the answers to a partition's first batches. What has none is sent again as it was, in turn.
func (p *producer) judgeInOrder(ctx context.Context, part *partition, verdicts []produce.ResponsePartition) {
	// A broker checks a batch before it looks for a repeat, so this says nothing of an earlier try. If that was written,
	// the next batch would get its sequence, and be taken for a repeat.
	if first := verdicts[0]; part.resent && conclusive(first.ErrorCode) {
		p.abandon(part, part.explain(refusal(first.ErrorCode, first.ErrorMessage)))
		return
	}
	// Batches at the end that were refused outright are as if never sent.
	for n := len(part.behind); n > 0 && len(verdicts) == n+1 && unwritten(verdicts[n].ErrorCode); n-- {
		part.behind, verdicts = part.behind[:n-1], verdicts[:n]
	}
	for _, verdict := range verdicts {
		if p.judge(ctx, part, verdict); !written(verdict.ErrorCode) || len(part.behind) == 0 {
			return
		}
		part.count, part.behind, part.inDoubt = len(part.behind[0]), part.behind[1:], true
	}
}

func written(code int16) bool { return code == 0 || code == kerr.DuplicateSequenceNumber.Code }

// conclusive reports whether an answer is a refusal that another try would get too.
func conclusive(code int16) bool {
	return !written(code) && code != kerr.UnknownServerError.Code && !passing(refusal(code, ""))
}

// unwritten reports whether an answer rules out that the batch is in the log. "Not the leader" and "no such topic" do
// not: they may come from a broker that lost the partition while its followers were copying the batch.
func unwritten(code int16) bool { return conclusive(code) || code == kerr.NotEnoughReplicas.Code }
