package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"
)

const (
	noOffset = -1 // of a partition that is read from its start

	fetchWait     = 500 * time.Millisecond // how long a broker may hold a fetch while it has nothing
	fetchBytes    = 2 << 20                // read ahead, from all brokers together
	minFetchBytes = 64 << 10
	shortRest     = 100 * time.Millisecond // for a partition that is moving
	longRest      = 5 * time.Second        // for one that cannot be read
)

// errNewPartitions ends a feed whose topic has partitions that the group has not shared out.
var errNewPartitions = errors.New("the topic has new partitions")

// delivery is what one fetch brought.
type delivery struct {
	turn  int // see ledger
	spans []span
}

// position is how far a partition has been fetched.
type position struct {
	partition int32
	offset    int64
	term      int32 // of the record before offset, by which a leader tells whether it has that record
	restUntil time.Time
	// incarnation is that of the topic for which the offset was committed, or "" if that is not known.
	incarnation string
}

// feed fetches a set of partitions of one topic, with a goroutine for each broker that leads any.
type feed struct {
	cluster   *cluster
	topic     string
	log       *slog.Logger
	readAhead int
	out       chan<- delivery

	// exactlyOnce says that a topic made anew must be told from the old one.
	exactlyOnce bool
	// first is the topic as it was first seen. A feed reads no other incarnation.
	first atomic.Pointer[layout]

	extents extents

	turn      int
	positions []*position
	// shared is how many partitions the topic had when they were shared out.
	shared int
	// alone says that there is no group, so that new partitions are ours.
	alone bool
	stale chan struct{} // a fetcher suspects that a leader has changed
}

// run fetches until ctx ends or it fails, and follows the partitions from leader to leader.
func (f *feed) run(ctx context.Context) error {
	f.stale = make(chan struct{}, 1)
	current, err := f.locate(ctx)
	if err == nil && current.err != nil {
		f.log.Warn("waiting for the topic to be created", "topic", f.topic)
	}
	for err == nil {
		if err := f.recognize(current); err != nil {
			return err
		}
		if len(current.leaders) > f.shared && !f.alone {
			return errNewPartitions
		}
		for ; f.shared < len(current.leaders); f.shared++ {
			f.positions = append(f.positions, &position{partition: int32(f.shared), offset: noOffset})
		}
		current, err = f.fetchUntilMoved(ctx, current)
	}
	return err
}

// recognize keeps the offsets and positions of one incarnation of the topic away from another.
func (f *feed) recognize(current layout) error {
	if current.err != nil {
		return nil
	}
	if f.exactlyOnce && current.id == [16]byte{} {
		return fmt.Errorf("topic %s has no id, which exactly_once needs: brokers have them from Kafka 2.8", f.topic)
	}
	if f.first.CompareAndSwap(nil, &current); current.incarnation != f.incarnation() {
		return fmt.Errorf("topic %s was deleted and made anew", f.topic)
	}
	for _, p := range f.positions {
		if p.incarnation != "" && p.incarnation != current.incarnation {
			f.log.Warn("the topic was made anew, and is read from its start", "topic", f.topic, "partition", p.partition)
			p.offset, p.term, p.incarnation = noOffset, 0, ""
		}
	}
	return nil
}

// incarnation may be called on any goroutine, once something was fetched.
func (f *feed) incarnation() string { return f.first.Load().incarnation }

func (f *feed) locate(ctx context.Context) (current layout, err error) {
	err = retry(ctx, f.cluster.Timeout, func() (err error) {
		current, err = readableLayout(ctx, f.cluster, f.topic)
		return err
	})
	return current, err
}

// readableLayout looks a topic up. One that does not exist yet has no leaders, and is no error.
func readableLayout(ctx context.Context, c *cluster, topic string) (layout, error) {
	found, err := c.layouts(ctx, []string{topic}, false)
	if refused := found[topic].err; refused != nil && !passing(refused) {
		err = fmt.Errorf("topic %s: %w", topic, refused)
	}
	return found[topic], err
}

// fetchUntilMoved fetches from the current leaders, and returns the layout that replaces them.
func (f *feed) fetchUntilMoved(ctx context.Context, current layout) (next layout, err error) {
	led := map[string][]*position{}
	for _, p := range f.positions {
		led[current.leader(p.partition)] = append(led[current.leader(p.partition)], p)
	}
	interval := f.cluster.MetadataInterval
	if current.err != nil || led[""] != nil {
		interval = min(interval, fetchWait)
	}
	delete(led, "")

	moved := errors.New("moved")
	tasks, ctx := errgroup.WithContext(ctx)
	for address, positions := range led {
		fetcher := fetcher{feed: f, positions: positions, maxBytes: int32(max(f.readAhead/len(led), minFetchBytes))}
		fetcher.link = &link{endpoint: f.cluster.endpoint, address: address, clientID: f.cluster.clientID}
		watcher := newWatcher(f, address, positions)
		fetcher.answered = &watcher.fresh
		tasks.Go(func() error { return fetcher.run(ctx) })
		tasks.Go(func() error { return watcher.run(ctx) })
	}
	tasks.Go(func() (err error) {
		for {
			select {
			case <-f.stale:
			case <-time.After(interval):
			case <-ctx.Done():
				return ctx.Err()
			}
			if next, err = f.locate(ctx); err != nil {
				return err
			}
			if !slices.Equal(next.leaders, current.leaders) || next.id != current.id {
				return moved
			}
		}
	})
	if err = tasks.Wait(); errors.Is(err, moved) {
		err = nil
	}
	return next, err
}

