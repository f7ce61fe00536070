package local

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// The operators' functions need only Open, and may run while routes use the queues.

// ErrNoQueue says that no message was ever stored under a name.
var ErrNoQueue = errors.New("there is no such disk queue")

// Status is one queue's line in a list.
type Status struct {
	Name string `json:"name"`
	// Messages and Bytes include what a route has read and not yet delivered.
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	// Oldest is when the first message was stored. It is zero if there is none that can be read.
	Oldest time.Time `json:"oldest,omitzero"`
	// Damage names the file and offset, or is empty.
	Damage string `json:"damage,omitempty"`
}

func statusOf(log *store.Log, stats store.Stats, oldest time.Time) Status {
	status := Status{Name: log.Name(), Messages: stats.Records, Bytes: stats.Bytes, Oldest: oldest}
	if stats.Damage != nil {
		status.Damage = stats.Damage.Error()
	}
	return status
}

// List returns every queue, by name. It shows the damage that opening and reading have come upon;
// with verify it reads every message to find any other.
func (e *Endpoint) List(ctx context.Context, verify bool) ([]Status, error) {
	s := e.Store()
	if s == nil {
		return nil, store.ErrClosed
	}
	limit := 1
	if verify {
		limit = 0
	}
	var list []Status
	for _, log := range s.Logs() {
		var oldest time.Time
		err := walk(ctx, log, limit, func(r store.Record) error {
			if oldest.IsZero() {
				oldest = storedAt(r.Data)
			}
			return nil
		})
		if err != nil && !isDamage(err) {
			return nil, err
		}
		list = append(list, statusOf(log, log.Stats(), oldest))
	}
	return list, nil
}

func isDamage(err error) bool { return errors.As(err, new(*store.Damage)) }

// settledEnd returns a log's state, having made all of it readable if the disk allows.
func settledEnd(log *store.Log) store.Stats {
	stats := log.Stats()
	_ = log.Sync() // what was synced before a failure can still be read, and Read reports damage
	return stats
}

// walk visits up to limit of the records that a log holds now, or all if limit is 0.
func walk(ctx context.Context, log *store.Log, limit int, visit func(store.Record) error) (err error) {
	end := settledEnd(log).End
	var records []store.Record
	var next store.Position
	for seen := 0; ctx.Err() == nil; {
		want := maxReceive
		if limit > 0 {
			want = min(want, limit-seen)
		}
		if records, next, err = log.Read(records[:0], next, want); len(records) == 0 {
			return err
		}
		for _, r := range records {
			if r.From.Seq >= end.Seq {
				return nil
			}
			if seen, err = seen+1, visit(r); err != nil || seen == limit {
				return err
			}
		}
	}
	return ctx.Err()
}

func (e *Endpoint) existing(name string) (*queue, error) {
	q, err := e.queue(name)
	if err == nil && !q.Exists() {
		return nil, fmt.Errorf("%q: %w", name, ErrNoQueue)
	}
	return q, err
}

// Browse shows up to limit messages (all if it is 0) in order, with their Terms and Position, and leaves them in the
// queue. Visit may keep the message. Browse stops at visit's first error, or at damage.
func (e *Endpoint) Browse(ctx context.Context, name string, limit int, visit func(m *message.Message, stored time.Time) error) error {
	q, err := e.existing(name)
	if err != nil {
		return err
	}
	return walk(ctx, q.Log, limit, func(r store.Record) error {
		return visit(&decodeAll(q.Log, []store.Record{r})[0], storedAt(r.Data))
	})
}

// Purge durably discards the messages that a queue holds now, and returns their number. A consumer that has some of
// them unsettled is ended. Marks and keys stay, so that a purged message is not stored again.
func (e *Endpoint) Purge(name string) (purged int64, err error) {
	q, err := e.existing(name)
	if err != nil {
		return 0, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := settledEnd(q.Log)
	if err := q.Advance(stats.End); err != nil {
		return 0, err
	}
	if q.consumer != nil {
		q.consumer.revoke()
	}
	return stats.Records, q.SyncCursor()
}

// Salvage makes a damaged queue usable again, with every message that is still readable, and returns what was lost.
// The tables of listeners and channels have Store().SalvageTables.
func (e *Endpoint) Salvage(name string) ([]store.Loss, error) {
	q, err := e.existing(name)
	if err != nil {
		return nil, err
	}
	losses, err := q.Salvage()
	if err != nil {
		return nil, err
	}
	return losses, finishMoves(e.Store())
}
