package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/internal/clock"
)

const (
	shortRest = 100 * time.Millisecond // for a partition that is moving
	longRest  = 5 * time.Second        // for one that cannot be read

	// A broker that answers within nearTime keeps up with fetches of nearFetchBytes. More would only wait in memory.
	nearTime       = 5 * time.Millisecond
	nearFetchBytes = 1 << 20

	// streamPrefix begins the Position.Stream of a partition.
	streamPrefix = "kafka:"
)

// fetcher fetches the partitions that one broker leads. It stays one response ahead of the reader.
type fetcher struct {
	*feed
	link      *link
	positions []*position  // in the order that the broker is to serve them
	brokers   int          // that share the feed's reading ahead
	answered  *atomic.Bool // see watcher
	near      bool         // the last response came within nearTime
	brought   int          // the bytes of records in it
}

func (f *fetcher) run(ctx context.Context) error {
	defer f.link.close()
	for {
		failures := 0
		err := retry(ctx, f.link.Timeout, func() error {
			err := f.fetch(ctx)
			if err != nil && ctx.Err() == nil {
				chans.Signal(f.stale)
				f.noteAll(f.positions, err)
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
				return f.explain(p, err)
			}
			continue
		}
		if part.fork != nil {
			f.rewind(p, *part.fork)
			continue
		}
		f.extents.set(p.partition, part.extent)
		p.outrun = time.Time{}
		if p.offset == noOffset {
			f.begin(p, 0)
		}
		s, err := part.span(p.offset)
		if err != nil {
			f.log.Error("a partition is held at a batch that cannot be read", "topic", f.topic, "partition", p.partition, "offset", s.to, "error", err)
			p.restUntil, err = time.Now().Add(longRest), fmt.Errorf("offset %d: %w", s.to, err)
		}
		f.troubles.note(p.partition, f.explain(p, err))
		if s.to > s.from {
			s.stream = fmt.Sprintf("%s%s:%s:%d", streamPrefix, f.topic, f.incarnation(), s.partition)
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
		clock.Sleep(ctx, shortRest)
		return nil, nil, ctx.Err()
	}
	parts, err = f.link.fetch(ctx, f.topic, f.first.Load().id, ready, f.maxBytes(), readCommitted)
	f.near, f.brought = time.Since(now) < f.link.nearTime, 0
	for _, part := range parts {
		f.brought += len(part.batches)
	}
	return asked, parts, err
}

// maxBytes grows step by step after a lull, so that routes whose backlogs begin together learn of one another first.
func (f *fetcher) maxBytes() int32 {
	size := min(f.readAhead()/f.brokers, minFetchBytes+4*f.brought)
	if f.near {
		size = min(size, nearFetchBytes)
	}
	return int32(max(size, minFetchBytes))
}

// recover deals with one partition's error, or returns it.
func (f *fetcher) recover(ctx context.Context, p *position, err error) error {
	if errors.Is(err, kerr.OffsetOutOfRange) {
		err = f.restart(ctx, p)
	}
	if err == nil || !passing(err) {
		return err
	}
	f.troubles.note(p.partition, f.explain(p, err))
	if errors.Is(err, kerr.CorruptMessage) || errors.Is(err, kerr.KafkaStorageError) {
		f.log.Error("the broker cannot read a partition", "topic", f.topic, "partition", p.partition, "offset", max(0, p.offset), "error", err)
		p.restUntil = time.Now().Add(longRest)
	} else {
		p.restUntil = time.Now().Add(shortRest)
	}
	chans.Signal(f.stale)
	return nil
}

// rewind goes back to where a new leader's log parts from the one that was read, so that the records that now have
// those offsets are not passed over.
func (f *fetcher) rewind(p *position, fork mark) {
	f.log.Error("the brokers have lost records that were read, so reading goes back to where the logs part",
		"topic", f.topic, "partition", p.partition, "offset", p.offset, "back_to", min(p.offset, fork.next))
	p.offset, p.term = min(p.offset, fork.next), 0
}

// begin gives a partition its first offset. That is committed at once, so that a later loss to retention shows.
func (f *fetcher) begin(p *position, start int64) {
	if p.offset = start; f.alone {
		return
	}
	if start > 0 { // a group whose offsets have expired looks the same as a new one
		f.log.Warn("the group has no offset, and earlier records are deleted: unless the group is new, some may not have been read",
			"topic", f.topic, "partition", p.partition, "starting_at", start)
	}
	f.began(f.turn, mark{partition: p.partition, next: start})
}

// restart moves a position that is outside the log to the log's start.
func (f *fetcher) restart(ctx context.Context, p *position) error {
	start, err := f.link.listOffset(ctx, f.topic, p.partition, earliest)
	switch {
	case err != nil:
		return err
	case p.offset == noOffset:
		f.begin(p, start)
	case start > p.offset:
		f.log.Error("records were deleted before they were read", "topic", f.topic, "partition", p.partition,
			"first_offset", p.offset, "last_offset", start-1)
	case f.deposed(ctx, p):
		return fmt.Errorf("broker %s leads in an older epoch than that of the last record read: %w", f.link.address, kerr.UnknownLeaderEpoch)
	default:
		f.log.Error("the log ends before the offset that was reached, so it is read again from its start",
			"topic", f.topic, "partition", p.partition, "offset", p.offset)
	}
	p.offset, p.term, p.outrun = start, 0, time.Time{}
	return nil
}

// deposed reports whether the broker's log may be short only because it has not heard that it was replaced (KIP-320).
// One that goes on leading for all of timeout is believed: it may have been restored from a backup.
func (f *fetcher) deposed(ctx context.Context, p *position) bool {
	_, err := f.link.listOffsetIn(ctx, p.term, f.topic, p.partition, earliest)
	if err == nil || errors.Is(err, kerr.FencedLeaderEpoch) {
		return false
	}
	if p.outrun.IsZero() {
		p.outrun = time.Now()
	}
	return time.Since(p.outrun) < f.link.Timeout
}
