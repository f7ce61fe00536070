package netx

import (
	"bufio"
	"net"
	"runtime"
	"sync"
	"time"
)

const (
	chunk        = 64 << 10 // bytes read at once, and the least that is worth writing during a hold
	backlogLimit = 4 * chunk
	holdLimit    = time.Millisecond // a hold never keeps back what the peer must see before it grants credit
	closeTimeout = 2 * time.Second
)

// Coalescing turns a client library's many small reads and writes into few system calls.
// Writes return once they are queued; a failed write closes the connection, so the reader sees it.
type Coalescing struct {
	net.Conn
	reader *bufio.Reader

	mu      sync.Mutex
	changed sync.Cond
	queued  []byte
	held    bool
	overdue bool
	timer   *time.Timer
	err     error
	flushed chan struct{}
}

// Coalesce takes over conn. The result must be closed.
func Coalesce(conn net.Conn) *Coalescing {
	c := &Coalescing{Conn: conn, reader: bufio.NewReaderSize(conn, chunk), flushed: make(chan struct{})}
	c.changed.L = &c.mu
	c.timer = time.AfterFunc(time.Hour, func() { c.update(func() { c.overdue = true }) })
	c.timer.Stop()
	go c.flush()
	return c
}

func (c *Coalescing) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Write queues p whole, and blocks only while the peer is far behind.
func (c *Coalescing) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queued) >= backlogLimit && c.err == nil {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	if c.held && len(c.queued) == 0 {
		c.overdue = false
		c.timer.Reset(holdLimit)
	}
	c.queued = append(c.queued, p...)
	if c.due() {
		c.changed.Broadcast()
	}
	return len(p), nil
}

// Hold says that a burst of writes follows, which is gathered until Release.
func (c *Coalescing) Hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held, c.overdue = true, len(c.queued) > 0
}

// Release ends a Hold.
func (c *Coalescing) Release() {
	c.update(func() {
		c.held = false
		c.timer.Stop()
	})
}

// Close writes what is queued, unless the peer takes too long, and closes the connection.
func (c *Coalescing) Close() error {
	c.fail(net.ErrClosed)
	giveUp := time.AfterFunc(closeTimeout, func() { _ = c.Conn.Close() })
	defer giveUp.Stop()
	<-c.flushed
	return nil
}

func (c *Coalescing) due() bool {
	return len(c.queued) >= chunk || len(c.queued) > 0 && (!c.held || c.overdue)
}

func (c *Coalescing) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

func (c *Coalescing) fail(err error) {
	c.update(func() {
		if c.err == nil {
			c.err = err
		}
	})
}

func (c *Coalescing) flush() {
	defer close(c.flushed)
	defer c.Conn.Close()
	var spare []byte
	for {
		if spare = c.take(spare); len(spare) == 0 {
			return
		}
		if _, err := c.Conn.Write(spare); err != nil {
			c.fail(err)
			return
		}
		if cap(spare) > 2*backlogLimit {
			spare = nil
		}
	}
}

// take waits for bytes that are due and swaps them for spare. It returns none when the connection is done.
func (c *Coalescing) take(spare []byte) []byte {
	c.mu.Lock()
	for !c.due() && c.err == nil {
		c.changed.Wait()
	}
	if len(c.queued) < chunk {
		c.mu.Unlock()
		runtime.Gosched() // lets the writer finish its packet
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	taken := c.queued
	c.queued = spare[:0]
	c.changed.Broadcast()
	return taken
}
