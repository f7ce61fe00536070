package judge

import "slices"

// Usage is what a bridge holds at one moment.
type Usage struct{ MemoryKiB, Goroutines, Descriptors int }

// Max returns the larger of each figure.
func (u Usage) Max(o Usage) Usage {
	return Usage{max(u.MemoryKiB, o.MemoryKiB), max(u.Goroutines, o.Goroutines), max(u.Descriptors, o.Descriptors)}
}

// Bounded checks the peak of a bridge with one route and default windows.
func (j *Judge) Bounded(peak Usage) {
	if limit := (Usage{MemoryKiB: 160 << 10, Goroutines: 150, Descriptors: 64}); limit.Max(peak) != limit {
		j.Violate(Unbounded, "the peak is %+v, and the limit %+v", peak, limit)
	}
}

// Flat checks samples of one process, in order. The first quarter is its warming up. The last quarter's medians may
// exceed the second's by no more than noise: a tenth of the memory and 2 MiB, or 4 goroutines or descriptors.
func (j *Judge) Flat(samples []Usage) (early, late Usage) {
	quarter := len(samples) / 4
	if quarter == 0 {
		j.Violate(Unbounded, "%d samples cannot show a trend", len(samples))
		return early, late
	}
	early, late = medians(samples[quarter:2*quarter]), medians(samples[len(samples)-quarter:])
	if limit := (Usage{early.MemoryKiB*11/10 + 2<<10, early.Goroutines + 4, early.Descriptors + 4}); limit.Max(late) != limit {
		j.Violate(Unbounded, "usage grew from %+v to %+v", early, late)
	}
	return early, late
}

func medians(samples []Usage) Usage {
	var memory, goroutines, descriptors []int
	for _, u := range samples {
		memory, goroutines, descriptors = append(memory, u.MemoryKiB), append(goroutines, u.Goroutines), append(descriptors, u.Descriptors)
	}
	median := func(values []int) int {
		slices.Sort(values)
		return values[len(values)/2]
	}
	return Usage{median(memory), median(goroutines), median(descriptors)}
}
