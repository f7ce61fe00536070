package main

import (
	"math"
	"testing"
)

// The ranks are those of the sign test's tables.
func TestMedianInterval(t *testing.T) {
	for n, want := range map[int][2]float64{5: {math.Inf(-1), math.Inf(1)}, 6: {1, 6}, 10: {2, 9}, 21: {6, 16}} {
		var ranks []float64
		for rank := range n {
			ranks = append(ranks, float64(rank+1))
		}
		if low, high := medianInterval(ranks); [2]float64{low, high} != want {
			t.Errorf("of %d samples: ranks %v to %v, want %v", n, low, high, want)
		}
	}
}
