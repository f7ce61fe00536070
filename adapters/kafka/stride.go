package kafka

import (
	"sync/atomic"
	"time"
)

// stride is how many messages a writer sends at once, or puts in one transaction. Under a quota or on a slow link, a
// whole batch could outlast its time at every try. It outlives a connection, since that is how such a try ends.
type stride struct {
	most atomic.Int64 // 0 until a try has been slow
}

// of returns how many of these messages the next try takes.
func (s *stride) of(messages int) int {
	if most := int(s.most.Load()); most > 0 {
		return min(messages, most)
	}
	return messages
}

// learn takes note of a try, whatever its outcome.
func (s *stride) learn(messages int, took, limit time.Duration) {
	switch n := int64(messages); {
	case took > limit/2:
		s.most.Store(max(1, n/4))
	case took < limit/8:
		s.most.CompareAndSwap(n, 2*n)
	}
}

func (s *stride) forget() { s.most.Store(0) }
