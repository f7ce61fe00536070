// Package cores gives the scheduler only as many processors as the load needs.
//
// A message passes through several goroutines. With a processor to spare, each hand-over wakes a thread that looks for
// work and finds none, which at modest rates costs more than the message does, and delays it.
package cores

import (
	"context"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
)

const (
	interval = 200 * time.Millisecond
	// Processors are doubled when they are this busy, and halved when those that remain would be that busy at most.
	full, roomy = 0.75, 0.6
	// patience is how many intervals in a row must have room to spare.
	patience = 5
)

// Most returns what GOMAXPROCS was before Follow changed it.
var Most = sync.OnceValue(func() int { return runtime.GOMAXPROCS(0) })

// Follow adjusts GOMAXPROCS, up to Most, until ctx ends. It returns at once if the user has set
// GOMAXPROCS, or where the process's CPU time is not known.
func Follow(ctx context.Context) {
	used, known := cpuTime()
	if !known || os.Getenv("GOMAXPROCS") != "" {
		return
	}
	g := governor{cores: 1, most: Most()}
	runtime.GOMAXPROCS(g.cores)
	defer runtime.SetDefaultGOMAXPROCS()
	for since := time.Now(); clock.Sleep(ctx, interval); {
		before, elapsed := used, time.Since(since)
		used, _ = cpuTime()
		since = since.Add(elapsed)
		runtime.GOMAXPROCS(g.next(float64(used-before) / float64(elapsed)))
	}
}

type governor struct{ cores, most, calm int }

// next returns the processors to use after an interval in which so many were busy.
func (g *governor) next(busy float64) int {
	fewer := (g.cores + 1) / 2
	if g.calm++; busy > roomy*float64(fewer) {
		g.calm = 0
	}
	switch {
	case busy >= full*float64(g.cores):
		g.cores = min(2*g.cores, g.most)
	case g.calm >= patience:
		g.cores, g.calm = fewer, 0
	}
	return g.cores
}
