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
	for elapsed, want := range map[time.Duration]int{0: 700, time.Millisecond: 700, 10 * time.Millisecond: 525, time.Second: 125, time.Minute: 50} {
		if got := percent(floor(reading{}, afterOneMiB(elapsed, live)), live); got != want {
			t.Errorf("with a MiB allocated in %v: got %d, want %d", elapsed, got, want)
		}
	}
}

func afterOneMiB(elapsed time.Duration, live uint64) reading {
	return reading{allocated: 1 << 20, live: live, at: time.Time{}.Add(elapsed)}
}

func TestTheFloorRisesWithWhatIsLive(t *testing.T) {
	for live, want := range map[uint64]uint64{2 << 20: usualFloor, 12 << 20: 27 << 20, 100 << 20: highestFloor} {
		if got := floor(reading{}, afterOneMiB(10*time.Millisecond, live)); got != want {
			t.Errorf("with %d bytes live: got %d, want %d", live, got, want)
		}
	}
}

func TestTheFloorSinksSlowlyInALullAndAtOnceAtRest(t *testing.T) {
	busy := reading{floor: highestFloor}
	if got := floor(busy, afterOneMiB(10*time.Millisecond, 2<<20)); got <= usualFloor || got >= highestFloor {
		t.Errorf("in a lull the floor is %d", got)
	}
	if got := floor(busy, afterOneMiB(time.Minute, 2<<20)); got > 1<<20 {
		t.Errorf("at rest the floor is %d", got)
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
