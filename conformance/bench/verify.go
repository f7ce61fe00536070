package main

import (
	"context"
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"strings"
	"sync"
	"time"
)

// tally is what a verifier found in one round.
type tally struct {
	messages, duplicates int
	late                 int // came after a higher number of their stream
	headers              int // the fewest that any message kept
}

// intact fails unless all n messages came once, in order and with every header.
func (t tally) intact(s shape, n int) error {
	if t != (tally{messages: n, headers: s.properties}) {
		return fmt.Errorf("of %d messages, some were lost, reordered, repeated or stripped: %+v", n, t)
	}
	return nil
}

// verifier checks every message that reaches a target. Holding its lock stops the reading.
type verifier struct {
	sync.Mutex
	*workload
	fail    context.CancelCauseFunc
	probed  chan struct{} // closed once a probe has come in every stream
	probes  map[int]bool
	seen    []bool
	highest map[int]int // by stream

	// These are of the current round.
	first, last int
	complete    chan struct{}
	tally       tally
	waits       []float64 // in milliseconds, if paced
}

// newVerifier expects all n messages in one round, unless it is told of others.
func newVerifier(w *workload, n int, fail context.CancelCauseFunc) *verifier {
	v := &verifier{workload: w, fail: fail, probed: make(chan struct{}), probes: map[int]bool{}, seen: make([]bool, n+1), highest: map[int]int{}}
	v.expect(1, n)
	return v
}

// expect begins a round.
func (v *verifier) expect(first, last int) {
	v.Lock()
	defer v.Unlock()
	v.first, v.last, v.complete, v.tally, v.waits = first, last, make(chan struct{}), tally{headers: v.properties}, nil
}

// check takes one message that came by a route.
func (v *verifier) check(route int, body []byte, headers iter.Seq2[string, string]) {
	n, ok := v.number(body)
	v.Lock()
	defer v.Unlock()
	switch {
	case !ok || n <= -v.streams() || n > v.last:
		v.fail(fmt.Errorf("a body arrived that was not sent: %.60q", body))
	case route != v.route(n):
		v.fail(fmt.Errorf("message %d came by route %d", n, route))
	case n <= probe:
		if !v.probes[n] {
			if v.probes[n] = true; len(v.probes) == v.streams() {
				close(v.probed)
			}
		}
	case v.seen[n]:
		v.tally.duplicates++
	default:
		v.count(n, headers)
	}
}

func (v *verifier) count(n int, headers iter.Seq2[string, string]) {
	var kept uint64
	for name, value := range headers {
		if digits, ours := strings.CutPrefix(name, "h"); ours {
			if i, err := strconv.Atoi(digits); err == nil && uint(i) < uint(v.properties) && value == v.headerValue(n, i) {
				kept |= 1 << i
			}
		}
	}
	if stream := v.stream(n); n < v.highest[stream] {
		v.tally.late++
	} else {
		v.highest[stream] = n
	}
	if v.paced && n >= v.first+(v.last-v.first)/10 { // the first wait for the sender to connect
		v.waits = append(v.waits, 1e3*(time.Since(v.epoch)-time.Duration(v.sent[n].Load())).Seconds())
	}
	v.seen[n], v.tally.headers = true, min(v.tally.headers, bits.OnesCount64(kept))
	if v.tally.messages++; v.tally.messages == v.last-v.first+1 {
		close(v.complete)
	}
}
