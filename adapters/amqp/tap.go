package amqp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	// sourceFrameSize is small so that the session's window, which counts frames, can bound the bytes read ahead.
	sourceFrameSize = 8 << 10
	// sinkFrameSize has room for an error that quotes the message.
	sinkFrameSize     = 1 << 20
	outgoingFrameSize = 128 << 10
	farewellTime      = 100 * time.Millisecond
)

// role is the source or the sink of a connection. The tap calls it on go-amqp's reader, holding its lock.
type role interface {
	// take handles a link's frame. An error ends the connection.
	take(f *wire.Frame) error
	// caughtUp says that no more frames are waiting. It reports whether those that came are worth waking for.
	caughtUp() bool
}

// tap is go-amqp's net.Conn. It keeps the session's counts (2.5.6), and the frames that move messages from go-amqp.
// Writes are whole frames, and may come from any goroutine.
type tap struct {
	net.Conn
	timeouts
	asksSole bool
	writing  sync.Mutex
	role     role

	// The reader's own.
	frames wire.FrameReader
	frame  wire.Frame
	passed []byte // what go-amqp has yet to read of a frame

	changed chan struct{} // the role has taken frames
	dead    chan struct{} // closed once err is set
	open    atomic.Bool   // the broker has sent its open, and we have not sent a close
	curt    atomic.Bool   // a failure sends no close while the broker has the session
	failed  sync.Once
	err     error

	mu                         sync.Mutex
	peerFrameSize              int
	sole                       bool // the broker can keep a container to one connection
	handles                    int  // the most links that it takes
	nextIncoming, nextOutgoing uint32
	peerIncoming, peerWindow   uint32 // the peer takes peerWindow frames from peerIncoming on
	lastHandle                 uint32 // ours, of the link that was attached last
	begun                      bool
	channel                    uint16 // the broker's for the session, once that has begun
	aside                      *aside
	closing                    bool // we have ended the session
}

func newTap(socket net.Conn, limits timeouts, frameSize int, r role) *tap {
	t := &tap{Conn: socket, timeouts: limits, role: r, changed: make(chan struct{}, 1), dead: make(chan struct{})}
	t.frames = wire.FrameReader{From: socket, Limit: frameSize}
	return t
}

// Read handles frames until there is one for go-amqp.
func (t *tap) Read(p []byte) (int, error) {
	for len(t.passed) == 0 {
		if !t.frames.Ready() {
			t.catchUp()
			_ = t.Conn.SetReadDeadline(time.Now().Add(t.silence))
		}
		err := t.frames.Next(&t.frame)
		if err == nil {
			err = t.dispatch(&t.frame)
		}
		if err != nil {
			return 0, t.fail(err)
		}
	}
	n := copy(p, t.passed)
	t.passed = t.passed[n:]
	return n, nil
}

func (t *tap) catchUp() {
	t.mu.Lock()
	wake := t.role.caughtUp()
	t.mu.Unlock()
	if wake {
		chans.Signal(t.changed)
	}
}

func (t *tap) dispatch(f *wire.Frame) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.Kind >= wire.Begin && f.Kind <= wire.End && t.aside != nil && (!t.begun || f.Channel() != t.channel) {
		return t.aside.take(f)
	}
	switch f.Kind {
	case wire.Transfer:
		t.nextIncoming++
		return t.role.take(f)
	case wire.Flow:
		t.nextIncoming = f.Uint(wire.FlowNextOutgoingID)
		t.peerIncoming, t.peerWindow = f.Uint(wire.FlowNextIncomingID), f.Uint(wire.FlowIncomingWindow)
		return t.role.take(f)
	case wire.Disposition:
		return t.role.take(f)
	case wire.Attach, wire.Detach:
		if err := t.role.take(f); err != nil {
			return err
		}
	case wire.Open:
		t.open.Store(true)
		t.peerFrameSize, t.sole = outgoingFrameSize, wire.Has(f.Fields[wire.OpenOffers], wire.SoleConnection)
		if size := f.Uint(wire.OpenMaxFrameSize); size != 0 {
			t.peerFrameSize = int(min(max(size, wire.MinFrameSize), outgoingFrameSize))
		}
	case wire.Begin:
		t.begun, t.channel = true, f.Channel()
		t.handles = int(min(f.UintOr(wire.BeginHandleMax, math.MaxUint32), maxLinks-1)) + 1
		t.nextIncoming, t.peerWindow = f.Uint(wire.BeginNextOutgoingID), f.Uint(wire.BeginIncomingWindow)
	case wire.End, wire.Close:
		t.curt.Store(false)
		if f.Kind == wire.End && !t.closing {
			return answered(ended(f), wire.End)
		}
		if !t.closing || f.Fields[0].Present() {
			return ended(f)
		}
	case 0:
		if !wire.IsProtocolHeader(f.Bytes) {
			return nil
		}
	}
	t.passed = f.Bytes
	return nil
}

