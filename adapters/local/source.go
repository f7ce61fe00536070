package local

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// maxReceive bounds one Receive of tiny messages, whose decoded form is far larger than their records.
const maxReceive = 1024

var errPurged = errors.New("the disk queue was purged")

type source struct {
	queue        *queue
	subscription bridge.Subscription
	records      []store.Record
	received     int

	mu        sync.Mutex
	unsettled []store.Position // where each message ends
	closed    bool

	// failed ends a Receive that is waiting when a settlement fails.
	failed context.Context
	fail   context.CancelCauseFunc
	lost   chan struct{}
}

// OpenSource makes the caller the queue's one consumer.
func (e *Endpoint) OpenSource(_ context.Context, s bridge.Subscription) (bridge.Source, error) {
	q, err := e.queue(s.Address)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.consumer != nil {
		return nil, fmt.Errorf("disk queue %q already has a consumer", s.Address)
	}
	// Messages are lost if the cursor passes them and cannot be synced, so no more are read until it can.
	if s.AtMostOnce {
		if err := q.SyncCursor(); err != nil {
			return nil, err
		}
	}
	src := &source{queue: q, subscription: s, lost: make(chan struct{})}
	q.consumer = src
	src.failed, src.fail = context.WithCancelCause(context.Background())
	return src, nil
}

func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	for {
		if err := context.Cause(s.failed); err != nil {
			return nil, err
		}
		next, err := s.take()
		if err != nil {
			return nil, err
		}
		if len(s.records) > 0 {
			messages := decodeAll(s.queue.Log, s.records)
			clear(s.records)
			return messages, nil
		}
		if err := s.wait(ctx, next); err != nil {
			return nil, err
		}
	}
}

// take reads the next records into s.records.
func (s *source) take() (next store.Position, err error) {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if s.records = s.records[:0]; s.limit() == 0 {
		return q.handed, nil
	}
	if s.records, next, err = q.Read(s.records, q.handed, s.limit()); err != nil {
		return next, err
	}
	q.handed = next
	s.received += len(s.records)
	if !s.subscription.AtMostOnce {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range s.records {
			s.unsettled = append(s.unsettled, r.To)
		}
	} else if len(s.records) > 0 {
		if err = q.Advance(next); err == nil {
			err = q.SyncCursor()
		}
	}
	return next, err
}

func (s *source) limit() int {
	switch window := s.subscription.Window; {
	case window <= 0:
		return maxReceive
	case s.subscription.Once:
		return min(window-s.received, maxReceive)
	default:
		return min(window, maxReceive)
	}
}

func (s *source) wait(ctx context.Context, from store.Position) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.failed, cancel)()
	if s.limit() == 0 {
		<-waiting.Done()
		return ctx.Err()
	}
	err := s.queue.Wait(waiting, from)
	if s.failed.Err() != nil {
		return context.Cause(s.failed)
	}
	return err
}

func (s *source) Settle(n int) {
	s.mu.Lock()
	if n = min(n, len(s.unsettled)); n <= 0 {
		s.mu.Unlock()
		return
	}
	to := s.unsettled[n-1]
	s.unsettled = s.unsettled[n:]
	s.mu.Unlock()
	if err := s.queue.Advance(to); err != nil {
		s.fail(err)
	}
}

// Lost implements bridge.Loser: a purge takes back the messages that wait in a route for their target.
func (s *source) Lost() <-chan struct{} { return s.lost }

// revoke ends the source if it has unsettled messages. The caller holds the queue's lock.
func (s *source) revoke() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsettled) > 0 && s.failed.Err() == nil {
		s.fail(errPurged)
		close(s.lost)
	}
}

func (s *source) Close(context.Context) error {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed, s.unsettled = true, nil
	s.fail(store.ErrClosed)
	q.consumer, q.handed = nil, store.Position{}
	return q.SyncCursor()
}
