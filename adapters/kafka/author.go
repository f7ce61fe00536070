package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go/protocol/addpartitionstotxn"
	"github.com/segmentio/kafka-go/protocol/endtxn"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/internal/clock"
)

// transactionKey asks FindCoordinator for a transactional id, not a group.
const transactionKey = 1

// author is one identity of a producer, with the sequence of its next record in each partition.
type author struct {
	identity
	sequences map[*partition]int32

	transactionalID string // "" if it is only idempotent
	coordinator     *link
}

// transactionTime is how long a broker lets a transaction run. By default it allows no more than 15 minutes.
func (c *cluster) transactionTime() time.Duration { return min(2*c.Timeout, 15*time.Minute) }

// fence takes a transactional id from whoever has it. It returns once that one's last transaction has ended.
func fence(ctx context.Context, c *cluster, transactionalID string) (*author, error) {
	a := &author{transactionalID: transactionalID, sequences: map[*partition]int32{}}
	return a, a.do(ctx, c, "starting", func() error {
		response, err := call[initproducerid.Response](ctx, a.coordinator, &initproducerid.Request{
			TransactionalID: transactionalID, TransactionTimeoutMs: int32(c.transactionTime().Milliseconds()),
		}, 0)
		if err != nil {
			return err
		}
		a.identity = identity{response.ProducerID, response.ProducerEpoch}
		return refusal(response.ErrorCode, "")
	})
}

// add makes partitions part of the transaction. On failure it may name one that the error is about.
func (a *author) add(ctx context.Context, c *cluster, parts []*partition) (culprit *partition, err error) {
	request := &addpartitionstotxn.Request{TransactionalID: a.transactionalID, ProducerID: a.id, ProducerEpoch: a.epoch}
	index := map[string]int{}
	topics := map[string]*topic{}
	for _, part := range parts {
		name := part.topic.name
		if topics[name] == nil {
			topics[name], index[name] = part.topic, len(request.Topics)
			request.Topics = append(request.Topics, addpartitionstotxn.RequestTopic{Name: name})
		}
		request.Topics[index[name]].Partitions = append(request.Topics[index[name]].Partitions, part.number)
	}
	err = a.do(ctx, c, "beginning", func() error {
		culprit = nil
		response, err := call[addpartitionstotxn.Response](ctx, a.coordinator, request, 0)
		if err != nil {
			return err
		}
		for _, t := range response.Results {
			for _, p := range t.Results {
				err = cmp.Or(err, refusal(p.ErrorCode, ""))
				if p.ErrorCode == 0 || p.ErrorCode == kerr.OperationNotAttempted.Code || topics[t.Name] == nil {
					continue
				}
				culprit, err = topics[t.Name].partitions[p.PartitionIndex], kerr.ErrorForCode(p.ErrorCode)
				if errors.Is(err, kerr.UnknownTopicOrPartition) {
					return final{err}
				}
				return err
			}
		}
		return err
	})
	return culprit, err
}

// end commits or aborts. A request with no answer is not sent again: it could arrive late, and end the next transaction.
func (a *author) end(ctx context.Context, c *cluster, commit bool) error {
	return a.do(ctx, c, "ending", func() error {
		response, err := call[endtxn.Response](ctx, a.coordinator, &endtxn.Request{
			TransactionalID: a.transactionalID, ProducerID: a.id, ProducerEpoch: a.epoch, Committed: commit,
		}, 0)
		if err != nil {
			return final{err}
		}
		return refusal(response.ErrorCode, "")
	})
}

// do runs a request to the coordinator, and follows it when it moves.
func (a *author) do(ctx context.Context, c *cluster, what string, request func() error) error {
	explain := func(err error) error {
		if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
			return fmt.Errorf("transactional id %s: another bridge has taken over, or the transaction timed out: %w", a.transactionalID, err)
		}
		return fmt.Errorf("transactional id %s: %s a transaction: %w", a.transactionalID, what, err)
	}
	return c.rideOut(ctx, explain, func() (err error) {
		if a.coordinator == nil {
			if a.coordinator, err = c.coordinator(ctx, &findcoordinator.Request{Key: a.transactionalID, KeyType: transactionKey}); err != nil {
				return err
			}
		}
		// The last transaction is still being closed for a moment after its commit, so these pauses start short.
		err = request()
		for pause := 250 * time.Microsecond; errors.Is(err, kerr.ConcurrentTransactions) && pause < time.Second && clock.Sleep(ctx, pause); pause += pause / 2 {
			err = request()
		}
		if err != nil {
			a.coordinator = nil
		}
		return err
	})
}
