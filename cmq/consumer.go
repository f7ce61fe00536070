package cmq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/heapfloor"
	"github.com/crossmq/crossmq/message"
)

// The values of Prefetch that have a name.
const (
	DefaultPrefetch = 4096
	// NoPrefetch asks for a message only when a call waits for one.
	NoPrefetch = -1
)

// Overrun says what a Direct consumer does when its buffer is full.
type Overrun uint8

// The overrun policies.
const (
	Wait Overrun = iota // the listener keeps further messages
	KeepNewest
	KeepOldest
)

// ConsumerOptions are a consumer's settings.
type ConsumerOptions struct {
	// Address is a queue's name, or topic://FILTER with the wildcards * and #.
	Address string
	// Name makes this the successor of the same user's consumer of that name and queue, even one of another process. That
	// one ends with ErrTakenOver, and its unacknowledged messages come first. A restored consumer succeeds itself anyway.
	Name string
	// Subscription names a subscription to topics. A Durable one lasts without consumers; a Shared one may have several.
	Subscription    string
	Durable, Shared bool
	// ExactlyOnce makes this the only consumer of its queue, and gives each message the Position that it has, if any.
	// A message is a repeat if one of its Stream with the same Seq or a higher one has been handled.
	// So a Requeue gives back every unanswered message, unless the subscription is to topics and not Durable.
	ExactlyOnce bool
	// Direct messages count as acknowledged when the listener sends them.
	Direct bool

	// Prefetch and PrefetchBytes bound what is sent ahead of the calls that take it. The latter defaults to 8 MiB.
	Prefetch, PrefetchBytes int
	// Limit, if set, is the most messages that the consumer asks for in all.
	Limit   int
	Overrun Overrun

	Acknowledge AckPolicy
	// With AckTimer set, acknowledgements wait until they cover AckThreshold percent of Prefetch (default 60) or that
	// time has passed. Otherwise they go with the next write.
	AckTimer     time.Duration
	AckThreshold int
}

// Consumer receives messages in order. Those that it has not acknowledged when it ends or loses its connection come again.
//
// Once it has had 8 MiB, and until it is closed, the program's heap may grow 16 MiB further between garbage collections,
// however many consumers there are. A program that has changed GOGC or set a memory limit is left as it is.
type Consumer struct {
	conversation
	options ConsumerOptions

	// The socket's lock guards the rest.
	runs           []wire.Run
	buffered, size int
	credit         int         // messages that the listener may still send
	owed           wire.Credit // yet to be given
	taken          int
	dropped        uint64
	waiters        int
	epoch          uint32 // counts the times that the listener took its deliveries back
	last           uint64 // the newest delivery that a call has returned
	acks           acks
	closeAfter     bool // a handler was running when Close was called
	streamed       int  // bytes, counted until pace has acted
	ballast        *heapfloor.Ballast
}

// NewConsumer opens a consumer. The subscription is in place when it returns.
func (c *Client) NewConsumer(ctx context.Context, o ConsumerOptions) (*Consumer, error) {
	o.Prefetch, o.PrefetchBytes, o.AckThreshold = cmp.Or(o.Prefetch, DefaultPrefetch), cmp.Or(o.PrefetchBytes, wire.WindowBytes), cmp.Or(o.AckThreshold, 60)
	switch {
	case o.Prefetch < NoPrefetch || o.Prefetch > 1<<20 || o.PrefetchBytes < 0 || o.PrefetchBytes > 1<<30 || o.Limit < 0:
		return nil, errors.New("cmq: Prefetch is at most 1,048,576, PrefetchBytes at most 1 GiB, and none can be negative")
	case o.AckThreshold < 1 || o.AckThreshold > 100:
		return nil, fmt.Errorf("cmq: AckThreshold is %d, and must be from 1 to 100", o.AckThreshold)
	case o.Overrun != Wait && (!o.Direct || o.Prefetch == NoPrefetch):
		return nil, errors.New("cmq: Overrun drops messages from the prefetch buffer, so it needs one, and Direct")
	}
	r := &Consumer{options: o}
	r.request = wire.Open{
		Mode: wire.Receive | flag(o.Direct, wire.Direct) | flag(o.ExactlyOnce, wire.ExactlyOnce) |
			flag(o.Durable, wire.Durable) | flag(o.Shared, wire.Shared),
		Address: o.Address, Name: o.Subscription, Incarnation: rand.Uint64() | 1,
	}
	if o.Name != "" {
		hash := sha256.Sum256([]byte(o.Name))
		r.request.Incarnation = binary.BigEndian.Uint64(hash[:]) | 1
	}
	if err := c.open(ctx, &r.conversation, r); err != nil {
		return nil, err
	}
	return r, nil
}

