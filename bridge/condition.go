package bridge

import (
	"sync/atomic"
	"time"
)

// condition is a state with its cause.
type condition struct {
	state State
	cause string
	since time.Time
}

// signal is the condition of one part of a route, which others may read.
type signal struct{ present atomic.Pointer[condition] }

// show changes the condition. cause may be nil.
func (s *signal) show(state State, cause error) {
	before := s.present.Load()
	if before != nil && before.state == state && cause == nil {
		return
	}
	now := &condition{state: state, since: time.Now()}
	if before != nil && before.state == state {
		now.since = before.since
	}
	if cause != nil {
		now.cause = cause.Error()
	}
	s.present.Store(now)
}

func (s *signal) troubled() bool {
	c := s.present.Load()
	return c != nil && c.state != Running
}
