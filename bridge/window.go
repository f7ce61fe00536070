package bridge

import (
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/message"
)

// held is a message that its source has not been acknowledged for.
type held struct {
	*message.Message
	size    int
	arrived instant
	more    *annex // nil for most
}

// annex is what few held messages need.
type annex struct {
	// undecoded says that the Fault is the source's own, so that the body is not a payload.
	undecoded bool
	// passages has a place for each intake of the consumer.
	passages []Passage
	// trail is the message before its receive exits and its envelope were undone, if a route was tapped.
	trail Trail
}

// window holds the unsettled messages of one connection. One goroutine adds to it; each reader goes through it at
// its own pace, and a message is settled when the slowest has passed it.
type window struct {
	maxMessages, maxBytes int
	overrun               Overrun
	settle                func(n int) // takes turns by itself, so that it needs no mu

	mu       sync.Mutex
	room     sync.Cond
	arrival  sync.Cond
	messages []held // a part of array
	array    []held
	bytes    int
	// For each reader, how many of messages it has been given, and how many it is done with.
	taken, passed []int
	unseenBytes   int // of the messages that no reader has been given
	closed        bool
}

func newWindow(readers, maxMessages, maxBytes int, overrun Overrun, settle func(n int)) *window {
	w := &window{maxMessages: maxMessages, maxBytes: maxBytes, overrun: overrun, taken: make([]int, readers), passed: make([]int, readers)}
	var turn sync.Mutex
	w.settle = func(n int) {
		turn.Lock()
		defer turn.Unlock()
		settle(n)
	}
	w.room.L, w.arrival.L = &w.mu, &w.mu
	return w
}

// close says that no more will be added. Readers still get what is there.
func (w *window) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.room.Broadcast()
	w.arrival.Broadcast()
}

// add appends messages as room allows, and waits until there is room for more. It returns how many messages
// were left out, because the window was closed or overran.
func (w *window) add(messages []held) (left int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.arrival.Broadcast()
	if w.overrun != Wait {
		return w.addOrDrop(messages)
	}
	for i, m := range messages {
		if w.closed {
			return len(messages) - i
		}
		w.push(m)
		for w.full() && !w.closed {
			w.arrival.Broadcast()
			w.room.Wait()
		}
	}
	return 0
}

// addOrDrop never waits. Settling out of order does no harm here: at most once, it only frees the source's credit.
func (w *window) addOrDrop(messages []held) (dropped int) {
	first := slices.Max(w.taken)
	for _, m := range messages {
		// What one reader has taken cannot be dropped, and piles up while another stands still.
		if w.full() && w.overrun == KeepOldest || first > w.maxMessages {
			dropped++
		} else {
			w.push(m)
		}
	}
	end := first
	for ; w.overrun == KeepNewest && end < len(w.messages)-1 && (len(w.messages)-(end-first) > w.maxMessages || w.bytes > w.maxBytes); end++ {
		w.bytes, w.unseenBytes = w.bytes-w.messages[end].size, w.unseenBytes-w.messages[end].size
	}
	w.messages = slices.Delete(w.messages, first, end)
	if dropped += end - first; dropped > 0 {
		w.settle(dropped)
	}
	return dropped
}

func (w *window) push(m held) {
	if n := len(w.messages); n == cap(w.messages) {
		// Settled messages have left the front of the array. It is at least twice what stays, so moves are rare.
		if len(w.array) < 2*(n+1) {
			w.array = make([]held, 4*(n+1))
		}
		copy(w.array, w.messages)
		clear(w.messages)
		w.messages = w.array[:n]
	}
	w.messages, w.bytes, w.unseenBytes = append(w.messages, m), w.bytes+m.size, w.unseenBytes+m.size
}

// isAhead reports whether that many bytes wait for every reader, behind earlier messages.
func (w *window) isAhead(bytes int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.unseenBytes >= bytes && slices.Max(w.taken) > 0
}

// waitWhileAhead returns when fewer bytes than that wait for the foremost reader. So one that needs later messages
// before it can pass any, such as a lane with a held key, still gets the whole window.
func (w *window) waitWhileAhead(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.unseenBytes >= bytes && !w.closed {
		w.room.Wait()
	}
}

func (w *window) full() bool { return len(w.messages) >= w.maxMessages || w.bytes >= w.maxBytes }

// takeBy waits for messages that the reader has not been given, and appends them to dst: at most half the window,
// so that the source refills the other half meanwhile. It waits no longer than the deadline, unless that is zero,
// and not at all once the window is closed. It also reports whether more may come.
func (w *window) takeBy(reader int, deadline time.Time, dst []held) (messages []held, open bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !deadline.IsZero() && time.Until(deadline) > 0 {
		defer time.AfterFunc(time.Until(deadline), func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.arrival.Broadcast()
		}).Stop()
	}
	for w.taken[reader] == len(w.messages) && !w.closed && (deadline.IsZero() || time.Until(deadline) > 0) {
		w.arrival.Wait()
	}
	waiting := w.half(w.messages[w.taken[reader]:])
	seen := slices.Max(w.taken)
	for w.taken[reader] += len(waiting); seen < w.taken[reader]; seen++ {
		w.unseenBytes -= w.messages[seen].size
	}
	w.room.Signal()
	return append(dst, waiting...), !w.closed
}

// half returns the first messages, up to the one that fills half the window by count or by bytes.
func (w *window) half(messages []held) []held {
	bytes := 0
	for i := range messages {
		if bytes += messages[i].size; 2*(i+1) >= w.maxMessages || 2*bytes >= w.maxBytes {
			return messages[:i+1]
		}
	}
	return messages
}

// pass records that the reader is done with its n oldest messages.
func (w *window) pass(reader, n int) {
	// Settling may wait for a disk, and Status must not.
	if settled := w.release(reader, n); settled > 0 {
		w.settle(settled)
		w.room.Signal()
	}
}

// release removes the messages that all readers have now passed, and returns their number.
func (w *window) release(reader, n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.passed[reader] += n
	settled := slices.Min(w.passed)
	for i := range w.passed {
		w.passed[i] -= settled
		w.taken[i] -= settled
	}
	for i := range settled {
		w.bytes -= w.messages[i].size
	}
	clear(w.messages[:settled])
	w.messages = w.messages[settled:]
	return settled
}

// waitUntilEmpty returns when every message is settled, or the window is closed.
func (w *window) waitUntilEmpty() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.messages) > 0 && !w.closed {
		w.room.Wait()
	}
}

func (w *window) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.messages)
}

func (w *window) isFull() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.full()
}

// unpassed returns how many messages the reader is not done with, and the oldest of those.
func (w *window) unpassed(reader int) (n int, oldest held) {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiting := w.messages[w.passed[reader]:]
	if len(waiting) == 0 {
		return 0, oldest
	}
	oldest = waiting[0]
	oldest.Message = snapshot(oldest.Message)
	return len(waiting), oldest
}

// untaken returns how many messages the reader has not been given.
func (w *window) untaken(reader int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.messages) - w.taken[reader]
}
