package bridge

import (
	"context"
	"slices"
	"sync"

	"github.com/crossmq/crossmq/message"
)

// held is a message that its source has not been acknowledged for.
type held struct {
	*message.Message
	size int
}

// window holds the unsettled messages of one connection. One goroutine adds to it; each reader goes through it at
// its own pace, and a message is settled when the slowest has passed it.
type window struct {
	maxMessages, maxBytes int
	settle                func(n int)

	mu       sync.Mutex
	room     sync.Cond
	arrival  sync.Cond
	messages []held
	bytes    int
	passed   []int // for each reader, how many of messages it is done with
	closed   bool
}

func newWindow(readers, maxMessages, maxBytes int, settle func(n int)) *window {
	w := &window{maxMessages: maxMessages, maxBytes: maxBytes, settle: settle, passed: make([]int, readers)}
	w.room.L, w.arrival.L = &w.mu, &w.mu
	return w
}

// closeWhen makes the end of ctx close the window.
func (w *window) closeWhen(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, w.close)
}

// close says that no more will be added. Readers still get what is there.
func (w *window) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.room.Broadcast()
	w.arrival.Broadcast()
}

// add appends messages as room allows, and returns how many it took before the window was closed.
func (w *window) add(messages []held) (taken int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range messages {
		if w.full() {
			w.arrival.Broadcast()
			w.waitForRoom()
		}
		if w.closed {
			break
		}
		w.messages, w.bytes = append(w.messages, m), w.bytes+m.size
		taken++
	}
	w.arrival.Broadcast()
	w.waitForRoom()
	return taken
}

func (w *window) full() bool { return len(w.messages) >= w.maxMessages || w.bytes >= w.maxBytes }

func (w *window) waitForRoom() {
	for w.full() && !w.closed {
		w.room.Wait()
	}
}

// next waits for messages that the reader has not passed, and returns at most limit of them.
// It returns none once the window is closed and the reader is through.
func (w *window) next(reader, limit int) []held {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.passed[reader] == len(w.messages) && !w.closed {
		w.arrival.Wait()
	}
	waiting := w.messages[w.passed[reader]:]
	return waiting[:min(len(waiting), limit)]
}

// pass records that the reader is done with its n oldest messages.
func (w *window) pass(reader, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.passed[reader] += n
	settled := slices.Min(w.passed)
	if settled == 0 {
		return
	}
	for i := range w.passed {
		w.passed[i] -= settled
	}
	for _, m := range w.messages[:settled] {
		w.bytes -= m.size
	}
	clear(w.messages[:settled])
	w.messages = w.messages[settled:]
	w.settle(settled)
	w.room.Signal()
}

// unpassed returns how many messages the reader has yet to pass.
func (w *window) unpassed(reader int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.messages) - w.passed[reader]
}
