package mqtt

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
		var p pacer
		now, pauses := time.Now(), 0
		p.worthPausing(make([]packet, c.first), now)
		for i := range 100 {
			if p.worthPausing(make([]packet, c.reads[i%len(c.reads)]), now) {
				pauses++
			}
		}
		if pauses != c.pauses {
			t.Errorf("%s: %d pauses, want %d", name, pauses, c.pauses)
		}
	}
}
