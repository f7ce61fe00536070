package bridge

import (
	"slices"
	"sync/atomic"
	"time"
)

// instant is a moment on the monotonic clock, in a third of the room of a time.Time.
type instant int64

var epoch = time.Now()

func instantOf(t time.Time) instant  { return instant(t.Sub(epoch)) }
func (i instant) age() time.Duration { return time.Since(epoch) - time.Duration(i) }
func (i instant) time() time.Time    { return time.Now().Add(-i.age()) }

// LatencyBounds are the upper bounds of a Histogram's buckets. One more bucket has none.
var LatencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, time.Minute,
}

// Histogram counts durations. The counts are not cumulative.
type Histogram struct {
	Counts [len(LatencyBounds) + 1]uint64
	// Seconds is their sum, which under load outgrows a time.Duration within months.
	Seconds float64
}

type histogram struct {
	counts [len(LatencyBounds) + 1]atomic.Uint64
	micros atomic.Uint64
}

func (h *histogram) add(d time.Duration, times int) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], d)
	h.counts[bucket].Add(uint64(times))
	h.micros.Add(uint64(d.Microseconds()) * uint64(times))
}

func (h *histogram) read() (read Histogram) {
	for i := range h.counts {
		read.Counts[i] = h.counts[i].Load()
	}
	read.Seconds = float64(h.micros.Load()) / 1e6
	return read
}
