package wire

import (
	"bytes"
	"sync"
)

// PartSize is how much of a message waits in memory that is reused. A larger one takes further parts.
const PartSize = 8 << 20

// Staged is a copy of what has come of a message in several frames, whose length nothing tells beforehand.
type Staged struct {
	full [][]byte
	last []byte
	size int
}

// Add copies one frame's payload.
func (s *Staged) Add(payload []byte) {
	if len(s.last)+len(payload) > PartSize {
		s.full, s.last = append(s.full, s.last), make([]byte, 0, PartSize)
	}
	s.last, s.size = append(s.last, payload...), s.size+len(payload)
}

// Len is the number of bytes so far.
func (s *Staged) Len() int { return s.size }

// Join returns the message, in memory of its own.
func (s *Staged) Join() []byte { return bytes.Join(append(s.full, s.last), nil) }

// Staging keeps one connection's buffers between messages, until it has no more use for them.
// With one for all connections, a peer that stalls would pin another's.
type Staging struct{ pool sync.Pool }

// Get returns an empty Staged.
func (s *Staging) Get() *Staged {
	if staged, ok := s.pool.Get().(*Staged); ok {
		return staged
	}
	return new(Staged)
}

// Put takes a Staged back.
func (s *Staging) Put(staged *Staged) {
	*staged = Staged{last: staged.last[:0]}
	s.pool.Put(staged)
}
