package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	minWindowBytes = 256 << 10
	// maxMessageSize ends a delivery that never would. The endpoint's own limit applies to whole messages.
	maxMessageSize = 1 << 30
)

// source reads one link. Its credit bounds the messages that are unsettled, and the session's window their bytes.
type source struct {
	connection
	node      node
	wildcards bool
	durable   bool // it asks for a subscription that outlives it
	once      bool
	byteLimit int
	readAhead func() int

	// Receive's own.
	decoder mapping.Decoder
	spare   []arrival
	wanted  <-chan struct{} // set while the start waits for it

	// Under the tap's lock.
	handle        uint32
	attached      bool
	peerHandle    uint32
	fullWindow    int          // as the subscription asks
	window        int          // messages; 0 before the start and once it is closing
	deliveryCount uint32       // the link's (2.6.7)
	credit        int          // messages that the broker may still send
	frameCredit   int          // frames that it may still send
	lasting       bool         // the broker says that the terminus outlives the connection
	unbound       bool         // an alarm kept RabbitMQ from confirming the subscription's binding
	returnable    bool         // messages can be given back
	amongReturned bool         // the queue may be a quorum queue, and has sent only what earlier readers gave back
	limited       *slog.Logger // set until the first message of a queue with a delivery limit
	partial       delivery
	staged        *wire.Staged // of partial, if it is under way
	staging       wire.Staging
	arrived       []arrival // not yet received
	arrivedBytes  int
	unsettled     []delivery
	bytes         int // of unsettled
	out           []byte
	leaving       bool // Close has taken back the credit
	stopped       bool // and the broker has confirmed it
}

type delivery struct {
	id      uint32
	size    int
	settled bool // by the broker
	resumed bool // and so ignored, as we resume no link (2.6.13)
	format  uint32
}

type arrival struct {
	data   []byte
	format uint32
}

// start gives the first credit.
func (s *source) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window = s.fullWindow; s.dialect.Prefetch > 0 {
		s.window, s.once = min(s.window, s.dialect.Prefetch), s.once && s.window <= s.dialect.Prefetch
	}
	s.grant()
}

func (s *source) take(f *wire.Frame) error {
	if s.unbound && s.peerWindow > 0 && !s.leaving {
		return errAlarmOver
	}
	switch f.Kind {
	case wire.Attach:
		if s.returnable && f.Uint(wire.AttachSenderMode) == wire.SendsSettled && f.Fields[wire.AttachSource].Present() {
			return errors.New("the broker would settle messages as it sends them, which only delivery: at_most_once allows")
		}
		s.deliveryCount, s.lasting = f.Uint(wire.AttachDeliveryCount), lasts(f.Fields[wire.AttachSource])
		s.attached, s.peerHandle = true, f.Uint(wire.AttachHandle)
	case wire.Detach:
		if s.durable && s.dialect.Dialect != rabbitMQ && f.Fields[wire.DetachClosed].Bool() {
			return ended(f) // Artemis takes a closing answer for the order to delete the subscription, with its messages
		}
		return answeredDetach(f, s.lastHandle)
	case wire.Flow:
		if f.Fields[wire.FlowHandle].Present() && !s.has(f.Uint(wire.FlowHandle)) {
			return unattached(f, wire.FlowHandle)
		}
		if n := min(f.Skipped(s.deliveryCount), s.credit); n > 0 && s.staged == nil && !s.leaving {
			s.deliveryCount, s.credit = s.deliveryCount+uint32(n), s.credit-n
		}
		s.stopped = s.stopped || s.leaving && f.Fields[wire.FlowHandle].Present() && f.Uint(wire.FlowCredit) == 0
		if f.Fields[wire.FlowEcho].Bool() && s.window > 0 {
			s.appendGrant()
		}
	case wire.Transfer:
		return s.takeTransfer(f)
	}
	return nil
}

// has reports whether a handle of the broker's is the link's.
func (s *source) has(handle uint32) bool { return s.attached && handle == s.peerHandle }

func (s *source) takeTransfer(f *wire.Frame) error {
	if !s.has(f.Uint(wire.TransferHandle)) {
		return unattached(f, wire.TransferHandle)
	}
	s.frameCredit--
	switch id := f.UintOr(wire.TransferID, s.partial.id); {
	case s.staged != nil && id != s.partial.id: // 2.7.5
		return fmt.Errorf("the broker began delivery %d in the middle of delivery %d", id, s.partial.id)
	case s.staged != nil:
	case !f.Fields[wire.TransferID].Present():
		return errors.New("the broker sent a message without a delivery-id")
	default:
		s.partial = delivery{id: id, format: f.Uint(wire.TransferFormat), resumed: f.Fields[wire.TransferResume].Bool()}
	}
	s.partial.size += len(f.Payload)
	s.partial.settled = s.partial.settled || f.Fields[wire.TransferSettled].Bool()
	if s.partial.size > maxMessageSize {
		return fmt.Errorf("the broker is sending a message of more than %d bytes", maxMessageSize)
	}
	data, more, aborted := f.Payload, f.Fields[wire.TransferMore].Bool(), f.Fields[wire.TransferAborted].Bool()
	if more && s.staged == nil {
		s.staged = s.staging.Get()
	}
	if s.staged != nil {
		s.staged.Add(data)
		if s.frames.Release(); more && !aborted {
			return nil
		}
		data = s.staged.Join()
		s.staging.Put(s.staged)
		s.staged = nil
	}
	s.deliveryCount++
	s.credit--
	if aborted || s.partial.resumed {
		return nil
	}
	if s.amongReturned {
		s.noteReturns(data)
	}
	s.unsettled, s.bytes = append(s.unsettled, s.partial), s.bytes+s.partial.size
	if !s.leaving {
		s.arrived, s.arrivedBytes = append(s.arrived, arrival{data, s.partial.format}), s.arrivedBytes+len(data)
	}
	return nil
}

