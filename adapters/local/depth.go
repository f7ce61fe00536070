package local

import (
	"errors"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/store"
)

// pollPatience is how long Depths waits for a disk that hangs, or for a queue that is being salvaged.
const pollPatience = 2 * time.Second

// Depths is List for callers that poll. It syncs nothing, and reads a queue's first message only if some have left
// since the last call. It returns nothing before Open. Callers share one reading and its result, so a disk that hangs
// holds one goroutine however many give up.
func (e *Endpoint) Depths() ([]Status, error) {
	select {
	case result := <-e.polls.DoChan("", func() (any, error) { return e.depths(), nil }):
		return result.Val.([]Status), nil
	case <-time.After(pollPatience):
		return nil, errors.New("the data directory does not answer")
	}
}

func (e *Endpoint) depths() []Status {
	s := e.Store()
	if s == nil {
		return nil
	}
	var list []Status
	for _, log := range s.Logs() {
		stats := log.Stats()
		list = append(list, statusOf(log, stats, e.fronts.storedAt(log, stats)))
	}
	return list
}

// fronts remembers when the first message of each queue was stored.
type fronts struct {
	byLog sync.Map // of *store.Log to front
}

type front struct {
	departed int64 // it grows whenever a message leaves, from wherever in the queue
	stored   time.Time
}

func (f *fronts) storedAt(log *store.Log, stats store.Stats) time.Time {
	if stats.Records == 0 {
		return time.Time{}
	}
	departed := int64(stats.End.Seq) - stats.Records
	if known, ok := f.byLog.Load(log); ok && known.(front).departed == departed {
		return known.(front).stored
	}
	records, _, _ := log.Read(nil, store.Position{}, 1) // damage shows in the next Stats
	if len(records) == 0 {
		return time.Time{}
	}
	stored := storedAt(records[0].Data)
	f.byLog.Store(log, front{departed, stored})
	return stored
}

// Lag implements bridge.Lagger: it counts the messages that the source has not been given yet.
func (s *source) Lag() int64 {
	held := s.queue.Stats().Records
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(0, held-int64(len(s.unsettled)))
}
