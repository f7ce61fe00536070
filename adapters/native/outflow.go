package native

import (
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/message"
)

// outflow is a conversation in which the client receives. A message's number is its tag in the hub.
type outflow struct {
	session *session
	id      uint16
	request wire.Open
	topic   bool
	queue   string // its name in listener.readers

	// These are the flush's.
	packer               wire.Packer
	said                 int // how many of the packer's chunks
	deliveries           []hub.Delivery
	stuck                bool   // at a message that nothing may pass
	name, full           string // the last address, as the hub and as the client spell it
	sink, stream, scoped string // the last position's origin, and its stream as the client sees it

	mu       sync.Mutex // guards the rest
	consumer *hub.Consumer
	credit   wire.Credit
	raised   bool // the hub has yet to hear of new credit
	paused   bool // the bytes are spent
	granted  bool // the Opened is due
	ready    bool
	over     bool
	cause    error
}

func (s *session) newOutflow(id uint16, request wire.Open) *outflow {
	out := &outflow{
		session: s, id: id, request: request, topic: isTopic(request.Address),
		packer: wire.Packer{Conversation: id, Address: request.Address, MaxMessageSize: s.terms.MaxMessageSize, Lend: true},
	}
	out.cause = out.subscribe()
	out.over, out.ready = out.cause != nil, !out.has(wire.Durable)
	out.granted = out.ready
	if out.over {
		return out
	}
	if s.replace(out.identity(), out); out.has(wire.Durable) {
		s.workers.Go(func() {
			err := s.conn.Sync()
			if err != nil {
				out.stop(err)
			}
			out.mu.Lock()
			out.granted, out.ready = true, true
			out.mu.Unlock()
			s.wake()
		})
	}
	return out
}

func (out *outflow) has(mode wire.Mode) bool { return out.request.Mode&mode != 0 }

func (out *outflow) subscribe() (err error) {
	s, r := out.session, &out.request
	switch {
	case r.Address == "":
		return wire.Errorf(wire.BadAddress, "a receiver needs an address")
	case out.has(wire.ExactlyOnce) && out.has(wire.Shared|wire.Direct):
		return wire.Errorf(wire.Mismatch, "an exactly-once receiver can be neither shared nor direct")
	}
	if !out.topic {
		out.queue = "queue " + message.ParseAddress(r.Address).Name
	} else if r.Name != "" {
		out.queue = "subscription " + r.Name
	}
	s.replace(out.identity(), nil)
	out.consumer, err = s.conn.Subscribe(hub.Subscription{
		Address: r.Address, Wake: s.wake, Name: r.Name, Durable: out.has(wire.Durable), Shared: out.has(wire.Shared),
	})
	if err != nil {
		return err
	}
	if err = s.addReader(out.queue, out.has(wire.ExactlyOnce)); err != nil {
		out.consumer.Close()
	}
	return err
}

func (out *outflow) hear(f wire.Frame) error {
	var s wire.Settle
	switch f.Type {
	case wire.TypeCredit:
		return out.addCredit(f)
	case wire.TypeSettle:
		if err := f.Parse(&s); err != nil || out.consumer == nil {
			return err
		}
	default:
		return wire.Unexpected(f)
	}
	switch s.Verdict {
	case wire.Accept:
		out.consumer.Settle(s.First, s.Last, hub.Ack)
	case wire.Release:
		out.consumer.Settle(s.First, s.Last, hub.Release)
	case wire.Requeue:
		out.consumer.Settle(s.First, s.Last, hub.Requeue)
	case wire.Reject:
		var cause *message.Fault
		if s.Fault.Reason != 0 {
			cause = &message.Fault{Reason: s.Fault.Reason, Text: strings.ToValidUTF8(s.Fault.Text, "?")}
		}
		out.consumer.Reject(s.First, s.Last, cause)
	}
	return nil
}

func (out *outflow) addCredit(f wire.Frame) error {
	var more wire.Credit
	if err := f.Parse(&more); err != nil {
		return err
	}
	out.mu.Lock()
	out.credit.Messages, out.credit.Bytes = min(out.credit.Messages+more.Messages, math.MaxInt32), min(out.credit.Bytes+more.Bytes, math.MaxInt32)
	out.raised = true
	out.mu.Unlock()
	out.session.wake()
	return nil
}

