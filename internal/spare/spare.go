// Package spare keeps buffers between uses.
package spare

import (
	"sync"
	"sync/atomic"
)

// mostKept bounds what an idle Pool holds. A larger value is left to the collector.
const mostKept = 2 << 20

// Pool is a sync.Pool that holds on to one value. A busy bridge collects garbage twice within one batch, after which
// a sync.Pool is empty, and each batch would grow its buffer from nothing. The zero Pool is ready.
type Pool[T any] struct {
	kept   atomic.Pointer[T]
	others sync.Pool
}

// Get returns a value that was put back, or else a zero one.
func (p *Pool[T]) Get() *T {
	if v := p.kept.Swap(nil); v != nil {
		return v
	}
	if v, ok := p.others.Get().(*T); ok {
		return v
	}
	return new(T)
}

// Put takes back a value with room for that many bytes.
func (p *Pool[T]) Put(v *T, room int) {
	if room > mostKept || !p.kept.CompareAndSwap(nil, v) {
		p.others.Put(v)
	}
}