// Receive waits for a message. Cancelling ctx only ends the wait.
func (c *Consumer) Receive(ctx context.Context) (Delivery, error) {
	var one [1]Delivery
	_, err := c.ReceiveBatch(ctx, one[:])
	return one[0], err
}

// ReceiveBatch waits for a message, fills dst with as many as are waiting, and returns that part of dst.
func (c *Consumer) ReceiveBatch(ctx context.Context, dst []Delivery) ([]Delivery, error) {
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	return c.receive(ctx, dst)
}

func (c *Consumer) receive(ctx context.Context, dst []Delivery) ([]Delivery, error) {
	if c.closeAfter {
		return nil, ErrClosed
	}
	if !c.ready() {
		if c.waiters++; c.options.Prefetch == NoPrefetch {
			c.socket.wake()
		}
		err := c.await(ctx, c.ready)
		if c.waiters--; err != nil {
			return nil, err
		}
	}
	dst = dst[:min(len(dst), c.buffered)]
	for rest := dst; len(rest) > 0; {
		run := &c.runs[0]
		n := min(len(rest), len(run.Messages))
		for i := range n {
			if rest[i] = (Delivery{Message: &run.Messages[i], consumer: c, number: run.First + uint64(i), epoch: c.epoch}); run.Failures != nil {
				rest[i].Failures = run.Failures[i]
			}
		}
		c.last, rest = rest[n-1].number, rest[n:]
		if size := c.remove(n); c.options.Overrun == Wait {
			c.give(n, size)
		}
	}
	if c.taken += len(dst); c.waiters > 0 && c.options.Prefetch == NoPrefetch {
		c.socket.wake() // this call may have taken what another asked for
	}
	return dst, nil
}

// ready reports whether there is a message to hand out. One that the listener has taken back is none.
func (c *Consumer) ready() bool {
	return c.buffered > 0 && (c.err == nil || c.options.Direct && !errors.Is(c.err, ErrClosed))
}

// remove takes n messages from the first run, and returns its size if that was all of it.
func (c *Consumer) remove(n int) (size int) {
	run := &c.runs[0]
	if run.Skip(n); len(run.Messages) == 0 {
		size, *run, c.runs = run.Size, wire.Run{}, c.runs[1:]
	}
	c.buffered, c.size = c.buffered-n, c.size-size
	return size
}

// give returns credit, which is sent once it is worth a frame.
func (c *Consumer) give(messages, size int) {
	if c.owed.Messages, c.owed.Bytes = c.owed.Messages+messages, c.owed.Bytes+size; c.creditDue() {
		c.socket.wake()
	}
}

func (c *Consumer) creditDue() bool {
	return c.options.Prefetch > 0 && 4*c.owed.Messages >= c.options.Prefetch || 4*c.owed.Bytes >= c.options.PrefetchBytes
}

// pace takes the ballast once the consumer has had a window's worth. Each message is fresh memory, so a small program
// that keeps up with a stream would otherwise collect garbage hundreds of times a second.
func (c *Consumer) pace(size int) {
	if c.streamed < wire.WindowBytes {
		if c.streamed += size; c.streamed >= wire.WindowBytes {
			c.ballast = heapfloor.Borrow()
		}
	}
}

// Dropped returns how many messages Overrun has dropped.
func (c *Consumer) Dropped() uint64 {
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	return c.dropped
}

// Handle calls handler with one message after another, on this goroutine, until ctx ends or the consumer does.
// It acknowledges a message for which handler returns nil, rejects one for a *message.Fault, and requeues one for any
// other error. It returns nil once the consumer or its client is closed, which handler itself may do.
func (c *Consumer) Handle(ctx context.Context, handler func(*message.Message) error) error {
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	for ctx.Err() == nil {
		var one [1]Delivery
		switch _, err := c.receive(ctx, one[:]); {
		case errors.Is(err, ErrClosed):
			return nil
		case err != nil:
			return err
		}
		c.handle(one[0], handler)
		if c.closeAfter && c.handlers == 0 {
			return c.finish(ctx)
		}
	}
	return ctx.Err()
}