// Write sends one of go-amqp's frames.
func (t *tap) Write(p []byte) (int, error) {
	var f wire.Frame
	frame := p
	switch _ = f.Parse(p); { // one that cannot be read passes as it is
	case f.Kind == wire.Open && t.asksSole: // go-amqp has no option for this
		f.Fields[wire.OpenDesires] = message.ArrayValue(message.Symbol, wire.Symbol(wire.SoleConnection))
		frame = wire.AppendFrame(nil, wire.Open, nil, f.Fields[:]...)
	case f.Kind == wire.Close:
		t.open.Store(false)
	case f.Kind == wire.Attach || f.Kind == wire.End:
		t.mu.Lock()
		t.lastHandle, t.closing = f.Uint(wire.AttachHandle), f.Kind == wire.End
		t.mu.Unlock()
	}
	if err := t.write(frame); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (t *tap) write(frames []byte) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	_ = t.Conn.SetWriteDeadline(time.Now().Add(t.patience))
	_, err := t.Conn.Write(frames)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the broker took nothing for %v (idle_timeout)", t.patience)
	}
	if err != nil {
		return t.fail(err)
	}
	return nil
}

// The tap sets its own deadlines, as go-amqp does not see most of the traffic.
func (t *tap) SetDeadline(time.Time) error      { return nil }
func (t *tap) SetReadDeadline(time.Time) error  { return nil }
func (t *tap) SetWriteDeadline(time.Time) error { return nil }

func (t *tap) Close() error {
	_ = t.fail(net.ErrClosed)
	return nil
}

// fail closes the connection without waiting for the broker, and returns the first cause that it was given.
func (t *tap) fail(err error) error {
	t.failed.Do(func() {
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = fmt.Errorf("the broker did not respond for %v (idle_timeout)", t.silence)
		case errors.Is(err, io.EOF):
			err = errors.New("the broker dropped the connection")
		}
		t.err = err
		if t.open.Load() && t.writing.TryLock() { // never into the middle of a frame
			defer t.writing.Unlock()
			_ = t.Conn.SetWriteDeadline(time.Now().Add(farewellTime))
			_, _ = t.Conn.Write(farewell(err, t.curt.Load()))
		}
		close(t.dead)
		_ = t.Conn.Close()
	})
	return t.err
}

// abortWhen makes the end of ctx end the connection, until stop is called.
func (t *tap) abortWhen(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = t.fail(ctx.Err()) })
}

// failure returns why the connection ended, or nil while it lives.
func (t *tap) failure() error {
	select {
	case <-t.dead:
		return t.err
	default:
		return nil
	}
}

// explain returns the cause behind an error of go-amqp's.
func (t *tap) explain(err error) error {
	if cause := t.failure(); cause != nil && !errors.Is(cause, net.ErrClosed) {
		return cause
	}
	return err
}

// pause lets the caller's lock go until frames have come or the connection has ended. It is false if giveUp fired first.
func (t *tap) pause(giveUp <-chan time.Time) bool {
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-t.changed:
	case <-t.dead:
	case <-giveUp:
		return false
	}
	return true
}

// appendFlow appends the state of the session and one link. The caller holds the lock.
func (t *tap) appendFlow(dst []byte, window, handle, deliveryCount, credit uint32, drain, echo bool) []byte {
	return wire.AppendFrame(dst, wire.Flow, nil,
		wire.UInt(t.nextIncoming), wire.UInt(window), wire.UInt(t.nextOutgoing), wire.UInt(math.MaxInt32),
		wire.UInt(handle), wire.UInt(deliveryCount), wire.UInt(credit), message.Value{}, message.BoolValue(drain), message.BoolValue(echo))
}
