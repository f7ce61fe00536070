package kafka

import (
	"sync/atomic"
	"time"
)

// stride is how many messages a writer puts in one transaction. Under a quota or on a slow link, a whole batch could
// outlast the time limit at every try. It outlives a connection, since that is how such a transaction ends.
type stride struct {
	most atomic.Int64 // 0 until a transaction has been slow
}

// of returns how many of these messages the next transaction takes.
func (s *stride) of(messages int) int {
	if most := int(s.most.Load()); most > 0 {
		return min(messages, most)
	}
	return messages
}

// learn takes note of a transaction, whatever its outcome.
func (s *stride) learn(messages int, took, limit time.Duration) {
	switch n := int64(messages); {
	case took > limit/2:
		s.most.Store(max(1, n/4))
	case took < limit/8:
		s.most.CompareAndSwap(n, 2*n)
	}
}
