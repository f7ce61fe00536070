package bridge

import (
	"sync"
	"time"
)

const (
	// leastShare is the fewest bytes that a source is held to. Smaller batches cost more CPU than they save memory.
	leastShare = 128 << 10
	// A source counts for the rest of the crowdPeriod in which it had a backlog, and for the next.
	crowdPeriod = 10 * time.Second
)

// crowd counts the sources that have lately run ahead of their targets. They divide the room for reading ahead, so
// that a backlog on a hundred routes waits at the brokers. One that stands still drops out, and slows no other.
type crowd struct {
	mu       sync.Mutex
	began    time.Time // of this period
	members  map[*consumer]bool
	previous int // members of the period before
}

// share returns how many bytes may wait for a source's lanes. It is not less than the half of a window that a lane
// takes at once, until more than four sources have backlogs.
func (c *crowd) share(source *consumer, backlogged bool) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.advance(); backlogged {
		c.members[source] = true
	}
	return max(2*(source.subscription.WindowBytes/max(len(c.members), c.previous, 2)), leastShare)
}

func (c *crowd) advance() {
	age := time.Since(c.began)
	if age < crowdPeriod {
		return
	}
	if c.previous = len(c.members); age >= 2*crowdPeriod {
		c.previous = 0
	}
	c.began, c.members = time.Now().Add(-age%crowdPeriod), map[*consumer]bool{}
}
