package judge

import "slices"

// Usage is what a bridge holds at one moment. MemoryKiB is resident, and LiveKiB the heap that its last collection left.
type Usage struct{ MemoryKiB, LiveKiB, Goroutines, Descriptors int }

// Max returns the larger of each figure.
func (u Usage) Max(o Usage) Usage {
	return Usage{max(u.MemoryKiB, o.MemoryKiB), max(u.LiveKiB, o.LiveKiB), max(u.Goroutines, o.Goroutines), max(u.Descriptors, o.Descriptors)}
}

// Bounded checks the peak of a bridge with one route and default windows.
func (j *Judge) Bounded(peak Usage) {
	if limit := (Usage{MemoryKiB: 160 << 10, LiveKiB: 80 << 10, Goroutines: 150, Descriptors: 64}); limit.Max(peak) != limit {
		j.Violate(Unbounded, "the peak is %+v, and the limit %+v", peak, limit)
	}
}

// Flat checks samples of one process, in order. The second half may exceed the first by no more than noise: a tenth and
// 2 MiB, or 4 goroutines or descriptors.
func (j *Judge) Flat(samples []Usage) (early, late Usage) {
	half := len(samples) / 2
	if half < 2 {
		j.Violate(Unbounded, "%d samples cannot show a trend", len(samples))
		return early, late
	}
	early, late = level(samples[:half]), level(samples[half:])
	noisy := func(kib int) int { return kib*11/10 + 2<<10 }
	if limit := (Usage{noisy(early.MemoryKiB), noisy(early.LiveKiB), early.Goroutines + 4, early.Descriptors + 4}); limit.Max(late) != limit {
		j.Violate(Unbounded, "usage grew from %+v to %+v", early, late)
	}
	return early, late
}

// level returns the highest resident memory, since garbage makes that rise and fall by 20 MiB within minutes. Of the
// other figures it returns the medians of the later half, which leaves out the warming up.
func level(samples []Usage) Usage {
	var peak int
	for _, u := range samples {
		peak = max(peak, u.MemoryKiB)
	}
	median := func(figure func(Usage) int) int {
		var values []int
		for _, u := range samples[len(samples)/2:] {
			values = append(values, figure(u))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return Usage{
		peak, median(func(u Usage) int { return u.LiveKiB }),
		median(func(u Usage) int { return u.Goroutines }), median(func(u Usage) int { return u.Descriptors }),
	}
}
