package cores

import (
	"slices"
	"testing"
)

func TestProcessorsFollowTheLoad(t *testing.T) {
	g := governor{cores: 1, most: 6}
	var got []int
	for _, busy := range []float64{0.5, 0.95, 1.2, 1.9, 4, 6, 1, 1, 1, 1, 2.5, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0} {
		got = append(got, g.next(busy))
	}
	if want := []int{1, 2, 2, 4, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
