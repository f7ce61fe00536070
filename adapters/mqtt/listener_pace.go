package mqtt

import "time"

const (
	pause = 2 * time.Millisecond
	// A stream is busy if reads of busyPackets or more follow one another within busyGap.
	busyPackets = 3
	busyGap     = 5 * time.Millisecond
	// narrowWindow is above the 10 or 20 messages that many clients keep in flight.
	narrowWindow = 32
)

// pacer lets a busy client's packets collect between reads: each read costs a dozen system calls by the time its
// messages are delivered and answered, however few they are. It leaves alone a client that seems to be waiting for us.
type pacer struct {
	widest int // the most packets that the client has sent without waiting
	last   time.Time
}

// worthPausing takes the packets of a read, and reports whether to pause before the next.
func (p *pacer) worthPausing(batch []packet, now time.Time) bool {
	n, bytes, since := len(batch), 0, now.Sub(p.last)
	for _, each := range batch {
		bytes += len(each.body)
	}
	p.widest, p.last = max(p.widest, n), now
	return n >= busyPackets && since < busyGap && bytes < readChunk/2 && p.widest > narrowWindow && n <= p.widest/2
}
