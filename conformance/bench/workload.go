package main

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/charmap"
)

const (
	numberSize = 10
	headerSize = 16
	pacedRate  = 1000 // messages a second
	// probe numbers the message that shows the first stream to be connected. Those of others count down from it.
	probe = 0
)

// form says what a body is when it is sent, and what it must have become.
type form int

const (
	asIs       form = iota
	ebcdicText      // CCSID 37, to UTF-8
	record          // of recordCopybook, to JSON
)

const (
	recordCopybook = "01 R. 05 N PIC X(10). 05 G OCCURS 39. 10 NAME PIC X(20). 10 AMOUNT PIC S9(9)V99 COMP-3."
	recordGroups   = 39
	recordSize     = numberSize + recordGroups*26
	jsonHead       = `{"N":"`
)

var (
	recordTail = strings.Repeat(strings.Repeat("\xc1", 12)+strings.Repeat("\x40", 8)+"\x00\x01\x23\x45\x67\x8c", recordGroups)
	jsonTail   = `","G":[` + strings.Repeat(`,{"NAME":"AAAAAAAAAAAA","AMOUNT":123456.78}`, recordGroups)[1:] + "]}"
)

// shape is what the clients of a cell send, and how.
type shape struct {
	size, properties   int
	routes, partitions int
	form               form
	paced              bool
	ids                bool // each message has a JMSMessageID
	acknowledge        bool // the verifier does; otherwise it spares the target's broker that
}

// workload makes the messages of one trial, which are numbered from 1.
type workload struct {
	shape
	warm  int // messages up to this one are never paced
	epoch time.Time
	sent  []atomic.Int64 // since epoch, by number, if paced
}

func newWorkload(s shape, warm, total int) *workload {
	w := &workload{shape: s, warm: warm, epoch: time.Now()}
	if s.paced {
		w.sent = make([]atomic.Int64, total+1)
	}
	return w
}

// noise is random printable text. It is far longer than any batch, so that compression finds no repeats.
var noise = sync.OnceValue(func() string {
	text, r := make([]byte, 32<<20), rand.New(rand.NewPCG(1, 2))
	for i := range text {
		text[i] = byte(' ' + r.IntN(95))
	}
	return string(text)
})

var toEBCDIC = sync.OnceValue(func() (table [128]byte) {
	for i := range table {
		table[i], _ = charmap.CodePage037.EncodeRune(rune(i))
	}
	return table
})

var headerNames = sync.OnceValue(func() []string {
	names := make([]string, 64)
	for i := range names {
		names[i] = "h" + strconv.Itoa(i)
	}
	return names
})

// content returns the text from which message n takes its body and header values.
func (s shape) content(n int) string {
	size := s.size + s.properties*headerSize
	return noise()[max(n, 0)*size%(len(noise())-size):][:size]
}

func (s shape) body(n int) []byte {
	body := fmt.Appendf(make([]byte, 0, s.size), "%0*d", numberSize, n)
	if s.form != record {
		body = append(body, s.content(n)[numberSize:s.size]...)
	}
	if s.form != asIs {
		table := toEBCDIC()
		for i, b := range body {
			body[i] = table[b]
		}
	}
	if s.form == record {
		body = append(body, recordTail...)
	}
	return body
}

// number returns which message a delivered body is, if it is one to the byte.
func (s shape) number(got []byte) (n int, ok bool) {
	head := ""
	if s.form == record {
		head = jsonHead
	}
	if len(got) < len(head)+numberSize || string(got[:len(head)]) != head {
		return 0, false
	}
	n, err := strconv.Atoi(string(got[len(head):][:numberSize]))
	tail := jsonTail
	if s.form != record {
		tail = s.content(n)[numberSize:s.size]
	}
	return n, err == nil && string(got[len(head)+numberSize:]) == tail
}

func (s shape) headerValue(n, i int) string { return s.content(n)[s.size+i*headerSize:][:headerSize] }

func (s shape) headers(n int) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for i := range s.properties {
			if !yield(headerNames()[i], s.headerValue(n, i)) {
				return
			}
		}
	}
}

func messageID(n int) string { return fmt.Sprintf("ID:%048x", uint32(n)) }

// addresses returns the address of each route.
func (s shape) addresses(base string) []string {
	if s.routes == 1 {
		return []string{base}
	}
	all := make([]string, s.routes)
	for i := range all {
		all[i] = base + "-" + strconv.Itoa(i)
	}
	return all
}

func (s shape) route(n int) int { return max(n, -n) % s.routes }

// stream names the messages among which order must hold. With several partitions it is also their key.
func (s shape) stream(n int) int { return max(n, -n) % s.streams() }

func (s shape) streams() int {
	if s.partitions > 1 {
		return 8 * s.partitions * s.routes // so many keys that hardly a partition is left empty
	}
	return s.routes
}

// each calls send for the numbers first to last, at the workload's pace.
func (w *workload) each(ctx context.Context, first, last int, send func(n int) error) error {
	start := time.Now()
	for n := first; n <= last && ctx.Err() == nil; n++ {
		if w.paced && n > w.warm {
			time.Sleep(time.Until(start.Add(time.Duration(n-first) * time.Second / pacedRate)))
			w.sent[n].Store(int64(time.Since(w.epoch)))
		}
		if err := send(n); err != nil {
			return err
		}
	}
	return ctx.Err()
}
