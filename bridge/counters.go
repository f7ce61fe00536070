package bridge

import "sync/atomic"

type counters struct {
	delivered, deadLetters, dropped, echoes, overtaking, substituted, held atomic.Int64
}

// Stats is what a route has done so far, added up over its targets.
type Stats struct {
	Delivered   int64
	DeadLetters int64
	// Dropped counts at-most-once messages that may not have arrived.
	Dropped int64
	// Echoes counts messages that were not sent back to where they had been.
	Echoes int64
	// Overtaking counts messages that a target took ahead of one that it refused.
	Overtaking int64
	// Substituted counts characters.
	Substituted int64
	// Held says that the route stands at a message that it can neither deliver nor dead-letter.
	Held bool
}

func (c *counters) stats() Stats {
	return Stats{
		Delivered: c.delivered.Load(), DeadLetters: c.deadLetters.Load(), Dropped: c.dropped.Load(), Echoes: c.echoes.Load(),
		Overtaking: c.overtaking.Load(), Substituted: c.substituted.Load(), Held: c.held.Load() > 0,
	}
}
