package cmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/message"
)

// DefaultWindow is the Window of a producer that names none.
const DefaultWindow = 4096

// ProducerOptions are a producer's settings.
type ProducerOptions struct {
	// Address is a queue's name or topic://NAME. If it is empty, each message goes to its own Address.
	Address string
	// Channel names the numbering of the messages, which then outlives this program: a route that is exactly_once drops
	// a message whose number it has had. So a number must always mean the same message. See Producer.Next.
	Channel string
	// Positions passes each message's Position on instead, for the same purpose.
	Positions bool
	// ExactlyOnce refuses an address that has a route which is not exactly_once.
	ExactlyOnce bool
	// Direct messages get no answer and are never sent again. Calls return once they are queued.
	Direct bool
	// Halt ends the producer with ErrHalted, in place of passing messages on after one that has no route or no authority.
	Halt bool

	// Window is the most messages that may be unanswered, up to 32,768. They also take at most about 8 MiB.
	Window int
	// AnswerTimeout is how long the listener may leave every message unanswered before they are sent again, which
	// happens Resends times before the producer fails with ErrUnanswered. Zero waits for ever.
	AnswerTimeout time.Duration
	Resends       int

	// BatchHeartbeat, if set, makes a batch wait for a sign of life before it commits, unless there was one within that
	// time. Without an answer in that time the connection counts as lost, and the batch is in no doubt.
	BatchHeartbeat time.Duration
	// FastNonPersistent delivers the non-persistent messages at the start of a batch without waiting for the commit.
	FastNonPersistent bool

	// Lend promises that a body and its Original stay unchanged until the message is answered, so that a large one is not copied.
	// For Direct, and after a failure, that means until Client.Close has returned.
	Lend bool
	// OnRefusal, if set, hears of each refusal by the listener. It must return quickly, and not call the client.
	OnRefusal func(*Refusal)
}

// Refusal says that the messages from First to Last will never be delivered as they are.
type Refusal struct {
	First, Last uint64
	Fault       *message.Fault
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("message %d was refused with reason %d: %s", r.First, r.Fault.Reason, r.Fault.Text)
}

func (r *Refusal) Unwrap() error { return r.Fault }

// Producer sends messages in order. After a lost connection it sends again those that have no answer, which repeats
// them unless it has a Channel or Positions and the route is exactly_once.
type Producer struct {
	conversation
	options ProducerOptions

	// The socket's lock guards the rest.
	packer   wire.Packer
	written  int // how many of the packer's chunks
	bytes    int // in chunks that are not wholly answered
	counted  int // how many chunks, from the first, no longer count in bytes
	window   int
	next     uint64
	packed   uint64 // the highest number in a chunk
	batching bool
	calls    []*call
	refusal  *Refusal // the first since the last Flush that no call has reported
	seen     uint64   // a refusal that the listener has yet to be told we have seen
	timer    *time.Timer
	progress time.Time
	resends  int
}

// call waits for the answers to some messages.
type call struct {
	first, last uint64
	refusals    []error
}

// NewProducer opens a producer. It fails if no route reads its Address, or the user may not publish there.
func (c *Client) NewProducer(ctx context.Context, o ProducerOptions) (*Producer, error) {
	switch {
	case o.Window < 0 || o.Window > wire.MaxWindow:
		return nil, fmt.Errorf("cmq: the window is %d, and must be from 1 to %d", o.Window, wire.MaxWindow)
	case o.Direct && (o.Channel != "" || o.ExactlyOnce || o.Halt || o.AnswerTimeout > 0):
		return nil, errors.New("cmq: Direct gets no answers, which Channel, ExactlyOnce, Halt and AnswerTimeout need")
	case o.Positions && o.Channel != "":
		return nil, errors.New("cmq: a Channel gives messages their positions, so Positions cannot be set")
	case o.ExactlyOnce && o.Channel == "" && !o.Positions:
		return nil, errors.New("cmq: ExactlyOnce needs a Channel or Positions")
	}
	p := &Producer{options: o, packer: wire.Packer{Address: o.Address, Lend: o.Lend}}
	p.request = wire.Open{
		Mode:   flag(o.Direct, wire.Direct) | flag(o.ExactlyOnce, wire.ExactlyOnce) | flag(o.Halt, wire.Halt),
		Window: cmp.Or(o.Window, DefaultWindow), Address: o.Address, Name: o.Channel,
	}
	if err := c.open(ctx, &p.conversation, p); err != nil {
		return nil, err
	}
	return p, nil
}

