package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
)

const (
	noOffset = -1 // of a partition that is read from its start

	fetchWait     = 500 * time.Millisecond // how long a broker may hold a fetch while it has nothing
	fetchBytes    = 2 << 20                // read ahead, from all brokers together
	minFetchBytes = 64 << 10
)

var (
	// errNewPartitions ends a feed whose topic has partitions that the group has not shared out.
	errNewPartitions = errors.New("the topic has new partitions")
	errMadeAnew      = errors.New("was deleted and made anew")
)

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
	// leaderTerm is that of the leader that is fetched from. A broker that knows of another refuses the fetch (KIP-320).
	leaderTerm int32
	restUntil  time.Time
	// outrun is when a leader first claimed the partition whose term is before that one, or zero.
	outrun time.Time
	// incarnation is that of the topic for which the offset was committed, or "" if that is not known.
	incarnation string
}

// feed fetches a set of partitions of one topic, with a goroutine for each broker that leads any.
type feed struct {
	cluster   *cluster
	topic     string
	log       *slog.Logger
	readAhead func() int
	out       chan<- delivery

	// exactlyOnce says that a topic made anew must be told from the old one.
	exactlyOnce bool
	// first is the topic as it was first seen. A feed reads no other incarnation.
	first atomic.Pointer[layout]

	extents  extents
	troubles troubles

	turn      int
	positions []*position
	// shared is how many partitions the topic had when they were shared out.
	shared int
	// alone says that there is no group, so that new partitions are ours.
	alone bool
	// began is told where a partition of the group starts that had no offset.
	began func(turn int, start mark)
	stale chan struct{} // a fetcher suspects that a leader has changed
}

// run fetches until ctx ends or it fails, and follows the partitions from leader to leader.
func (f *feed) run(ctx context.Context) error {
	f.stale = make(chan struct{}, 1)
	f.troubles.forget()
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
		return fmt.Errorf("topic %s %w", f.topic, errMadeAnew)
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
		address := current.leader(p.partition)
		if led[address] = append(led[address], p); address != "" {
			p.leaderTerm = current.terms[p.partition]
		}
	}
	interval := f.cluster.MetadataInterval
	if current.err != nil || led[""] != nil {
		interval = min(interval, fetchWait)
	}
	leaderless := led[""]
	delete(led, "")

	moved := errors.New("moved")
	tasks, ctx := errgroup.WithContext(ctx)
	for address, positions := range led {
		fetcher := fetcher{feed: f, positions: positions, brokers: len(led)}
		fetcher.link = &link{endpoint: f.cluster.endpoint, address: address, clientID: f.cluster.clientID}
		watcher := newWatcher(f, address, positions)
		fetcher.answered = &watcher.fresh
		tasks.Go(func() error { return fetcher.run(ctx) })
		tasks.Go(func() error { return watcher.run(ctx) })
	}
	tasks.Go(func() (err error) {
		for {
			f.noteAll(leaderless, cmp.Or[error](current.err, kerr.LeaderNotAvailable))
			select {
			case <-f.stale:
			case <-time.After(interval):
			case <-ctx.Done():
				return ctx.Err()
			}
			if next, err = f.locate(ctx); err != nil {
				return err
			}
			if !slices.Equal(next.leaders, current.leaders) || !slices.Equal(next.terms, current.terms) || next.id != current.id {
				return moved
			}
		}
	})
	if err = tasks.Wait(); errors.Is(err, moved) {
		err = nil
	}
	return next, err
}

// noteAll enters a failure that several partitions have in common.
func (f *feed) noteAll(positions []*position, err error) {
	for _, p := range positions {
		f.troubles.note(p.partition, f.explain(p, err))
	}
}

// explain allows for nil.
func (f *feed) explain(p *position, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %s, partition %d: %w", f.topic, p.partition, err)
}
