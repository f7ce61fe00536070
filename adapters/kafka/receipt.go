package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/message"
)

// maxRecordErrors is how many of a batch's refused records are named to the client.
const maxRecordErrors = 100

// errLost says that a route stopped before it had the whole batch. The client has to send it again.
var errLost = errors.New("a route stopped with a batch under way")

// receipt follows one batch to its outcome, which may come after its connection has ended.
type receipt struct {
	count           int
	first, checksum int32 // of an idempotent producer's batch

	// tally is set while the outcome is open. It alone touches the fields below until then.
	tally   atomic.Pointer[tally]
	due     int // the results that are still to come
	settled int // the leading messages that need no sending again
	lost    bool
	verdict
}

// outcome does not block.
func (r *receipt) outcome() (v verdict, known bool, err error) {
	if t := r.tally.Load(); t != nil {
		t.collect()
	}
	switch {
	case r.tally.Load() != nil:
		return v, false, nil
	case r.lost:
		return v, true, errLost
	default:
		return r.verdict, true, nil
	}
}

func (r *receipt) wait(ctx context.Context) (verdict, error) {
	for {
		var news <-chan struct{}
		if t := r.tally.Load(); t != nil {
			news = t.news()
		}
		ended := ctx.Err() != nil // at shutdown, what was settled before the end is still answered
		if v, known, err := r.outcome(); known {
			return v, err
		} else if ended {
			return v, context.Cause(ctx)
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
}

// enter counts the results of the next n messages.
func (r *receipt) enter(result hub.Result, n int) {
	if r.lost = r.lost || result.Status == hub.Unknown; r.lost {
		return
	}
	if result.Status != hub.Accepted {
		words := fmt.Sprintf("%.500s", result.Fault.Text)
		if r.code == 0 {
			r.code, r.words = refusalCode(result, r.count).Code, words
		}
		for i := 0; i < n && len(r.records) < maxRecordErrors; i++ {
			r.records = append(r.records, kmsg.ProduceResponseTopicPartitionErrorRecord{
				RelativeOffset: int32(r.settled + i), ErrorMessage: &words,
			})
		}
	}
	r.settled += n
}

// refusalCode never gives one on which a client sends the batch again, since its other records were delivered.
func refusalCode(result hub.Result, count int) *kerr.Error {
	switch {
	case result.Status == hub.NotAuthorized:
		return kerr.TopicAuthorizationFailed
	case result.Fault.Reason == message.ReasonTooBig && count == 1:
		return kerr.MessageTooLarge
	default:
		return kerr.InvalidRecord
	}
}

// tally shares out the results of one connection's publisher among its receipts. It is safe for concurrent use.
type tally struct {
	publisher *hub.Publisher

	mu      sync.Mutex
	open    []*receipt
	results []hub.Result

	waking   sync.Mutex // is taken under the hub's lock, so nothing is called under it
	waiters  chan struct{}
	orphaned bool
}

func newTally(c *hub.Conn) *tally {
	t := &tally{}
	t.publisher = c.NewPublisher(t.wake)
	return t
}

// expect says that the unsettled messages of r are the next to be published.
func (t *tally) expect(r *receipt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.tally.Store(t)
	r.due, t.open = r.count-r.settled, append(t.open, r)
}

func (t *tally) collect() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.results = t.publisher.Results(t.results[:0])
	for _, result := range t.results {
		for left := result.N; left > 0; {
			r := t.open[0]
			n := min(left, r.due)
			r.enter(result, n)
			if left, r.due = left-n, r.due-n; r.due == 0 {
				r.tally.Store(nil)
				t.open[0], t.open = nil, t.open[1:]
			}
		}
	}
}

// news returns a channel that is closed when there may be more to collect.
func (t *tally) news() <-chan struct{} {
	t.waking.Lock()
	defer t.waking.Unlock()
	if t.waiters == nil {
		t.waiters = make(chan struct{})
	}
	return t.waiters
}

func (t *tally) wake() {
	t.waking.Lock()
	defer t.waking.Unlock()
	if t.waiters != nil {
		close(t.waiters)
		t.waiters = nil
	}
	if t.orphaned {
		go t.collect() // it waits only for the lock that our caller holds
	}
}

// orphan follows the end of the connection. Results are then collected as they come, or their messages would stay
// in memory for as long as the producer is remembered.
func (t *tally) orphan() {
	t.waking.Lock()
	t.orphaned = true
	t.waking.Unlock()
	t.collect()
}
