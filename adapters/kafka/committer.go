package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/bridge"
)

// maxAuthors is how many streams a replica writes on one connection. Past that it is opened again.
const maxAuthors = 50_000

var errBehind = errors.New("an earlier message was not accepted")

// committer is a sink that writes messages and their streams' marks in transactions.
//
// A lone bridge has one transactional id, so that a Send is one transaction. Replicas pass streams to one another,
// so there each stream has its own id: taking a stream over fences its last writer and nobody else.
type committer struct {
	*sink
	id, instance string
	marks        *markLog
	// authors holds the transactional ids that are ours. An id is never taken without reading the marks after it.
	authors map[string]*author
	work    []bridge.Outbound // one transaction's messages, then its marks
}

func newCommitter(ctx context.Context, s *sink, p bridge.Publication) (*committer, error) {
	c := &committer{sink: s, id: p.ID, instance: p.Instance, marks: newMarkLog(s.cluster, p.ID), authors: map[string]*author{}}
	if _, err := s.cluster.layouts(ctx, []string{s.cluster.MarksTopic}, false); err != nil {
		return nil, err // at once, if the cluster is away
	}
	if err := c.marks.prepare(ctx); err != nil {
		return nil, err
	}
	return c, c.takeOver(ctx, c.transactionalID(""))
}

// transactionalID must never change, or an upgraded bridge would not fence the one before it.
func (c *committer) transactionalID(stream string) string {
	switch {
	case c.instance == "":
		return c.id
	case stream == "":
		return c.id + "@" + c.instance
	default:
		return fmt.Sprintf("%s/%.16x", c.id, sha256.Sum256([]byte(stream)))
	}
}

func (c *committer) takeOver(ctx context.Context, transactionalID string) error {
	if len(c.authors) >= maxAuthors {
		return fmt.Errorf("starting afresh after %d streams", maxAuthors)
	}
	a, err := fence(ctx, c.cluster, transactionalID)
	if err == nil {
		err = c.marks.catchUp(ctx)
	}
	if err == nil {
		c.authors[transactionalID] = a
	}
	return err
}

func (c *committer) Resume(ctx context.Context, stream string) (committed uint64, err error) {
	if id := c.transactionalID(stream); c.authors[id] == nil {
		err = c.takeOver(ctx, id)
	}
	return c.marks.committed[stream], err
}

func (c *committer) Send(ctx context.Context, batch []bridge.Outbound) error {
	setOutcomes(batch, bridge.Retry, errBehind)
	if len(c.topics) > maxTopics {
		c.spent = fmt.Errorf("starting afresh after %d topics", maxTopics)
	}
	if c.instance == "" || slices.ContainsFunc(batch, func(o bridge.Outbound) bool {
		return o.Mark.Seq == 0 || !strings.HasPrefix(o.Mark.Stream, streamPrefix)
	}) {
		return c.sendInOrder(ctx, batch)
	}
	return c.sendByPartition(ctx, batch)
}

// sendByPartition puts the messages of each source partition together, since partitions have no order among
// themselves. A transaction for each change of stream would fall behind a few hundred interleaved messages a second.
func (c *committer) sendByPartition(ctx context.Context, batch []bridge.Outbound) (err error) {
	places := make([]int, len(batch))
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(batch[a].Mark.Stream, batch[b].Mark.Stream) })
	sorted := make([]bridge.Outbound, len(batch))
	for i, place := range places {
		sorted[i] = batch[place]
	}
	for rest := sorted; len(rest) > 0 && err == nil; {
		run, _ := c.firstRun(rest)
		err, rest = c.sendInOrder(ctx, run), rest[len(run):]
	}
	for i, place := range places {
		batch[place].Outcome = sorted[i].Outcome
	}
	return err
}

