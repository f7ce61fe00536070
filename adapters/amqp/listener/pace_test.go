package listener

import (
	"testing"
	"time"
)

func TestOnlyAStreamingClientIsPaused(t *testing.T) {
	var p pacer
	now := time.Now()
	read := func(messages int, after time.Duration) bool {
		now = now.Add(after)
		return p.worthPausing(messages, int64(messages)<<10, now)
	}
	for i, step := range []struct {
		messages int
		after    time.Duration
		want     bool
	}{{30, 0, false}, {5, 0, false}, {100, 0, false}, {10, 0, true}, {1, 0, false}, {60, 0, false}, {10, time.Second, false}} {
		if read(step.messages, step.after) != step.want {
			t.Errorf("step %d: want %v", i, step.want)
		}
	}
	for pauses := 0; read(10, pause); pauses++ {
		if pauses > 2000 {
			t.Fatal("a client that now waits after 10 messages is still paused")
		}
	}
}