// fetcher fetches the partitions that one broker leads. It stays one response ahead of the reader.
type fetcher struct {
	*feed
	link      *link
	positions []*position // in the order that the broker is to serve them
	maxBytes  int32
	answered  *atomic.Bool // see watcher
}

func (f *fetcher) run(ctx context.Context) error {
	defer f.link.close()
	for {
		failures := 0
		err := retry(ctx, f.link.Timeout, func() error {
			err := f.fetch(ctx)
			if err != nil && ctx.Err() == nil {
				signal(f.stale)
				if failures++; failures == 2 { // one is no more than a connection that was closed
					f.log.Warn("cannot fetch, and will keep trying", "topic", f.topic, "error", err)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}

// fetch makes one request and delivers what it brings. Positions advance only past what was delivered.
func (f *fetcher) fetch(ctx context.Context) error {
	asked, parts, err := f.request(ctx)
	if err != nil {
		return err
	}
	if len(parts) > 0 {
		f.answered.Store(true)
	}
	var spans []span
	for _, part := range parts {
		p := asked[part.partition]
		if p == nil {
			continue
		}
		if err := refusal(part.code, ""); err != nil {
			if err := f.recover(ctx, p, err); err != nil {
				return fmt.Errorf("topic %s, partition %d: %w", f.topic, p.partition, err)
			}
			continue
		}
		if part.fork != nil {
			f.rewind(p, *part.fork)
			continue
		}
		f.extents.set(p.partition, part.extent)
		s, err := part.span(p.offset)
		if err != nil {
			f.log.Error("a partition is held at a batch that cannot be read", "topic", f.topic, "partition", p.partition, "offset", max(0, s.to), "error", err)
			p.restUntil = time.Now().Add(longRest)
		}
		if s.to > s.from {
			s.stream = fmt.Sprintf("kafka:%s:%s:%d", f.topic, f.incarnation(), s.partition)
			spans = append(spans, s)
		}
	}
	if len(spans) == 0 {
		return nil
	}
	served := map[*position]mark{}
	for _, s := range spans {
		served[asked[s.partition]] = s.end()
	}
	select {
	case f.out <- delivery{f.turn, spans}:
	case <-ctx.Done():
		return ctx.Err()
	}
	// A broker fills its response in the order of the request, so those that were served go to the back.
	f.positions = slices.DeleteFunc(f.positions, func(p *position) bool { return served[p].next > 0 })
	for p, end := range served {
		p.offset, p.term, f.positions = end.next, end.term, append(f.positions, p)
	}
	return nil
}

func (f *fetcher) request(ctx context.Context) (asked map[int32]*position, parts []fetched, err error) {
	asked = make(map[int32]*position, len(f.positions))
	var ready []*position
	now := time.Now()
	for _, p := range f.positions {
		if !now.Before(p.restUntil) {
			asked[p.partition], ready = p, append(ready, p)
		}
	}
	if len(asked) == 0 {
		sleep(ctx, shortRest)
		return nil, nil, ctx.Err()
	}
	parts, err = f.link.fetch(ctx, f.topic, f.first.Load().id, ready, f.maxBytes, readCommitted)
	return asked, parts, err
}

// recover deals with one partition's error, or returns it.
func (f *fetcher) recover(ctx context.Context, p *position, err error) error {
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		err = f.restart(ctx, p)
	}
	if err == nil || !passing(err) {
		return err
	}
	if errors.Is(err, kafkago.InvalidMessage) || errors.Is(err, kafkago.KafkaStorageError) {
		f.log.Error("the broker cannot read a partition", "topic", f.topic, "partition", p.partition, "offset", max(0, p.offset), "error", err)
		p.restUntil = time.Now().Add(longRest)
	} else {
		p.restUntil = time.Now().Add(shortRest)
	}
	signal(f.stale)
	return nil
}

// rewind goes back to where a new leader's log parts from the one that was read, so that the records that now have
// those offsets are not passed over.
func (f *fetcher) rewind(p *position, fork mark) {
	f.log.Error("the brokers have lost records that were read, so reading goes back to where the logs part",
		"topic", f.topic, "partition", p.partition, "offset", p.offset, "back_to", min(p.offset, fork.next))
	p.offset, p.term = min(p.offset, fork.next), 0
}

// restart moves a position that is outside the log to the log's start.
func (f *fetcher) restart(ctx context.Context, p *position) error {
	start, err := f.link.listOffset(ctx, f.topic, p.partition, earliest)
	switch {
	case err != nil:
		return err
	case p.offset == noOffset:
	case start > p.offset:
		f.log.Error("records were deleted before they were read", "topic", f.topic, "partition", p.partition,
			"first_offset", p.offset, "last_offset", start-1)
	default:
		f.log.Error("the log ends before the offset that was reached, so it is read again from its start",
			"topic", f.topic, "partition", p.partition, "offset", p.offset)
	}
	p.offset, p.term = start, 0
	return nil
}
