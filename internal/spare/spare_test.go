package spare

import (
	"runtime"
	"testing"
)

func TestOneSmallValueOutlastsCollections(t *testing.T) {
	var p Pool[string]
	p.Put(new("large"), mostKept+1)
	p.Put(new("first"), mostKept)
	p.Put(new("second"), 1)
	for range 3 {
		runtime.GC()
	}
	if got := [2]string{*p.Get(), *p.Get()}; got != [2]string{"first", ""} {
		t.Errorf("got %q", got)
	}
}
