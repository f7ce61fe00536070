package amqp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossmq/crossmq/bridge"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	flushSize      = 64 << 10
	keptBufferSize = 1 << 20
)

// sink sends on one link for each address.
type sink struct {
	connection
	endpoint    *endpoint
	publication bridge.Publication

	// Send's own.
	encoder      *mapping.Encoder
	links        map[string]*link
	uses         uint64 // counts messages, to find the link that was used least recently
	usesBefore   uint64 // this batch
	suspects     int    // messages to send one at a time, to find the one that makes the broker hang up
	encoded, out []byte

	// Under the tap's lock.
	sending   bool // Send is running
	attaching *link
	byHandle  map[uint32]*link // the broker's handles
	sent      []transfer       // of this batch, in order
	firstID   uint32           // the delivery id of sent[0]
	open      int              // transfers without an outcome
	awaited   func() bool      // what Send is waiting for
	replies   []byte           // frames that the broker is owed
}

// transfer is a message that was sent. outcome is nil once it is set.
type transfer struct {
	outcome *bridge.Outcome
	link    *link
}

func (e *endpoint) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	s := &sink{endpoint: e, publication: p, links: map[string]*link{}, byHandle: map[uint32]*link{}}
	s.frameSize = sinkFrameSize
	if err := e.connect(ctx, &s.connection, containerID(p.ID, p.Instance), e.writesAlone(p), s); err != nil {
		return nil, e.heed(err)
	}
	defer s.abortWhen(ctx)()
	if err := s.begin(ctx); err != nil {
		return nil, e.heed(s.discard(err))
	}
	s.encoder = e.encoderFor(s.dialect)
	if n, ok := e.suspects.LoadAndDelete(p.ID); ok {
		s.suspects = n.(int)
	}
	return s, nil
}

// Encoder returns the encoder of a sink whose broker is what the settings say.
func (e *endpoint) Encoder() *mapping.Encoder { return e.encoderFor(newDialect(e.options, nil)) }

func (e *endpoint) encoderFor(d dialect) *mapping.Encoder {
	if e.mechanisms[0] == "plain" {
		return mapping.NewEncoder(d.profile(e.peer.User))
	}
	return mapping.NewEncoder(d.profile(""))
}

func (s *sink) Close(ctx context.Context) error { return s.close(ctx) }

func (s *sink) Send(ctx context.Context, batch []bridge.Outbound) error {
	defer s.abortWhen(ctx)()
	s.mu.Lock()
	s.sending, s.usesBefore = true, s.uses
	s.mu.Unlock()
	started, err := 0, s.failure()
	for now := time.Now(); started < len(batch) && err == nil; started++ {
		if len(s.out) == 0 { // after a write, which may have waited
			now = time.Now()
		}
		err = s.send(ctx, &batch[started], now.UnixMilli())
	}
	if err == nil {
		err = s.awaitOutcomes()
	}
	for i := started; i < len(batch); i++ {
		batch[i].Outcome = retry(err)
	}
	s.finish(err, len(batch))
	return err
}

// send writes one message, or sets its outcome. An error is the connection's.
func (s *sink) send(ctx context.Context, o *bridge.Outbound, now int64) error {
	l, err := s.linkTo(ctx, o.Address)
	var payload wire.Payload
	if err == nil {
		payload, err = s.encoder.Lend(s.encoded[:0], o.Message, mapping.Hop{Address: l.address, Now: now, Key: o.Key})
		s.encoded = payload.Head
	}
	if err == nil && uint64(payload.Len()) > l.maxSize {
		err = message.Faultf(message.ReasonTooBig, "the message takes %d bytes in AMQP, and the broker takes %d", payload.Len(), l.maxSize)
	}
	if err == nil {
		err = s.takeCredit(l, &o.Outcome)
	}
	if err != nil {
		if o.Outcome = retry(err); errors.As(err, new(*message.Fault)) {
			o.Outcome = reject(err)
		}
		return s.failure()
	}
	if err := s.writeFrames(l, payload); err != nil || s.suspects == 0 {
		return err
	}
	s.suspects--
	return s.awaitOutcomes()
}

// takeCredit begins the next delivery. It fails if the message had better wait for another try.
func (s *sink) takeCredit(l *link, outcome *bridge.Outcome) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !l.ready() {
		patience := time.NewTimer(s.patience)
		defer patience.Stop()
		if err := s.await(l.ready, patience.C); err != nil {
			return err
		}
		if !l.ready() {
			l.blocked = fmt.Errorf("the broker gave no credit for %v, as it does when a queue is full", s.patience)
		}
	}
	if l.blocked != nil {
		return l.blocked
	}
	l.deliveryCount++
	l.open++
	s.open++
	s.sent = append(s.sent, transfer{outcome, l})
	return nil
}

