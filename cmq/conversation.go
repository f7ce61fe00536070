package cmq

import (
	"context"
	"errors"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
)

// role is what producers and consumers do differently. All but Close run with the socket's lock held.
type role interface {
	speaker
	// lose follows the loss of the link.
	lose()
	Close(ctx context.Context) error
}

type speaker interface {
	// begin takes the listener's grant, on each link.
	begin(granted wire.Opened) error
	// speak adds what is due, with one frame of messages at most.
	speak(out *wire.Outbox)
	hear(f wire.Frame, run wire.Run) error
}

type state uint8

const (
	unsent state = iota // the Open is yet to be written on this link
	asked
	open
	leaving  // the Close is written
	answered // the listener has closed, and awaits our Close
	gone
)

// conversation is what producers and consumers share. The socket's lock guards it.
type conversation struct {
	socket  *socket
	id      uint16
	role    role
	request wire.Open

	state    state
	granted  bool // on some link
	reopens  bool // it is to close, and open again on the same link
	lostAt   time.Time
	err      error // why it is over
	handlers int
	changed  chan struct{}
}

// notify wakes every await.
func (v *conversation) notify() {
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// fail ends the conversation. The first cause counts.
func (v *conversation) fail(cause error) {
	if v.err == nil {
		v.err = cause
	}
	if v.notify(); v.state == unsent {
		v.socket.leave(v)
	}
	v.socket.wake()
}

// sleep releases the lock until something changes or the time is up.
func (v *conversation) sleep(ctx context.Context, timeout <-chan time.Time) error {
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	changed := v.changed
	v.socket.mu.Unlock()
	defer v.socket.mu.Lock()
	select {
	case <-changed:
	case <-timeout:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// await waits until ready holds, the conversation is over, or ReconnectWait has passed without a link.
func (v *conversation) await(ctx context.Context, ready func() bool) error {
	var since time.Time
	for !ready() {
		if v.err != nil {
			return v.err
		}
		var timeout <-chan time.Time
		if limit := v.socket.client.options.ReconnectWait; limit == 0 || v.state == open || v.lostAt.IsZero() && v.socket.cut != nil {
			since = time.Time{}
		} else {
			if since.IsZero() {
				since = time.Now()
			}
			if time.Since(since) >= limit {
				return ErrDisconnected
			}
			timeout = time.After(limit - time.Since(since))
		}
		if err := v.sleep(ctx, timeout); err != nil {
			return err
		}
	}
	return nil
}

// finish ends the conversation, and waits until the listener has taken all that it said.
func (v *conversation) finish(ctx context.Context) error {
	for v.fail(ErrClosed); v.state != gone; {
		if err := v.sleep(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

func (v *conversation) speak(out *wire.Outbox) {
	switch v.state {
	case unsent:
		v.state, v.reopens = asked, false
		out.Add(wire.Make(wire.TypeOpen, v.id, &v.request))
	case open, asked:
		if v.state == open {
			v.role.speak(out)
		}
		if v.err != nil || v.reopens {
			v.state = leaving
			out.Add(wire.Make(wire.TypeClose, v.id, new(wire.Error)))
		}
	case answered:
		out.Add(wire.Make(wire.TypeClose, v.id, new(wire.Error)))
		v.socket.leave(v)
	}
}

func (v *conversation) hear(f wire.Frame, run wire.Run) error {
	switch {
	case v.state == leaving && f.Type == wire.TypeClose:
		v.state = unsent
		if why := reason(f); v.err != nil || !errors.Is(why, &wire.Error{Code: wire.Normal}) {
			v.fail(why)
		}
		v.socket.wake()
	case v.state == leaving, v.reopens && f.Type != wire.TypeClose:
	case f.Type == wire.TypeClose && (v.state == asked || v.state == open):
		v.state = answered
		v.fail(reason(f))
	case f.Type == wire.TypeOpened && v.state == asked:
		var granted wire.Opened
		if err := f.Parse(&granted); err != nil {
			return err
		}
		if err := v.role.begin(granted); err != nil {
			v.fail(err)
			return nil
		}
		v.state, v.granted, v.lostAt = open, true, time.Time{}
		v.notify()
		v.socket.wake()
	case v.state == open:
		return v.role.hear(f, run)
	default:
		return wire.Unexpected(f)
	}
	return nil
}
