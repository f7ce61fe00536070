package mqtt

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const testWindow = 8 << 20

func twoBusySources() (first, second *allowance, busy *atomic.Int64) {
	among := new(crowd)
	first, second = newAllowance(among, testWindow), newAllowance(among, testWindow)
	first.take(testWindow)
	second.take(leastShare)
	return first, second, &among.busy
}

func TestBusySourcesShareAWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, busy := twoBusySources()
		start := time.Now()
		if share := second.wait(false); share != second.whole/2-leastShare || time.Since(start) > 0 {
			t.Errorf("a source within its share got %d bytes after %v", share, time.Since(start))
		}
		time.AfterFunc(longestWait/2, func() { first.settle(testWindow - leastShare) })
		if first.wait(false); time.Since(start) != longestWait/2 {
			t.Errorf("a source past its share went on after %v, not when it was settled", time.Since(start))
		}
		first.settle(leastShare)
		if second.release(); busy.Load() != 0 {
			t.Errorf("%d sources are left busy", busy.Load())
		}
	})
}

// A broker drops the backlog of a subscriber that reads only one share for each round trip to a distant target.
func TestThoseThatWaitDivideAWindowForEachWait(t *testing.T) {
	const sources, windows = 64, 4
	for _, hot := range []int{1, sources} {
		synctest.Test(t, func(t *testing.T) {
			among, all := new(crowd), make([]*allowance, sources)
			for i := range all {
				all[i] = newAllowance(among, testWindow)
				all[i].take(leastShare)
				defer all[i].release()
			}
			start := time.Now()
			var reading sync.WaitGroup
			for _, a := range all[:hot] {
				reading.Go(func() {
					a.take(a.whole)
					for left := windows * a.whole / hot; left > 0; {
						share := a.wait(false)
						a.take(share)
						left -= share
					}
				})
			}
			reading.Wait()
			if took := time.Since(start); took > windows*longestWait || took < windows/2*longestWait {
				t.Errorf("%d hot sources took %v", hot, took)
			}
		})
	}
}

// A held key, or a consumer that acknowledges late, may need later messages before any is settled.
func TestAStalledSourceReadsOnAndHoldsNoOtherBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, _ := twoBusySources()
		start := time.Now()
		time.AfterFunc(stall/2, func() { second.settle(0) })
		time.Sleep(stall - longestWait/2)
		if share := first.wait(false); share != math.MaxInt || time.Since(start) != stall {
			t.Errorf("the stalled source got %d bytes after %v", share, time.Since(start))
		}
		if share := second.wait(second.take(testWindow)); share != math.MaxInt || time.Since(start) != stall {
			t.Errorf("the other got %d bytes after %v", share, time.Since(start))
		}
	})
}
