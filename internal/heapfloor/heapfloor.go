// Package heapfloor paces the garbage collector for a program that keeps little and passes much.
//
// By default Go collects whenever a few live megabytes have doubled, which for a bridge is hundreds of times a
// second. A fixed GOGC or GOMEMLIMIT that cures that is wrong once large messages arrive.
package heapfloor

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// floor leaves a bridge with a full window well under 64 MiB.
const floor = 28 << 20

// Keep lets the heap reach the floor, or one and a half times what is live, before each collection.
// It does nothing if the user has set GOGC.
func Keep() {
	shared.Lock()
	defer shared.Unlock()
	shared.paced = true
	if os.Getenv("GOGC") == "" {
		pace(floor)
	}
}

func pace(floor uint64) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(percent(floor, live[0].Value.Uint64()+live[1].Value.Uint64()))
	runtime.AddCleanup(new([64]byte), pace, floor) // runs after the next collection
}

func percent(floor, live uint64) int {
	const least, runtimeFloor = 50, 4 << 20 // the runtime's own floor scales with the percentage
	most := int(100 * floor / runtimeFloor)
	return min(max(int(100*floor/max(live, 1))-100, least), most)
}
