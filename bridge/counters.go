package bridge

import (
	"sync"
	"sync/atomic"
	"time"
)

// quietFor is the least time between two warnings about one lasting condition.
const quietFor = 10 * time.Second

// monitor is what operators see of a route, and have asked of it. It outlives reloads.
type monitor struct {
	counters
	latency histogram
	paused  atomic.Pointer[suspension]
	resumed signal
	taps    atomic.Pointer[[]*Tap] // see openTaps
	tapping sync.Mutex             // held to change taps
	watched atomic.Uint64          // numbers the messages that are logged or tapped

	restarting atomic.Bool // a reload has begun to stop it, and will start it again
}

type counters struct {
	delivered, deadLetters, refused, dropped, filtered, echoes, repeats, retries, overtaking, substituted atomic.Int64
	received, receivedBytes, deliveredBytes, stored, acceptedLosses                                       atomic.Int64
	held, expired, discarded, unselected, reports, exitTime, lastWarned                                   atomic.Int64
}

// Stats is what a route has done so far, added up over its targets.
type Stats struct {
	Delivered   int64
	DeadLetters int64
	// Refused counts messages whose publisher was told that they cannot be delivered.
	Refused int64
	// Expired and Discarded count the messages that the route's policies threw away.
	Expired, Discarded int64
	// Unselected counts messages that the route's selector passed over.
	Unselected int64
	// Reports counts the MQ reports that were returned.
	Reports int64
	// Dropped counts at-most-once messages that may not have arrived.
	Dropped int64
	// Filtered counts messages that an exit dropped.
	Filtered int64
	// Echoes counts messages that were not sent back to where they had been.
	Echoes int64
	// Repeats counts messages that exactly-once left out, since the target had them.
	Repeats int64
	// Retries counts the times that a message had to be sent again.
	Retries int64
	// Overtaking counts messages that a target took ahead of one that it refused.
	Overtaking int64
	// Substituted counts characters.
	Substituted int64
	ExitTime    time.Duration
	// Held says that the route stands at a message that it can neither deliver nor dead-letter.
	Held bool
}

func (c *counters) stats() Stats {
	return Stats{
		Delivered: c.delivered.Load(), DeadLetters: c.deadLetters.Load(), Refused: c.refused.Load(), Dropped: c.dropped.Load(),
		Filtered: c.filtered.Load(), Echoes: c.echoes.Load(), Repeats: c.repeats.Load(), Retries: c.retries.Load(),
		Overtaking: c.overtaking.Load(), Substituted: c.substituted.Load(), ExitTime: time.Duration(c.exitTime.Load()),
		Expired: c.expired.Load(), Discarded: c.discarded.Load(), Unselected: c.unselected.Load(), Reports: c.reports.Load(),
		Held: c.held.Load() > 0,
	}
}

// Traffic is how much has passed along a route. The bytes are about those on a wire.
type Traffic struct {
	// Received counts what the source gave, once for all targets.
	Received, ReceivedBytes, DeliveredBytes int64
	// Stored counts what went into the route's own disk queues.
	Stored int64
	// AcceptedLosses counts messages with fields that were delivered to a target which cannot carry them all.
	AcceptedLosses int64
}

func (c *counters) traffic() Traffic {
	return Traffic{c.received.Load(), c.receivedBytes.Load(), c.deliveredBytes.Load(), c.stored.Load(), c.acceptedLosses.Load()}
}

func (c *counters) mayWarn() bool {
	now, last := time.Now().UnixNano(), c.lastWarned.Load()
	return now-last > int64(quietFor) && c.lastWarned.CompareAndSwap(last, now)
}