// sendInOrder stops at the first message that is not accepted.
func (c *committer) sendInOrder(ctx context.Context, batch []bridge.Outbound) error {
	for len(batch) > 0 && c.spent == nil {
		run, stream := c.firstRun(batch[:c.stride.of(len(batch))])
		if c.author = c.authors[c.transactionalID(stream)]; c.author == nil {
			return fmt.Errorf("stream %.100q was not resumed", stream)
		}
		// A transaction in which a message fails is aborted, and made again from those before that one.
		n, began := len(run), time.Now()
		for good := c.transact(ctx, run); good < n && c.spent == nil; good = c.transact(ctx, run[:n]) {
			n = good
		}
		took, limit := time.Since(began), c.cluster.transactionTime()
		if c.stride.learn(len(run), took, limit); c.spent != nil && took > limit {
			c.spent = fmt.Errorf("a transaction of %d messages outlasted its %s, which is twice timeout: %w", len(run), limit, c.spent)
		}
		if n < len(run) {
			break
		}
		batch = batch[n:]
	}
	return c.spent
}

// firstRun returns the leading messages that one transactional id may write, and a stream that names it.
func (c *committer) firstRun(batch []bridge.Outbound) (run []bridge.Outbound, stream string) {
	for i := 0; i < len(batch) && c.instance != ""; i++ {
		if mark := batch[i].Mark; mark.Seq != 0 {
			if stream = cmp.Or(stream, mark.Stream); mark.Stream != stream {
				return batch[:i], stream
			}
		}
	}
	return batch, stream
}

// transact commits the whole run, or none of it and returns how many messages stand before the one that failed.
// It sets the outcomes that it learns. A failure that leaves the connection useless is in spent.
func (c *committer) transact(ctx context.Context, run []bridge.Outbound) (good int) {
	if len(run) == 0 {
		return 0
	}
	c.work = append(c.work[:0], run...)
	c.appendMarks(run)
	defer func() { clear(c.work) }()
	defer c.begin(c.work)()
	if c.spent = c.prepareTopics(ctx); c.spent != nil {
		return 0
	}
	for i := range c.work {
		if outcome := c.enqueue(i, i >= len(run)); outcome.Status != bridge.Unknown {
			c.work[i].Outcome, c.failed = outcome, i
			break
		}
	}
	begun := c.failed == noFailure && c.enlist(ctx)
	if c.flush(ctx) != nil {
		return 0 // whoever takes the id next aborts the transaction
	}
	if c.failed == noFailure {
		c.commit(ctx, run)
		return len(run)
	}
	if c.failed >= len(run) {
		c.spent = c.marks.explain(c.work[c.failed].Outcome.Cause)
		return 0
	}
	if run[c.failed].Outcome = c.work[c.failed].Outcome; begun {
		c.spent = c.author.end(ctx, c.cluster, false)
	}
	setOutcomes(run[:c.failed], bridge.Retry, errBehind)
	setOutcomes(run[c.failed+1:], bridge.Retry, errBehind)
	return c.failed
}

// appendMarks adds the last mark of each stream to the work.
func (c *committer) appendMarks(run []bridge.Outbound) {
	seen, last := map[string]bool{}, ""
	for i := range slices.Backward(run) {
		mark := run[i].Mark
		if mark.Seq == 0 || mark.Stream == last && len(seen) > 0 || seen[mark.Stream] {
			continue
		}
		seen[mark.Stream], last = true, mark.Stream
		c.work = append(c.work, bridge.Outbound{Address: c.cluster.MarksTopic, Message: c.marks.message(mark.Stream, mark.Seq), Mark: mark})
	}
}

// enlist begins a transaction on the partitions that have records waiting, and reports whether it did.
func (c *committer) enlist(ctx context.Context) bool {
	part, err := c.author.add(ctx, c.cluster, c.busy)
	switch {
	case err == nil:
		return true
	case part != nil && (errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.UnknownTopicOrPartition)):
		part.topic.located = time.Time{}
		c.abandon(part, part.explain(err))
	default:
		c.giveUp(err)
	}
	return false
}

func (c *committer) commit(ctx context.Context, run []bridge.Outbound) {
	if c.spent = c.author.end(ctx, c.cluster, true); c.spent != nil {
		setOutcomes(run, bridge.Unknown, c.spent)
		return
	}
	setOutcomes(run, bridge.Accepted, nil)
	for _, o := range c.work[len(run):] {
		c.marks.committed[o.Mark.Stream] = o.Mark.Seq
	}
}

func setOutcomes(batch []bridge.Outbound, status bridge.Status, cause error) {
	for i := range batch {
		batch[i].Outcome = bridge.Outcome{Status: status, Cause: cause}
	}
}
