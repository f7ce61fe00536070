// Package heapfloor paces the garbage collector for a program that keeps little and passes much.
//
// By default Go collects whenever a few live megabytes have doubled, which for a bridge is hundreds of times a
// second. A fixed GOGC or GOMEMLIMIT that cures that is wrong once large messages arrive.
package heapfloor

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// highestFloor leaves a bridge with a full window of 2,000 messages under 56 MiB.
	highestFloor = 28 << 20
	// usualFloor is enough until collections come as often as every hurry, or it is less than roomy times what is live.
	usualFloor = 21 << 20
	hurry      = 80 * time.Millisecond
	roomy      = 2.25
	// rest is the time between collections at which more room saves nothing worth having.
	rest = 5 * time.Second
)

// Keep lets the heap reach the floor, or one and a half times what is live, before each collection. The floor follows
// the rate of allocation, so that the little garbage of an idle program does not pile up to a busy one's size.
// It does nothing if the user has set GOGC.
func Keep() {
	shared.Lock()
	defer shared.Unlock()
	shared.paced = true
	if os.Getenv("GOGC") == "" {
		paceAfterCollection(reading{}) // from the year 1, so that starting up does not count as being busy
	}
}

// reading is the state of the heap after a collection.
type reading struct {
	allocated, live uint64
	at              time.Time
	floor           uint64
}

func pace(last reading) {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(heap)
	now := reading{allocated: heap[2].Value.Uint64(), live: heap[0].Value.Uint64() + heap[1].Value.Uint64(), at: time.Now()}
	now.floor = floor(last, now)
	next := percent(now.floor, now.live)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(backstop(next))
	}
	debug.SetGCPercent(next)
	paceAfterCollection(now)
}

// backstop is the memory limit that goes with a percentage. One that suits a small heap must not multiply a heap that
// has just grown, in the time before pace runs again.
func backstop(percent int) int64 {
	const harmless, slack = 100, 4 << 20
	if percent <= harmless {
		return math.MaxInt64
	}
	const classes = "/memory/classes/"
	memory := []metrics.Sample{
		{Name: classes + "total:bytes"}, {Name: classes + "heap/objects:bytes"}, {Name: classes + "heap/free:bytes"}, {Name: classes + "heap/released:bytes"},
	}
	metrics.Read(memory)
	overhead := memory[0].Value.Uint64() - memory[1].Value.Uint64() - memory[2].Value.Uint64() - memory[3].Value.Uint64()
	return int64(overhead + highestFloor + slack)
}

func paceAfterCollection(last reading) { runtime.AddCleanup(new([64]byte), pace, last) }

// floor sinks slowly while the program is busy. Else each lull would give pages back, to be faulted in again at once.
func floor(last, now reading) uint64 {
	const sinking = 0.97
	rate := float64(now.allocated-last.allocated) / float64(max(now.at.Sub(last.at), 1))
	wanted := max(usualFloor, rate*float64(hurry), roomy*float64(now.live), sinking*float64(last.floor))
	return uint64(min(wanted, rate*float64(rest), highestFloor))
}

func percent(floor, live uint64) int {
	const least, runtimeFloor = 50, 4 << 20 // the runtime's own floor scales with the percentage
	most := int(100 * floor / runtimeFloor)
	return max(min(int(100*floor/max(live, 1))-100, most), least)
}
