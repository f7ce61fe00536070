package kafka

import (
	"sync"
	"time"
)

// passingTime is how long a failure may recur without being worth an operator's attention, as in a change of leader.
const passingTime = time.Second

// coordinatorPart stands for the group's coordinator among the partitions.
const coordinatorPart = -1

// troubles holds the failures that a source is riding out, by partition. It is safe for concurrent use.
type troubles struct {
	mu     sync.Mutex
	byPart map[int32]trouble
}

type trouble struct {
	since time.Time
	cause error // nil until the failure has lasted
}

// note enters the result of a try.
func (t *troubles) note(part int32, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch known, found := t.byPart[part]; {
	case err == nil:
		delete(t.byPart, part)
	case t.byPart == nil:
		t.byPart = map[int32]trouble{part: {since: time.Now()}}
	case !found:
		t.byPart[part] = trouble{since: time.Now()}
	case time.Since(known.since) >= passingTime:
		t.byPart[part] = trouble{known.since, err}
	}
}

func (t *troubles) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.byPart)
}

// oldest returns the failure that has lasted longest, if any has.
func (t *troubles) oldest() (first trouble) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, next := range t.byPart {
		if next.cause != nil && (first.cause == nil || next.since.Before(first.since)) {
			first = next
		}
	}
	return first
}