func flag(set bool, m wire.Mode) wire.Mode {
	if set {
		return m
	}
	return 0
}

// Next returns the number of the next message. Each takes one, even if it is refused, except a Direct one that the call
// refuses. A new producer starts at 1, or on a Channel after the last that the listener knows to be answered: a restarted
// program goes on from that place in its input.
func (p *Producer) Next() uint64 {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	return p.next
}

// Answered returns the number up to which the listener has accepted or refused every message.
func (p *Producer) Answered() uint64 {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	return p.request.Answered
}

// Sequence returns a message's number as crossmq channel status shows it, which wraps at SequenceWrap.
func (p *Producer) Sequence(number uint64) int {
	return wire.Sequence(number, p.socket.client.hello.SequenceWrap)
}

// Post queues a message without waiting for its answer, which Flush collects. It blocks while the window is full.
// It fails with a *Refusal if the message cannot be encoded. The caller may reuse m and, without Lend, its memory.
func (p *Producer) Post(ctx context.Context, m *message.Message) error {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	return p.post(ctx, m)
}

func (p *Producer) post(ctx context.Context, m *message.Message) error {
	if !p.ready() {
		if err := p.await(ctx, p.ready); err != nil {
			return err
		}
	}
	return p.pack(m, false)
}

func (p *Producer) ready() bool {
	return p.err == nil && p.state == open && !p.batching &&
		(p.idle() || p.next-p.request.Answered <= uint64(p.window) && p.bytes < wire.WindowBytes)
}

func (p *Producer) idle() bool { return p.request.Answered >= p.packed }

// Send sends a message and waits for its answer. A *Refusal says that it will never be delivered.
// After any other failure it may or may not be.
func (p *Producer) Send(ctx context.Context, m *message.Message) error {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	if err := p.post(ctx, m); err != nil {
		return err
	}
	return p.collect(ctx, &call{first: p.packed, last: p.packed})
}

// collect waits for a call's answers, and returns its refusals.
func (p *Producer) collect(ctx context.Context, c *call) error {
	if p.options.Direct {
		return errors.Join(c.refusals...)
	}
	defer p.watch(c)()
	err := p.await(ctx, func() bool { return p.request.Answered >= min(c.last, p.packed) })
	if len(c.refusals) == 1 && err == nil {
		return c.refusals[0]
	}
	return errors.Join(append(c.refusals, err)...)
}

// Flush waits until every message so far is answered or, if Direct, written. It returns the first *Refusal by the
// listener, since the last Flush, of a message that was posted.
func (p *Producer) Flush(ctx context.Context) error {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	return p.flush(ctx)
}

func (p *Producer) flush(ctx context.Context) error {
	last := p.packed
	err := p.await(ctx, func() bool {
		return p.request.Answered >= last || p.options.Direct && p.written == len(p.packer.Chunks)
	})
	if refusal := p.refusal; refusal != nil {
		p.refusal = nil
		return errors.Join(refusal, err)
	}
	return err
}

// Close flushes, and ends the conversation. If ctx ends first, the unanswered messages are in doubt.
func (p *Producer) Close(ctx context.Context) error {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	err := p.flush(ctx)
	if p.timer != nil {
		p.timer.Stop()
	}
	return cmp.Or(err, p.finish(ctx))
}
