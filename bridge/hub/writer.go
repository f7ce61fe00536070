package hub

import (
	"runtime"
	"sync"
)

// Writer runs a function whenever there may be something to write, on a goroutine that lasts only while there is.
type Writer struct {
	flush, loop func()

	mu                    sync.Mutex
	due, running, stopped bool
	idle                  sync.WaitGroup
}

// NewWriter returns a writer for flush, which never runs twice at once. It may block on the connection, and should
// call End if a write fails. It should take its buffer from a pool, and work until Results and Take give nothing.
func (c *Conn) NewWriter(flush func()) *Writer {
	w := &Writer{flush: flush}
	w.loop = w.run
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writers = append(c.writers, w)
	return w
}

// Wake makes sure that flush starts after this call. It never blocks.
func (w *Writer) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.due = true
	if !w.running && !w.stopped {
		w.running = true
		w.idle.Add(1)
		go w.loop()
	}
}

func (w *Writer) run() {
	defer w.idle.Done()
	growStack()
	for {
		w.mu.Lock()
		again := w.due && !w.stopped
		w.running, w.due = again, false
		w.mu.Unlock()
		if !again {
			return
		}
		w.flush()
	}
}

// growStack gives a new goroutine the stack that a flush needs in one step, while there are hardly any frames to move.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	runtime.KeepAlive(&room)
}

// Stop waits for a flush that is running, and lets no other start. Call End first, so that the wait is bounded.
// It must not be called from flush. The hub calls it when Protocol.Serve returns.
func (w *Writer) Stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.idle.Wait()
}
