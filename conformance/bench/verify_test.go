package main

import "testing"

func TestVerifierCountsWhatWentWrong(t *testing.T) {
	v := newVerifier(3, func(err error) { t.Error(err) })
	for _, n := range []int{probe, probe, 1, 3, 3, 2} {
		v.check(body(n), func(name, _ string) bool { return n != 3 || name != "h5" })
	}
	if want := (tally{messages: 3, duplicates: 1, late: 1, headers: 7}); v.tally != want {
		t.Fatalf("got %+v, want %+v", v.tally, want)
	}
	<-v.probed
	<-v.complete
}

func TestVerifierRefusesChangedBodies(t *testing.T) {
	flipped := body(1)
	flipped[bodySize-1] ^= 1
	for _, got := range [][]byte{flipped, body(1)[:bodySize-1], body(2), nil} {
		var failure error
		newVerifier(1, func(err error) { failure = err }).check(got, nil)
		if failure == nil {
			t.Errorf("%.20q passed", got)
		}
	}
}
