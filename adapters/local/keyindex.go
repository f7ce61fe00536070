package local

import (
	"hash/maphash"
	"math/bits"
)

type key = [16]byte

// keyIndex numbers keys as they come, and finds the recent ones. Each points back to the last one in its bucket, so the
// oldest leave with no work but a slice's. That is less than half a map's memory, and a third of its cache misses.
type keyIndex struct {
	first   int // the number of entries[0]
	entries []keyEntry
	seed    maphash.Seed
	newest  []int // for each bucket, one more than the number of its last key
}

type keyEntry struct {
	key  key
	back uint32 // how many keys earlier the bucket's one before came, or 0
}

func newKeyIndex() keyIndex { return keyIndex{seed: maphash.MakeSeed(), newest: make([]int, 1)} }

func (x *keyIndex) next() int { return x.first + len(x.entries) }

func (x *keyIndex) bucket(k key) *int {
	return &x.newest[maphash.Comparable(x.seed, k)&uint64(len(x.newest)-1)]
}

// has reports whether k is among the keys from the number oldest on.
func (x *keyIndex) has(k key, oldest int) bool {
	for n := *x.bucket(k) - 1; n >= max(oldest, x.first); {
		e := &x.entries[n-x.first]
		if e.key == k || e.back == 0 {
			return e.key == k
		}
		n -= int(e.back)
	}
	return false
}

func (x *keyIndex) add(k key) {
	x.entries = append(x.entries, keyEntry{key: k})
	unlinked := len(x.entries) - 1
	if len(x.entries) > len(x.newest) {
		x.newest, unlinked = make([]int, 1<<bits.Len(uint(len(x.entries)))), 0
	}
	for i := unlinked; i < len(x.entries); i++ {
		e := &x.entries[i]
		newest := x.bucket(e.key)
		if e.back = 0; *newest > x.first {
			e.back = uint32(x.first + i + 1 - *newest)
		}
		*newest = x.first + i + 1
	}
}

func (x *keyIndex) forget(n int) { x.first, x.entries = x.first+n, x.entries[n:] }