func (out *outflow) leave(closed bool) {
	out.mu.Lock() // throughout, or the flush could take again what is released
	defer out.mu.Unlock()
	if closed && !out.over {
		out.consumer.Settle(1, math.MaxUint64, hub.Release) // an orderly end is no failed delivery
	}
	out.end(nil)
}

func (out *outflow) stop(cause error) {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.end(cause)
}

func (out *outflow) end(cause error) {
	if !out.over {
		out.over, out.cause = true, cause
		out.consumer.Close()
		out.session.removeReader(out)
	}
}

func (out *outflow) speak(s *session) (closed bool) {
	out.mu.Lock()
	over, granted, ready := out.over, out.granted, out.ready
	out.granted = false
	out.mu.Unlock()
	switch {
	case s.conn.Context().Err() != nil:
		return false
	case over:
		s.out.Add(closeFrame(out.id, out.cause))
		return true
	case granted:
		s.out.Add(wire.Make(wire.TypeOpened, out.id, &wire.Opened{}))
	}
	for ready && !out.stuck && out.said == len(out.packer.Chunks) && out.pack() {
	}
	if out.said < len(out.packer.Chunks) {
		chunk := &out.packer.Chunks[out.said]
		s.out.Add(chunk.Frame)
		s.out.Spent, *chunk = append(s.out.Spent, *chunk), wire.Chunk{}
		out.said++
	}
	return false
}

// pack takes about a frame's worth of messages, and reports whether there were any.
func (out *outflow) pack() bool {
	const (
		mostMessages = 1024
		mostBytes    = wire.MaxPayload - 16<<10 // which leaves room for the records' prefixes
	)
	out.mu.Lock()
	defer out.mu.Unlock()
	if spent := out.credit.Bytes <= 0; out.raised || spent != out.paused {
		if out.raised, out.paused = false, spent; spent {
			out.consumer.SetCredit(0) // other consumers may have what was set aside for this one
		} else {
			out.consumer.SetCredit(out.credit.Messages)
		}
	}
	taken := out.consumer.Take(out.deliveries[:0], mostMessages, min(mostBytes, out.credit.Bytes))
	if len(taken) == 0 {
		return false
	}
	out.packer.Chunks, out.said = out.packer.Chunks[:0], 0
	var r wire.Record
	for i := range taken {
		d := &taken[i]
		r.Number, r.Message, r.Address, r.Failures = d.Tag, d.Message, out.address(d.Address), d.Failures
		if out.has(wire.ExactlyOnce) {
			r.Position = out.position(d)
		}
		size, fault := out.packer.Add(&r)
		if fault == nil {
			out.credit.Messages, out.credit.Bytes = out.credit.Messages-1, out.credit.Bytes-size
			continue
		}
		// With no disk for a dead letter it may be offered again, and would then pass for a repeat of a later one.
		if out.stuck = r.Position.Seq != 0 && fault.Reason == message.ReasonTooBig && !out.session.channels.onDisk(); out.stuck {
			out.session.conn.Log().Error("an exactly-once receiver waits at a message that is too big for it: raise its size limit",
				"address", out.request.Address, "error", fault)
			break
		}
		out.consumer.Reject(d.Tag, d.Tag, fault)
		out.raised = true
	}
	if len(out.packer.Chunks) == 1 && len(out.session.out.Spent) == 0 { // once in a write, which a client may hold up
		out.packer.SealInPlace()
	} else {
		out.packer.Seal()
	}
	if out.has(wire.Direct) {
		out.consumer.Settle(taken[0].Tag, taken[len(taken)-1].Tag, hub.Ack)
	}
	out.deliveries = slices.Delete(taken, 0, len(taken))
	return true
}

func (out *outflow) address(name string) string {
	if !out.topic {
		return out.request.Address
	}
	if name != out.name {
		out.name, out.full = strings.Clone(name), message.Place{Kind: message.Topic, Name: name}.String()
	}
	return out.full
}

// position keeps the streams of different routes apart.
func (out *outflow) position(d *hub.Delivery) message.Position {
	at := d.Message.Position
	if at.Seq == 0 || d.Sink == "" {
		return message.Position{}
	}
	if d.Sink != out.sink || at.Stream != out.stream {
		out.sink, out.stream, out.scoped = d.Sink, at.Stream, d.Sink+"/"+at.Stream
	}
	return message.Position{Stream: out.scoped, Seq: at.Seq}
}
