// Package judge decides whether a bridge kept its promises, from what was sent, acknowledged and seen. It does no I/O,
// reads no clock and imports nothing of crossmq.
package judge

import (
	"bytes"
	"math/rand/v2"
	"strconv"
)

// Fate is what the route's rules do with a message.
type Fate int

// The fates. Those that a Script does not turn on are Deliver.
const (
	Deliver  Fate = iota
	Oversize      // the target cannot take it: a dead letter
	Spoilt        // the exit makes it invalid: a dead letter
	Filtered      // the exit drops it
	Expired       // its time ran out before it was sent
)

const (
	// Period is the length of the cycle in which each special fate comes once.
	Period = 1009
	// MaxBody is the size that only an Oversize message exceeds.
	MaxBody = 48 << 10
)

// Script makes the messages of one run, which are numbered from 1, so that none needs to be remembered.
type Script struct {
	// Tag tells this run's messages from any other's. It has no space.
	Tag string
	// Streams is how many ordered streams the numbers are dealt to, in turn.
	Streams uint64
	// Once forbids repeats.
	Once bool
	// Bare says that the route carries only bodies.
	Bare bool
	// Padding is added to the size of most bodies.
	Padding int
	// Exit, Oversize and Expiry say which rules the route has.
	Exit, Oversize, Expiry bool
}

// Message is the same on every protocol.
type Message struct {
	Body             []byte
	ID, Stream, Note string
	// Queued is when the target took this copy, in Unix milliseconds, if it says so.
	Queued int64
	// Stamp is set by the exit, to the ID. Reason is set on a dead letter.
	Stamp, Reason string
}

// Fate returns what must become of message n.
func (s Script) Fate(n uint64) Fate {
	switch place := n % Period; {
	case place == 200 && s.Oversize:
		return Oversize
	case place == 400 && s.Exit:
		return Spoilt
	case place == 600 && s.Exit:
		return Filtered
	case place == 800 && s.Expiry:
		return Expired
	}
	return Deliver
}

// Message returns message n. Most have 40 to 300 bytes and the padding, and a few span several frames.
func (s Script) Message(n uint64) Message {
	var random rand.PCG
	random.Seed(n, 0)
	size := s.Padding + 40 + int(random.Uint64()%260)
	if s.Fate(n) == Oversize {
		size = MaxBody + 1000
	} else if n%2503 == 0 {
		size = 40 << 10
	}
	number := strconv.FormatUint(n, 10)
	body := append(make([]byte, 0, size+8), s.Tag+" "+number+" "...)
	for len(body) < size {
		r := random.Uint64()
		body = append(body, byte(r), byte(r>>8), byte(r>>16), byte(r>>24), byte(r>>32), byte(r>>40), byte(r>>48), byte(r>>56))
	}
	return Message{Body: body, ID: "ID:" + s.Tag + "-" + number, Stream: strconv.FormatUint(n%s.Streams, 10), Note: "Zürich €" + number}
}

// Number returns the number that a body begins with, or 0.
func (s Script) Number(body []byte) uint64 {
	rest, tagged := bytes.CutPrefix(body, []byte(s.Tag+" "))
	digits, _, ended := bytes.Cut(rest, []byte(" "))
	n, err := strconv.ParseUint(string(digits), 10, 64)
	if !tagged || !ended || err != nil {
		return 0
	}
	return n
}

// NumbersIn returns the numbers of the bodies that lie anywhere in data.
func (s Script) NumbersIn(data []byte) (numbers []uint64) {
	for {
		at := bytes.Index(data, []byte(s.Tag+" "))
		if at < 0 {
			return numbers
		}
		if n := s.Number(data[at:]); n != 0 {
			numbers = append(numbers, n)
		}
		data = data[at+1:]
	}
}

// Aborted returns a message to send in a transaction that is rolled back.
func (s Script) Aborted() Message { return Message{Body: []byte(s.Tag + " aborted"), Stream: "0"} }
