package heapfloor

import (
	"math"
	"runtime/metrics"
	"sync"
	"weak"
)

// Ballast raises the floor of a program whose collector is not ours to set. It is never touched, but counts as live,
// so that up to as much garbage again may gather between collections.
type Ballast [16 << 20]byte

var shared struct {
	sync.Mutex
	ballast weak.Pointer[Ballast]
	paced   bool // by Keep
}

// Borrow returns the program's one ballast, which lasts while anybody holds it.
// It returns nil if the program has called Keep, changed GOGC or set a memory limit.
func Borrow() *Ballast {
	settings := []metrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(settings)
	shared.Lock()
	defer shared.Unlock()
	if shared.paced || settings[0].Value.Uint64() != 100 || settings[1].Value.Uint64() != math.MaxInt64 {
		return nil
	}
	b := shared.ballast.Value()
	if b == nil {
		b = new(Ballast)
		shared.ballast = weak.Make(b)
	}
	return b
}