func (c *Consumer) handle(d Delivery, handler func(*message.Message) error) {
	s := wire.Settle{First: d.number, Last: d.number, Verdict: wire.Requeue}
	c.handlers++
	c.socket.mu.Unlock()
	defer func() {
		c.socket.mu.Lock()
		c.handlers--
		_ = c.settle(d, s) // if it fails the message comes again
	}()
	err := handler(d.Message)
	if fault, ok := errors.AsType[*message.Fault](err); ok {
		s.Verdict, s.Fault = wire.Reject, *fault
	} else if err == nil {
		s.Verdict = wire.Accept
	}
}

// Close sends the acknowledgements that are waiting, gives the other messages back, and waits until the listener has
// done that. While a handler is running it returns at once, and Handle does it all after that message.
func (c *Consumer) Close(ctx context.Context) error {
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	if c.ballast = nil; c.handlers > 0 {
		c.closeAfter = true
		return nil
	}
	if err := c.finish(ctx); err != nil {
		return err
	}
	if c.acks.unconfirmed {
		return fmt.Errorf("%w before the listener confirmed the acknowledgements", ErrDisconnected)
	}
	return nil
}

func (c *Consumer) begin(wire.Opened) error {
	c.credit, c.owed = 0, wire.Credit{Messages: max(0, c.options.Prefetch), Bytes: c.options.PrefetchBytes}
	c.acks.used, c.acks.unconfirmed = false, false
	if c.options.Overrun == Wait {
		c.owed.Messages, c.owed.Bytes = c.owed.Messages-c.buffered, c.owed.Bytes-c.size
	}
	return nil
}

func (c *Consumer) lose() {
	c.acks.unconfirmed = c.acks.used
	c.acks.waiting, c.acks.covered, c.acks.used = nil, 0, false
	c.forget()
}

// forget gives up the deliveries that the listener takes back when the conversation ends.
func (c *Consumer) forget() {
	if c.epoch, c.last, c.acks.through = c.epoch+1, 0, 0; !c.options.Direct {
		c.runs, c.buffered, c.size = nil, 0, 0
	}
}

func (c *Consumer) speak(out *wire.Outbox) {
	c.speakAcks(out)
	more := wire.Credit{Messages: c.owed.Messages, Bytes: max(0, c.owed.Bytes)}
	if c.options.Prefetch == NoPrefetch {
		more.Messages = c.waiters - c.credit - c.buffered
	}
	if c.options.Limit > 0 {
		more.Messages = min(more.Messages, c.options.Limit-c.taken-c.buffered-c.credit)
	}
	more.Messages = max(0, more.Messages)
	if c.err == nil && more != (wire.Credit{}) && (c.creditDue() || c.credit == 0 || c.options.Prefetch == NoPrefetch && more.Messages > 0) {
		c.credit, c.owed = c.credit+more.Messages, wire.Credit{Messages: min(0, c.owed.Messages), Bytes: c.owed.Bytes - more.Bytes}
		out.Add(wire.Make(wire.TypeCredit, c.id, &more))
	}
}

func (c *Consumer) hear(f wire.Frame, run wire.Run) error {
	n := len(run.Messages)
	switch {
	case f.Type != wire.TypeData && f.Type != wire.TypeSegment:
		return wire.Unexpected(f)
	case n > c.credit:
		return wire.Errorf(wire.BadFrame, "the listener sent %d messages with credit for %d", n, c.credit)
	case n == 0:
		return nil
	}
	c.pace(run.Size)
	if c.credit -= n; c.options.Overrun != Wait {
		c.give(n, run.Size)
	}
	if c.options.Overrun == KeepOldest {
		room := min(n, c.options.Prefetch-c.buffered)
		if c.size >= c.options.PrefetchBytes {
			room = 0
		}
		if c.dropped, run.Messages = c.dropped+uint64(n-room), slices.Clip(run.Messages[:room]); room == 0 {
			return nil
		}
	}
	c.runs, c.buffered, c.size = append(c.runs, run), c.buffered+len(run.Messages), c.size+run.Size
	for c.options.Overrun == KeepNewest && (c.buffered > c.options.Prefetch || c.size-c.runs[0].Size >= c.options.PrefetchBytes) {
		c.remove(1)
		c.dropped++
	}
	c.notify()
	return nil
}
