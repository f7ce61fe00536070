package netx

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestManyNapsTakeFewDescriptors(t *testing.T) {
	const naps = 2000
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var made atomic.Int64
	create := alarms.New
	defer func() { alarms.New = create }()
	alarms.New = func() any { made.Add(1); return create() }

	var sleepers sync.WaitGroup
	start := make(chan struct{})
	for range naps {
		sleepers.Go(func() { <-start; nap() })
	}
	close(start)
	sleepers.Wait()
	// Under the race detector a pool drops a quarter of what it is given, so the bound is loose.
	if made.Load() > naps/3 || napping.Load() != 0 {
		t.Errorf("%d naps made %d timers, and %d are still counted", naps, made.Load(), napping.Load())
	}
}
