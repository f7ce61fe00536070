package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
)

const (
	// maxGreeting bounds the connections that are not admitted. Further ones wait in the kernel's backlog.
	maxGreeting = 1024
	// maxGreetingPerAddress keeps one remote host from taking all of those places.
	maxGreetingPerAddress = 256
	// farewell is how long a connection that has ended may go on writing.
	farewell = 2 * time.Second
	// linger is how long we read on after our last write. Closing with unread input could destroy that write.
	linger      = 500 * time.Millisecond
	acceptPause = 100 * time.Millisecond
)

// door keeps count of the connections.
type door struct {
	mu                 sync.Mutex
	conns              map[*Conn]struct{}
	ids                map[string]*Conn
	admitted, greeting map[string]int // by remote host
	total              int            // admitted
	places             chan struct{}  // holds one token for each connection that is not admitted
}

func count(counts map[string]int, host string, change int) {
	if counts[host] += change; counts[host] == 0 {
		delete(counts, host)
	}
}

// Serve implements bridge.Server.
func (h *Hub) Serve(ctx context.Context) error {
	h.mu.Lock()
	h.serving = true
	h.mu.Unlock()
	h.door.places = make(chan struct{}, maxGreeting)
	var accepting, serving sync.WaitGroup
	accepting.Go(func() { h.accept(ctx, &serving) })
	<-ctx.Done()
	err := h.listener.Close()
	accepting.Wait()

	h.wills.stop()
	h.stopIntake()
	h.door.mu.Lock()
	for c := range h.door.conns {
		c.End(ErrShutdown)
	}
	h.door.mu.Unlock()
	serving.Wait()
	h.wills.working.Wait()

	h.mu.Lock()
	h.stopped = true
	h.sweeper.stop()
	for q := range h.subscriptions {
		q.stopExpiry()
	}
	h.bequeath()
	h.mu.Unlock()
	return errors.Join(err, h.journal.close())
}

func (h *Hub) accept(ctx context.Context, serving *sync.WaitGroup) {
	var warned time.Time
	for {
		select {
		case h.door.places <- struct{}{}:
		case <-ctx.Done():
			return
		}
		raw, err := h.listener.Accept()
		if err == nil {
			err = checkDescriptor(raw)
		}
		if err == nil {
			if c := h.enter(raw); c != nil {
				serving.Go(c.serve)
			}
			continue
		}
		<-h.door.places
		if ctx.Err() == nil && time.Since(warned) >= time.Minute {
			warned = time.Now()
			h.log.Warn("cannot accept a connection", "error", err)
		}
		switch {
		case raw != nil:
			_ = raw.Close()
		case ctx.Err() != nil:
			return
		default:
			time.Sleep(acceptPause)
		}
	}
}

func (h *Hub) enter(raw net.Conn) *Conn {
	netx.Unpace(raw)
	d := &h.door
	host, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.greeting[host] >= maxGreetingPerAddress && host != "" && !access.Loopback(host) {
		<-d.places
		_ = raw.Close()
		return nil
	}
	c := &Conn{Conn: raw, raw: raw, hub: h, host: host, left: make(chan struct{})}
	config := h.TLS()
	if h.protocol.Gather {
		c.Conn = netx.Gathering(raw, config != nil)
	}
	if config != nil {
		c.Conn = tls.Server(c.Conn, config)
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.deadline = time.AfterFunc(h.setup.HandshakeTimeout, func() { c.End(ErrHandshakeTimeout) })
	d.conns[c] = struct{}{}
	count(d.greeting, host, 1)
	return c
}

func (c *Conn) serve() {
	defer c.leave()
	defer func() {
		if cause := recover(); cause != nil {
			c.Log().Error("a connection failed", "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	if secured, ok := c.Conn.(*tls.Conn); ok {
		if err := secured.Handshake(); err != nil { //nolint:noctx // End interrupts it
			c.Log().Warn("TLS handshake failed", "error", err)
			return
		}
	}
	c.hub.protocol.Serve(c)
}

// leave releases all that the connection holds.
func (c *Conn) leave() {
	c.End(net.ErrClosed)
	c.mu.Lock()
	writers := c.writers
	c.deadline.Stop()
	c.mu.Unlock()
	for _, w := range writers {
		w.Stop()
	}
	c.hub.release(c)

	d := &c.hub.door
	d.mu.Lock()
	delete(d.conns, c)
	if d.ids[c.clientID] == c {
		delete(d.ids, c.clientID)
	}
	if c.admitted {
		d.total--
		count(d.admitted, c.host, -1)
	}
	d.mu.Unlock()
	close(c.left)

	c.hangUp()
	if !c.admitted {
		d.mu.Lock()
		d.greeted(c)
		d.mu.Unlock()
	}
}

func (d *door) greeted(c *Conn) {
	count(d.greeting, c.host, -1)
	<-d.places
}

func (c *Conn) hangUp() {
	defer time.AfterFunc(linger, func() { _ = c.raw.Close() }).Stop()
	if secured, ok := c.Conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	if half, ok := c.raw.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.raw.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, c.raw)
	}
	_ = c.Conn.Close()
}