func (s *source) caughtUp() bool {
	s.grant()
	return len(s.arrived) > 0 || s.stopped || s.leaving && s.credit <= 0
}

// grant lets the broker send more once a fifth of what there is room for has been used, and writes what is due.
func (s *source) grant() {
	credit, frames := s.window-len(s.unsettled), s.frameRoom()
	if s.window > 0 && (4*credit > 5*s.credit || frames > max(s.frameCredit+s.frameCredit/4, 0)) {
		s.credit, s.frameCredit = credit, frames
		s.appendGrant()
	}
	if len(s.out) > 0 {
		_ = s.write(s.out) // a failure shows in Receive
		s.out = s.out[:0]
	}
}

// frameRoom is how many frames the window has room for if they are full, and are worth reading ahead if messages are like the last.
func (s *source) frameRoom() int {
	worthwhile := 0
	if room := s.readAhead() - s.arrivedBytes; room > 0 {
		worthwhile = 1 + (room-1)/min(cmp.Or(s.partial.size, s.frameSize), s.frameSize)
	}
	return min(max(s.byteLimit-s.bytes, 0)/s.frameSize, worthwhile, math.MaxInt32)
}

func (s *source) appendGrant() {
	s.out = s.appendFlow(s.out, uint32(max(s.frameCredit, 0)), s.handle, s.deliveryCount, uint32(max(s.credit, 0)), false, false)
}

func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	for {
		failure := s.failure()
		s.mu.Lock()
		arrived := s.arrived
		s.arrived, s.spare, s.arrivedBytes = s.spare, arrived[:0], 0
		if len(arrived) > 0 {
			s.grant()
		}
		s.mu.Unlock()
		if len(arrived) > 0 {
			return s.decode(arrived), nil
		}
		if failure != nil {
			return nil, failure
		}
		select {
		case <-s.wanted:
			s.wanted = nil
			s.start()
		case <-s.changed:
		case <-s.dead:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *source) decode(arrived []arrival) []message.Message {
	messages, now := make([]message.Message, len(arrived)), time.Now().UnixMilli()
	for i, a := range arrived {
		m := &messages[i]
		if a.format == 0 {
			s.decoder.Decode(m, a.data, now)
		} else {
			m.Body, m.Fault = message.Binary(a.data), message.Faultf(message.ReasonFormat, "AMQP message-format %#x is not supported", a.format)
		}
		m.Address = s.addressOf(m.Address)
	}
	clear(arrived)
	return messages
}

// addressOf returns the address that a message was read from. Its own claim counts only within the subscription.
func (s *source) addressOf(claimed string) string {
	if s.wildcards {
		n, err := parseNode("topic://" + strings.TrimPrefix(claimed, "topic://"))
		if err == nil && !n.hasWildcards() && overlap(s.node.name, n.name) {
			return n.name
		}
	}
	return s.node.name
}

func (s *source) Settle(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.once {
		s.window -= n
	}
	s.dispose(n, wire.Accepted)
	s.grant()
}

// dispose settles the n oldest deliveries, with one frame for each run of ids.
func (s *source) dispose(n int, outcome wire.Descriptor) {
	done, state := s.unsettled[:n], outcome.List()
	for _, d := range done {
		s.bytes -= d.size
	}
	wire.Runs(done, func(d delivery) (uint32, bool) { return d.id, !d.settled }, func(first, last uint32) {
		s.out = wire.AppendSettlement(s.out, true, first, last, state)
	})
	s.unsettled = s.unsettled[n:]
}

// Close releases what is unsettled, since brokers count what a reader takes with it as a failed delivery.
func (s *source) Close(ctx context.Context) error {
	defer s.abortWhen(ctx)()
	s.mu.Lock()
	s.window, s.leaving = 0, true
	switch {
	case s.dialect.Dialect == rabbitMQ:
		s.drainReturned()
	case s.dialect.Dialect == artemis && s.returnable:
		s.drainCredit()
	default:
		s.out = s.appendFlow(s.out, math.MaxInt32, s.handle, s.deliveryCount, 0, false, false)
	}
	s.dispose(len(s.unsettled), wire.Released)
	s.grant()
	s.mu.Unlock()
	return s.close(ctx)
}

// drainCredit waits for every message that is on its way. Artemis takes back the ones that we have not released
// only some time after the connection has ended, so the next reader would get later ones first.
func (s *source) drainCredit() {
	if s.credit <= 0 {
		return
	}
	s.out = s.appendFlow(s.out, math.MaxInt32, s.handle, s.deliveryCount, uint32(s.credit), true, false)
	s.grant()
	for !s.stopped && s.credit > 0 && s.failure() == nil {
		s.pause(nil)
	}
}
