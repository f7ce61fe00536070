package netx

import "time"

const (
	// fullRead is large enough as it is.
	fullRead = 64 << 10
	// A stream is busy if reads of busyPackets or more follow one another within busyGap.
	busyPackets = 3
	busyGap     = 5 * time.Millisecond
	// narrowWindow is above the 10 or 20 messages that many clients keep in flight.
	narrowWindow = 32
	// A client whose pauses bring the same number of packets so often in a row has a window of that size.
	sameToTell = 8
)

// pacer lets a busy client's packets collect between reads: each read costs a dozen system calls by the time its
// messages are delivered and answered, however few they are. It leaves alone a client that seems to be waiting for us.
type pacer struct {
	widest        int // the most packets that the client has sent without waiting
	window        int // what its pauses have shown it to keep in flight
	last          time.Time
	paused        bool
	brought, same int // by the last pause, and how many pauses in a row brought that
}

// worthPausing takes the packets of a read, and reports whether to pause before the next. A small read took all
// that there was, and less than fullRead.
func (p *pacer) worthPausing(n int, small bool, now time.Time) bool {
	since := now.Sub(p.last)
	if p.paused && small {
		if p.same++; n != p.brought {
			p.brought, p.same = n, 1
		}
		if p.same >= sameToTell {
			p.window, p.widest, p.same = n, 0, 0
		}
	}
	p.widest, p.last = max(p.widest, n), now
	p.paused = n >= busyPackets && since < busyGap && small && p.widest > max(narrowWindow, p.window) && n <= p.widest/2
	return p.paused
}
