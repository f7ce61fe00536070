package mqtt

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// leastShare is how many unsettled bytes make a source busy, and the fewest that it is held to.
	leastShare = 8 << 10
	// stall is how long a busy source may go with nothing settled before it is left out of the sharing.
	stall = 250 * time.Millisecond
	// longestWait is how long a source waits before it reads more regardless. A fixed share would hold it to that
	// much for each round trip to the target, and a broker drops what a slow subscriber leaves with it.
	longestWait = 25 * time.Millisecond
	// unshared is the room of a source that has no rival.
	unshared = math.MaxInt
)

// crowd counts an endpoint's sources that are busy, and those of them that wait for room.
type crowd struct{ busy, waiting atomic.Int64 }

// allowance has the sources of an endpoint that are busy at the same time share one window's worth of memory, so that
// a backlog on a hundred routes waits at the broker. A source that is alone, or stalled, reads as far as its own window.
type allowance struct {
	*crowd
	whole int

	mu               sync.Mutex
	changed          sync.Cond
	unsettled        int
	extra            int // what is left of what it was given for waiting
	counted, stalled bool
	watch            *time.Timer // runs while it is counted
}

func newAllowance(among *crowd, windowBytes int) *allowance {
	const overhead = 4 // a message that is under way is also decoded, encoded and kept account of
	a := &allowance{crowd: among, whole: windowBytes / overhead}
	a.changed.L = &a.mu
	a.watch = time.AfterFunc(math.MaxInt64, a.release)
	a.watch.Stop()
	return a
}

// take counts bytes that have arrived, and reports whether they made the source busy.
func (a *allowance) take(bytes int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsettled, a.extra = a.unsettled+bytes, max(a.extra-bytes, 0)
	return a.recount()
}

// settle gives bytes back.
func (a *allowance) settle(bytes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsettled, a.stalled = a.unsettled-bytes, false
	if a.recount(); a.counted {
		a.watch.Reset(stall)
	}
	a.changed.Signal()
}

// release lifts the limit until more is settled, which may take later messages.
func (a *allowance) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stalled = true
	a.recount()
	a.changed.Signal()
}

func (a *allowance) recount() (joined bool) {
	busy := a.unsettled >= leastShare && !a.stalled
	switch {
	case busy == a.counted:
		return false
	case busy:
		a.busy.Add(1)
		a.watch.Reset(stall)
	default:
		a.busy.Add(-1)
		a.watch.Stop()
	}
	a.counted = busy
	return busy
}

// wait blocks while the source has more than its share, up to longestWait, and returns how much it may read next.
// It serves one goroutine.
func (a *allowance) wait(joined bool) (room int) {
	if joined {
		runtime.Gosched() // for those whose backlogs came at the same moment to be counted too
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var deadline time.Time
	var rivals int64
	for ; ; a.changed.Wait() {
		sharing := int(a.busy.Load())
		if sharing < 2 || a.stalled {
			return unshared
		}
		share := max(a.whole/sharing, leastShare)
		if a.unsettled < share || a.extra > 0 {
			return min(share, max(share-a.unsettled, a.extra, leastShare))
		}
		if deadline.IsZero() {
			deadline, rivals = time.Now().Add(longestWait), a.waiting.Add(1)
			defer a.waiting.Add(-1)
			defer time.AfterFunc(longestWait, a.wake).Stop()
		} else if !time.Now().Before(deadline) {
			// Only those that wait divide this, so that many mild sources do not starve a hot one.
			a.extra = max(a.whole/int(max(rivals, a.waiting.Load())), share)
			return share
		}
	}
}

func (a *allowance) wake() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.changed.Signal()
}
