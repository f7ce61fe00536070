package amqp

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// asideWindow is more frames than a broker has reason to send unasked in an aside.
const asideWindow = 64

// aside is a short session that go-amqp does not know of. A broker that ends it harms nothing else on the connection.
// It serves one goroutine, and a connection has one at a time.
type aside struct {
	tap     *tap
	channel uint16
	frames  chan wire.Frame
	out     []byte
	ended   bool     // by the broker
	refusal *refusal // its first detach or end
}

func (t *tap) beginAside() *aside {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.aside = &aside{tap: t, frames: make(chan wire.Frame, asideWindow)}
	if t.begun {
		t.aside.channel = 1
	}
	t.aside.send(wire.Begin, nil, message.Value{}, wire.UInt(0), wire.UInt(asideWindow), wire.UInt(math.MaxInt32))
	return t.aside
}

// take runs on the tap's reader.
func (a *aside) take(f *wire.Frame) error {
	select {
	case a.frames <- *f:
		return nil
	default:
		return errors.New("the broker sends frames that were not asked for")
	}
}

// send keeps a frame until the next await.
func (a *aside) send(kind wire.Descriptor, payload []byte, fields ...message.Value) {
	start := len(a.out)
	a.out = wire.AppendFrame(a.out, kind, payload, fields...)
	wire.SetChannel(a.out[start:], a.channel)
}

// await returns the next frame of a kind. It fails once the broker has ended a link, the session or the connection.
func (a *aside) await(kind wire.Descriptor) (f wire.Frame, err error) {
	if len(a.out) > 0 {
		_ = a.tap.write(a.out) // a failure shows below
		a.out = a.out[:0]
	}
	patience := time.NewTimer(a.tap.patience)
	defer patience.Stop()
	for {
		select {
		case f = <-a.frames:
		case <-a.tap.dead:
			return f, a.tap.err
		case <-patience.C:
			return f, a.tap.fail(fmt.Errorf("the broker sent no %v for %v", kind, a.tap.patience))
		}
		if f.Kind == wire.Detach || f.Kind == wire.End {
			if a.ended = f.Kind == wire.End; a.refusal == nil {
				a.refusal = ended(&f)
			}
			return f, a.refusal
		}
		if f.Kind == kind {
			return f, nil
		}
	}
}

// end ends the session, and with it its links, none of which is closed. An error is the connection's.
func (a *aside) end() error {
	a.send(wire.End, nil)
	if a.ended {
		_ = a.tap.write(a.out) // a failure shows below
	}
	for !a.ended && a.tap.failure() == nil {
		_, _ = a.await(wire.End)
	}
	a.tap.mu.Lock()
	defer a.tap.mu.Unlock()
	a.tap.aside = nil
	return a.tap.failure()
}
