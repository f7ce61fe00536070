package mqtt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/internal/chans"
)

const (
	// writeChunk is the most that one write takes. Artemis drops a client for a WebSocket frame above 64 KiB.
	writeChunk = 63 << 10
	// hangUpTimeout bounds the wait for a broker's last words, and for it to close after a DISCONNECT.
	hangUpTimeout = 2 * time.Second
	// protestTimeout bounds the wait for a broker that is at fault and does not read either.
	protestTimeout = 500 * time.Millisecond

	ownInstance = "give each replica its own instance"
)

var (
	pingPacket       = []byte{packets.PINGREQ << 4, 0}
	disconnectPacket = []byte{packets.DISCONNECT << 4, 0}
)

var errClosed = errors.New("the broker closed the connection")

// conn is one connection: a goroutine that reads, one that pings, and writes from any goroutine.
type conn struct {
	stream, socket net.Conn
	clientID       string
	accepted       bool // the broker has sent its CONNACK
	v5             bool
	keepAlive      time.Duration
	in             packetReader
	early          []packet // what came in one read with the CONNACK

	writing sync.Mutex
	pings   uint64 // guarded by writing
	left    bool   // guarded by writing: DISCONNECT is sent, and nothing may follow it
	pongs   atomic.Uint64
	ponged  signal

	failure atomic.Pointer[error]
	ended   chan struct{} // closed once the last packet has been handled
	workers sync.WaitGroup
}

// signal wakes the one goroutine that waits on it, now or at its next wait.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() { chans.Signal(s) }

func (s signal) lower() {
	select {
	case <-s:
	default:
	}
}

func newConn(stream, socket net.Conn, clientID string, keepAlive time.Duration) *conn {
	c := &conn{stream: stream, socket: socket, clientID: clientID, keepAlive: keepAlive, ponged: newSignal(), ended: make(chan struct{})}
	c.in.from = c
	return c
}

// Read fails if the broker is silent for too long. Time that the reader spends elsewhere does not count.
func (c *conn) Read(p []byte) (int, error) {
	c.expectAnswer()
	n, err := c.stream.Read(p)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the broker was silent for %v", patience(c.keepAlive))
	case c.accepted && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
		err = fmt.Errorf("%w (if it is up, another bridge may have connected as %q: %s)", errClosed, c.clientID, ownInstance)
	case errors.Is(err, io.EOF):
		err = errClosed
	}
	return n, err
}

// patience is how long a peer may be silent (MQTT-3.1.2-22).
func patience(keepAlive time.Duration) time.Duration { return keepAlive * 3 / 2 }

func (c *conn) expectAnswer() { _ = c.socket.SetReadDeadline(time.Now().Add(patience(c.keepAlive))) }

// start runs the connection until it fails. handle gets the packets of each read, and may block to stop the reading.
func (c *conn) start(handle func([]packet) error) {
	c.workers.Go(func() {
		defer close(c.ended)
		err := c.dispatch(c.early, handle)
		for err == nil {
			var batch []packet
			if batch, err = c.in.next(); err == nil {
				err = c.dispatch(batch, handle)
			}
		}
		c.protest(err)
		c.abort(err)
	})
	c.workers.Go(func() {
		tick := time.NewTicker(c.keepAlive / 2)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				_, _ = c.ping() // the reader meets the same failure
			case <-c.ended:
				return
			}
		}
	})
}

func (c *conn) dispatch(batch []packet, handle func([]packet) error) error {
	var farewell error
	others := batch[:0]
	for _, p := range batch {
		switch p.kind() {
		case packets.PINGRESP:
			c.pongs.Add(1)
			c.ponged.raise()
		case packets.DISCONNECT:
			code := reason(packets.DisconnectNormalDisconnection)
			if len(p.body) > 0 {
				code = reason(p.body[0])
			}
			farewell = fmt.Errorf("the broker disconnected: %w", code)
			if code == packets.DisconnectSessionTakenOver {
				farewell = fmt.Errorf("another bridge has connected as %q; %s: %w", c.clientID, ownInstance, farewell)
			}
		default:
			others = append(others, p)
		}
	}
	if len(others) > 0 {
		if err := handle(others); err != nil {
			return err
		}
	}
	return farewell
}

// write sends whole packets, in any number of parts. It blocks while the broker does not read.
func (c *conn) write(parts ...[]byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.writeLocked(parts...)
}

func (c *conn) writeLocked(parts ...[]byte) error {
	if c.left {
		return net.ErrClosed
	}
	for _, part := range parts {
		for len(part) > 0 {
			n, err := c.stream.Write(part[:min(len(part), writeChunk)])
			if err != nil {
				return err
			}
			if part = part[n:]; len(part) > 0 {
				c.expectAnswer() // no ping can pass a long packet on a slow link, so its progress is the sign of life
			}
		}
	}
	return nil
}

// ping returns the number of pongs that there will be once this one is answered.
func (c *conn) ping() (uint64, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.pings++
	return c.pings, c.writeLocked(pingPacket)
}

// sync waits until the broker has read all that was written. It serves one goroutine.
func (c *conn) sync(ctx context.Context) error {
	awaited, err := c.ping()
	if err != nil {
		return c.explain(err)
	}
	for c.pongs.Load() < awaited {
		select {
		case <-c.ponged:
		case <-c.ended:
			if c.pongs.Load() < awaited {
				return c.cause()
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// protest tells an MQTT 5 broker of its fault (section 4.13.1), without waiting for an answer.
func (c *conn) protest(fault error) {
	code := codeOf(fault)
	if !c.v5 || code != packets.DisconnectMalformedPacket && code != packets.DisconnectProtocolError {
		return
	}
	c.failure.CompareAndSwap(nil, &fault)
	_ = c.socket.SetWriteDeadline(time.Now().Add(protestTimeout)) // it also ends a write that holds the lock
	c.leave([]byte{packets.DISCONNECT << 4, 1, code})
}

// leave sends a DISCONNECT. If that fails, the reader ends too.
func (c *conn) leave(disconnect []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.writeLocked(disconnect)
	c.left = true
}

// abort ends the connection at once. The first cause is the one that counts.
func (c *conn) abort(cause error) {
	c.failure.CompareAndSwap(nil, &cause)
	_ = c.socket.Close()
}

// cause says why the connection was aborted.
func (c *conn) cause() error { return *c.failure.Load() }

// explain ends the connection after a failed write, preferring the reason that the broker may have sent before.
func (c *conn) explain(failedWrite error) error {
	select {
	case <-c.ended:
	case <-time.After(hangUpTimeout):
	}
	c.abort(failedWrite)
	return c.cause()
}

// close disconnects. The broker closes its side when it reads the DISCONNECT, and so has all that came before.
// Closing ours first, with bytes unread, would reset the connection and could discard acknowledgements.
func (c *conn) close(ctx context.Context) (err error) {
	defer c.release(net.ErrClosed)
	stop := context.AfterFunc(ctx, func() { c.abort(ctx.Err()) })
	c.leave(disconnectPacket)
	select {
	case <-c.ended:
	case <-time.After(hangUpTimeout):
		err = errors.New("the broker did not close the connection after DISCONNECT")
	}
	if !stop() {
		return ctx.Err()
	}
	return err
}

// release aborts the connection and waits for its goroutines.
func (c *conn) release(cause error) {
	c.abort(cause)
	c.workers.Wait()
	_ = c.stream.Close()
}
