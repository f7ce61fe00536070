package heapfloor

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
)

func TestBallastIsSharedAndYieldsToTheProgram(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	if first := Borrow(); first == nil || Borrow() != first {
		t.Fatal("two borrowers do not share one ballast")
	}
	if runtime.GC(); shared.ballast.Value() != nil {
		t.Error("the ballast outlives its borrowers")
	}
	if debug.SetGCPercent(50); Borrow() != nil {
		t.Error("there is a ballast though GOGC is changed")
	}
	debug.SetGCPercent(100)
	if debug.SetMemoryLimit(1 << 30); Borrow() != nil {
		t.Error("there is a ballast under a memory limit")
	}
}
