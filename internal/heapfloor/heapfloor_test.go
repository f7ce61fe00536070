package heapfloor

import (
	"math"
	"testing"
	"time"
)

func TestPercent(t *testing.T) {
	for live, want := range map[uint64]int{0: 800, 1 << 20: 800, 8 << 20: 300, 16 << 20: 100, 30 << 20: 50, 1 << 30: 50} {
		if got := percent(32<<20, live); got != want {
			t.Errorf("with %d bytes live: got %d, want %d", live, got, want)
		}
	}
}

func TestOnlyABusyProgramGetsRoom(t *testing.T) {
	const live = 2 << 20
	for elapsed, want := range map[time.Duration]int{0: 850, time.Millisecond: 850, 10 * time.Millisecond: 525, time.Second: 125, time.Minute: 50} {
		if got := percent(floor(1<<20, elapsed), live); got != want {
			t.Errorf("with a MiB allocated in %v: got %d, want %d", elapsed, got, want)
		}
	}
}

func TestAHighPercentageComesWithALimit(t *testing.T) {
	if limit := backstop(700); limit < highestFloor || limit > 2*highestFloor {
		t.Errorf("a small heap may grow to %d bytes", limit)
	}
	if limit := backstop(50); limit != math.MaxInt64 {
		t.Errorf("a large heap is held to %d bytes", limit)
	}
}
