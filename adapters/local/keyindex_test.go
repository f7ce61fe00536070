package local

import (
	"math/rand/v2"
	"testing"
)

func TestKeyIndexFindsWhatAMapFinds(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		index, numbers, size := newKeyIndex(), map[key]int{}, 1+random.IntN(700)
		index.first = int(seed%2) << 30
		for range 5000 {
			k, oldest := key{byte(random.IntN(256)), byte(random.IntN(4))}, index.next()-random.IntN(2*size)
			number, added := numbers[k]
			if want := added && number >= max(oldest, index.first); index.has(k, oldest) != want {
				t.Fatalf("seed %d: has(%x, %d) is %t, with keys %d to %d", seed, k, oldest, !want, index.first, index.next())
			}
			numbers[k] = index.next()
			if index.add(k); len(index.entries) > size {
				index.forget(random.IntN(min(len(index.entries), pageKeys) + 1))
			}
		}
	}
}
