package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
)

const (
	bodySize   = 1024
	numberSize = 10
	headerSize = 16
	// probe numbers the messages that show a bridge to be connected. The others start at 1.
	probe = 0
)

var headerNames = [...]string{"h0", "h1", "h2", "h3", "h4", "h5", "h6", "h7"}

// noise is random printable text. It is far longer than any batch, so that compression finds no repeats.
var noise = sync.OnceValue(func() string {
	text, r := make([]byte, 16<<20), rand.New(rand.NewPCG(1, 2))
	for i := range text {
		text[i] = byte(' ' + r.IntN(95))
	}
	return string(text)
})

// content returns the text from which message n takes its body and header values.
func content(n int) string {
	const size = bodySize + len(headerNames)*headerSize
	return noise()[n*size%(len(noise())-size):][:size]
}

func body(n int) []byte {
	return append(fmt.Appendf(make([]byte, 0, bodySize), "%0*d", numberSize, n), content(n)[numberSize:bodySize]...)
}

func headerValue(n, i int) string { return content(n)[bodySize+i*headerSize:][:headerSize] }

// tally is what a verifier found.
type tally struct {
	messages, duplicates int
	late                 int // came after a higher number
	headers              int // the fewest that any message kept
}

// verifier checks every message that reaches a target. One goroutine calls check.
type verifier struct {
	probed, complete chan struct{}
	fail             context.CancelCauseFunc
	tally            tally // fixed once complete is closed
	seen             []bool
	highest          int
}

func newVerifier(n int, fail context.CancelCauseFunc) *verifier {
	return &verifier{
		probed: make(chan struct{}), complete: make(chan struct{}), fail: fail,
		tally: tally{headers: len(headerNames)}, seen: make([]bool, n+1),
	}
}

// check takes one message. has reports whether it has a header with that name and value.
func (v *verifier) check(got []byte, has func(name, value string) bool) {
	last := len(v.seen) - 1
	n, err := strconv.Atoi(string(got[:min(len(got), numberSize)]))
	switch {
	case v.tally.messages == last:
	case err != nil || n < 0 || n > last || !bytes.Equal(got, body(n)):
		v.fail(fmt.Errorf("a body arrived that was not sent: %.40q", got))
	case n == probe:
		if !v.seen[probe] {
			v.seen[probe] = true
			close(v.probed)
		}
	case v.seen[n]:
		v.tally.duplicates++
	default:
		v.count(n, has)
		if v.tally.messages == last {
			close(v.complete)
		}
	}
}

func (v *verifier) count(n int, has func(name, value string) bool) {
	kept := 0
	for i, name := range headerNames {
		if has(name, headerValue(n, i)) {
			kept++
		}
	}
	if n < v.highest {
		v.tally.late++
	}
	v.seen[n], v.highest = true, max(v.highest, n)
	v.tally.headers = min(v.tally.headers, kept)
	v.tally.messages++
}
