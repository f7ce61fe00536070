package cmq

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/message"
)

// This file is a producer's sliding window: its chunks stay from pack until they are answered.

// pack numbers a message and queues it.
func (p *Producer) pack(m *message.Message, held bool) error {
	r := wire.Record{Number: p.next, Message: m, Address: cmp.Or(p.options.Address, m.Address), Held: held}
	if p.options.Positions {
		r.Position = m.Position
	}
	p.next++
	waiting := p.written < len(p.packer.Chunks)
	size, fault := p.packer.Add(&r)
	if fault != nil {
		if p.options.Direct { // the listener moves the window only after a quarter of it has come
			p.next--
		}
		return &Refusal{r.Number, r.Number, fault}
	}
	if p.idle() && p.options.AnswerTimeout > 0 {
		p.startTimer()
	}
	if p.packed, p.bytes = r.Number, p.bytes+size; !waiting {
		p.socket.wake()
	}
	return nil
}

// watch makes the call's refusals go to it, until the result is called.
func (p *Producer) watch(c *call) (stop func()) {
	p.calls = append(p.calls, c)
	return func() { p.calls = slices.DeleteFunc(p.calls, func(other *call) bool { return other == c }) }
}

func (p *Producer) begin(granted wire.Opened) error {
	limit := p.socket.terms.MaxMessageSize
	switch {
	case granted.Window < 1 || granted.Answered > wire.MaxNumber:
		return wire.Errorf(wire.BadFrame, "the listener granted a window of %d after message %d", granted.Window, granted.Answered)
	case p.granted && granted.Answered >= p.next:
		return wire.Errorf(wire.TakenOver, "another producer has used the channel meanwhile")
	case limit < p.packer.MaxMessageSize && !p.idle():
		return wire.Errorf(wire.Mismatch, "the listener's size limit fell to %d while messages were unanswered", limit)
	}
	p.packer.Conversation, p.packer.MaxMessageSize = p.id, limit
	p.window, p.request.Incarnation, p.next = granted.Window, granted.Incarnation, max(p.next, granted.Answered+1)
	if p.advance(granted.Answered); !p.idle() && p.options.AnswerTimeout > 0 {
		p.startTimer()
	}
	return nil
}

func (p *Producer) lose() {
	if p.written, p.seen = 0, 0; p.options.Direct {
		p.advance(p.packed)
	}
}

func (p *Producer) advance(answered uint64) {
	p.request.Answered = max(p.request.Answered, answered)
	chunks := p.packer.Chunks
	for ; p.counted < len(chunks) && chunks[p.counted].Last <= p.request.Answered; p.counted++ {
		p.bytes -= chunks[p.counted].Size
	}
	if p.counted == len(chunks) {
		p.packer.Seal()
	}
	if p.options.AnswerTimeout > 0 {
		p.progress, p.resends = time.Now(), 0
	}
	p.notify()
}

func (p *Producer) speak(out *wire.Outbox) {
	if p.seen != 0 {
		out.Add(wire.Make(wire.TypeSettle, p.id, &wire.Settle{First: p.seen, Last: p.seen, Verdict: wire.Accept}))
		p.seen = 0
	}
	chunks := p.packer.Chunks
	// A message that is being sent again is finished even if its answer comes.
	if p.counted > 0 && (p.written == len(chunks) || chunks[p.written].Type != wire.TypeSegment) {
		out.Spent = append(out.Spent, chunks[:p.counted]...)
		chunks = slices.Delete(chunks, 0, p.counted)
		p.packer.Chunks, p.written, p.counted = chunks, max(0, p.written-p.counted), 0
	}
	if p.written == len(chunks) || p.err != nil {
		return
	}
	if p.written++; p.written == len(chunks) {
		if p.packer.Seal(); p.options.Direct {
			p.notify()
		}
	}
	out.Add(chunks[p.written-1].Frame)
}

func (p *Producer) hear(f wire.Frame, _ wire.Run) error {
	var s wire.Settle
	if f.Type != wire.TypeSettle {
		return wire.Unexpected(f)
	} else if err := f.Parse(&s); err != nil {
		return err
	}
	if s.First <= p.request.Answered || s.Last < s.First || s.Last > p.packed {
		return wire.Errorf(wire.BadFrame, "the listener answered messages %d to %d, which are not outstanding", s.First, s.Last)
	}
	if s.Verdict != wire.Accept {
		p.refuse(s)
	}
	if p.advance(s.Last); p.seen != 0 || p.counted > 0 && p.packer.Chunks[0].Size >= wire.MaxPayload/16 {
		p.socket.wake() // which frees the memory; a little can wait for the next write
	}
	return nil
}

func (p *Producer) refuse(s wire.Settle) {
	if p.options.Channel != "" {
		p.seen = s.Last
	}
	unclaimed := s.Last - s.First + 1
	for _, c := range p.calls {
		if first, last := max(c.first, s.First), min(c.last, s.Last); first <= last {
			c.refusals, unclaimed = append(c.refusals, &Refusal{first, last, &s.Fault}), unclaimed-(last-first+1)
		}
	}
	refusal := &Refusal{s.First, s.Last, &s.Fault}
	if unclaimed > 0 && p.refusal == nil {
		p.refusal = refusal
	}
	if p.options.OnRefusal != nil {
		p.options.OnRefusal(refusal)
	}
}

func (p *Producer) startTimer() {
	if p.progress = time.Now(); p.timer == nil {
		p.timer = time.AfterFunc(p.options.AnswerTimeout, p.checkProgress)
	} else {
		p.timer.Reset(p.options.AnswerTimeout)
	}
}

// checkProgress sends the unanswered messages again if none has been answered in time.
func (p *Producer) checkProgress() {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	switch left := p.options.AnswerTimeout - time.Since(p.progress); {
	case p.idle() || p.err != nil || p.state != open:
	case left > 0:
		p.timer.Reset(left)
	case p.resends >= p.options.Resends:
		p.fail(fmt.Errorf("%w within %v, after %d resends", ErrUnanswered, p.options.AnswerTimeout, p.resends))
	default:
		p.resends++
		if p.startTimer(); p.written < len(p.packer.Chunks) {
			return
		}
		for i := p.counted; p.options.Lend && p.resends == 1 && i < len(p.packer.Chunks); i++ {
			c := &p.packer.Chunks[i]
			c.Tail = bytes.Clone(c.Tail) // the loan may end while this copy is on its way
		}
		p.written = p.counted
		p.socket.wake()
	}
}
