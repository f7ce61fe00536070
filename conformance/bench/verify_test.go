package main

import (
	"maps"
	"testing"
)

func verifierOf(t *testing.T, name string, n int, fail func(error)) *verifier {
	t.Helper()
	c, err := parseCell(name)
	if err != nil {
		t.Fatal(err)
	}
	return newVerifier(newWorkload(c.shape, 0, n), n, fail)
}

func TestVerifierCountsWhatWentWrong(t *testing.T) {
	v := verifierOf(t, "kafka-kafka", 3, func(err error) { t.Error(err) })
	for _, n := range []int{probe, probe, 1, 3, 3, 2} {
		headers := maps.Collect(v.headers(n))
		if n == 3 {
			headers["h5"] = headers["h4"]
		}
		v.check(0, v.body(n), maps.All(headers))
	}
	if want := (tally{messages: 3, duplicates: 1, late: 1, headers: 7}); v.tally != want {
		t.Fatalf("got %+v, want %+v", v.tally, want)
	}
	<-v.probed
	<-v.complete
}

func TestOrderCountsWithinARouteOnly(t *testing.T) {
	v := verifierOf(t, "kafka-kafka+100routes+64props", 200, func(err error) { t.Error(err) })
	for _, n := range []int{102, 1, 101, 2} {
		v.check(n%100, v.body(n), v.headers(n))
	}
	if want := (tally{messages: 4, late: 1, headers: 64}); v.tally != want {
		t.Fatalf("got %+v, want %+v", v.tally, want)
	}
}

func TestVerifierRefusesChangedBodies(t *testing.T) {
	for _, name := range []string{"kafka-kafka", "kafka-kafka+convert", "kafka-kafka+copybook"} {
		var failure error
		v := verifierOf(t, name, 1, func(err error) { failure = err })
		flipped := v.body(1)
		flipped[v.size-1] ^= 1
		wrong := [][]byte{flipped, v.body(1)[:v.size-1], v.body(2), nil}
		if v.form != asIs {
			wrong = append(wrong, v.body(1)) // not converted
		}
		for _, got := range wrong {
			failure = nil
			if v.check(0, got, v.headers(1)); failure == nil {
				t.Errorf("%s: %.20q passed", name, got)
			}
		}
	}
}