// writeFrames cuts the delivery that was begun last into frames, as the session's window allows.
func (s *sink) writeFrames(l *link, rest wire.Payload) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := s.firstID + uint32(len(s.sent)-1)
	for rest.Len() > 0 {
		if !s.hasRoom() {
			if err := s.await(s.hasRoom, nil); err != nil {
				return err
			}
		}
		s.out = rest.AppendFrame(s.out, l.handle, id, false, s.peerFrameSize)
		s.nextOutgoing++
		if len(s.out) >= flushSize {
			if err := s.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sink) hasRoom() bool {
	return wire.Allowance(s.peerIncoming, s.peerWindow, s.nextOutgoing) > 0
}

func (s *sink) awaitOutcomes() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.await(func() bool { return s.open == 0 }, nil)
}

// await writes what is due and waits for a condition, or for giveUp. The caller holds the lock, which await lets go meanwhile.
func (s *sink) await(condition func() bool, giveUp <-chan time.Time) error {
	for waiting := true; waiting && !condition(); {
		if err := s.flush(); err != nil {
			return err
		}
		if s.awaited = condition; !condition() {
			waiting = s.pause(giveUp)
		}
		s.awaited = nil
		if err := s.failure(); err != nil && !condition() {
			return err
		}
	}
	return nil
}

// flush lets the caller's lock go while it writes, for the broker may not read until its answers are read.
func (s *sink) flush() error {
	s.out, s.replies = append(s.out, s.replies...), s.replies[:0]
	if len(s.out) == 0 {
		return nil
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	defer func() { s.out = s.out[:0] }()
	return s.write(s.out)
}

// finish lets go of the batch. If the broker hung up over a message, it blames that one, or has it found.
func (s *sink) finish(err error, batchSize int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := errors.AsType[*refusal](err); ok && r.fault() != nil {
		if s.open > 1 {
			s.endpoint.suspects.Store(s.publication.ID, batchSize)
		}
		for _, t := range s.sent {
			if t.outcome != nil && s.open == 1 {
				*t.outcome = reject(r.fault())
			}
		}
	}
	s.firstID += uint32(len(s.sent))
	clear(s.sent)
	s.sent = s.sent[:0]
	s.unblockLinks()
	s.sending = false
	s.answer()
	if cap(s.encoded) > keptBufferSize {
		s.encoded = nil
	}
}

func (s *sink) take(f *wire.Frame) error {
	switch f.Kind {
	case wire.Disposition:
		return s.takeOutcomes(f)
	case wire.Transfer:
		return errors.New("the broker sent a message on a link that only sends")
	default:
		return s.takeLinkFrame(f)
	}
}

func (s *sink) caughtUp() bool {
	if !s.sending {
		s.answer()
	}
	return s.awaited != nil && s.awaited()
}

// answer writes what the broker is owed, when there is nothing to send. The caller holds the lock.
func (s *sink) answer() {
	if s.answerFlows(); len(s.replies) > 0 && !s.closing {
		_ = s.write(s.replies) // a failure shows in the next Send
	}
	s.replies = s.replies[:0]
}

func (s *sink) takeOutcomes(f *wire.Frame) error {
	first, last := f.Range()
	state, settled := f.Fields[wire.DispositionState], f.Fields[wire.DispositionSettled].Bool()
	outcome := outcomeOf(state)
	if outcome.Status == bridge.Unknown && !settled {
		return nil
	}
	if !settled {
		s.replies = wire.AppendSettlement(s.replies, false, first, last, state)
	}
	// Ids wrap, and a range may reach back into an earlier batch.
	for i := max(0, int(int32(first-s.firstID))); i <= int(int32(last-s.firstID)) && i < len(s.sent); i++ {
		t := &s.sent[i]
		if t.outcome == nil {
			continue
		}
		if outcome.Status == bridge.Unknown {
			return errors.New("the broker settled a message without saying whether it took it")
		}
		if outcome.Status == bridge.Retry {
			t.link.blocked = outcome.Cause // later messages must not overtake this one
		}
		*t.outcome, t.outcome = outcome, nil
		t.link.open--
		s.open--
	}
	return nil
}
