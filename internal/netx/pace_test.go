package netx

import (
	"testing"
	"time"
)

func TestPacerPausesOnlyForAStream(t *testing.T) {
	for name, c := range map[string]struct {
		first  int
		reads  []int
		pauses int
	}{
		"one at a time":                {1, []int{1}, 0},
		"one at a time after a burst":  {500, []int{1}, 0},
		"a window of 20":               {20, []int{20, 5, 15}, 0},
		"a window of 10 after a burst": {500, []int{10}, sameToTell},
		"a window of 64":               {64, []int{20, 64}, sameToTell},
		"a stream":                     {500, []int{40, 41, 38}, 100},
	} {
		var p Pacer
		now, pauses := time.Now(), 0
		p.WorthPausing(c.first, 0, now)
		for i := range 100 {
			if p.WorthPausing(c.reads[i%len(c.reads)], 0, now) {
				pauses++
			}
		}
		if pauses != c.pauses {
			t.Errorf("%s: %d pauses, want %d", name, pauses, c.pauses)
		}
	}
}

func TestOnlyAClientThatIsNotWaitingIsPaused(t *testing.T) {
	var p Pacer
	now := time.Now()
	for i, step := range []struct {
		packets int
		after   time.Duration
		want    bool
	}{{30, 0, false}, {5, 0, false}, {100, 0, false}, {10, 2 * time.Millisecond, true}, {1, 0, false}, {60, 0, false}, {10, time.Second, false}} {
		if now = now.Add(step.after); p.WorthPausing(step.packets, step.packets<<10, now) != step.want {
			t.Errorf("step %d: want %v", i, step.want)
		}
	}
}
