package listener

import "time"

const (
	pause = time.Millisecond
	// fullRead is large enough as it is.
	fullRead = 64 << 10
	// A client streams if reads of streamMessages or more follow one another within streamGap.
	streamMessages = 3
	streamGap      = 5 * time.Millisecond
	// smallWindow is above what a client has in flight that waits for each outcome on a pool of threads.
	smallWindow = 32
)

// pacer lets a streaming client's messages collect between reads, since a read and all that it wakes cost as much
// as ten messages. A client that may be waiting for outcomes is read at once.
type pacer struct {
	window float64 // the most messages that the client has lately sent without waiting
	last   time.Time
}

// worthPausing takes the size of a read, and reports whether to pause before the next.
func (p *pacer) worthPausing(messages int, bytes int64, now time.Time) bool {
	const fading = 0.999 // so that a client which has slowed down is not held back for long
	busy := messages >= streamMessages && now.Sub(p.last) < streamGap
	p.window, p.last = max(p.window, float64(messages)), now
	if !busy || bytes > fullRead || p.window <= smallWindow || float64(messages) > p.window/2 {
		return false
	}
	p.window *= fading
	return true
}
