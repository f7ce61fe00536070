package cmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/message"
)

// MaxBatchSize bounds the sum of Message.Size over a batch of several messages, counting BatchOverhead more for each.
const (
	MaxBatchSize  = wire.WindowBytes / 2
	BatchOverhead = 512
)

// SendBatch sends messages that the listener holds until all have come and the batch is committed. It then waits for
// their answers, and joins a *Refusal for each run of them that was refused. A batch must fit Window and MaxBatchSize.
// A failure before the commit ends the producer with ErrBackedOut.
func (p *Producer) SendBatch(ctx context.Context, batch []message.Message) error {
	p.socket.mu.Lock()
	defer p.socket.mu.Unlock()
	size := 0
	for i := range batch {
		size += batch[i].Size() + BatchOverhead
	}
	switch {
	case p.options.Direct:
		return errors.New("cmq: a Direct producer has no batches")
	case len(batch) > 1 && size > MaxBatchSize:
		return fmt.Errorf("cmq: the batch counts for %d bytes, and MaxBatchSize is %d", size, MaxBatchSize)
	case len(batch) > p.window:
		return fmt.Errorf("cmq: the batch has %d messages, and the producer's Window is %d", len(batch), p.window)
	}
	if err := p.await(ctx, func() bool { return p.ready() && p.idle() }); err != nil {
		return err
	}
	c := &call{first: p.next, last: p.next + uint64(len(batch)) - 1}
	unwatch := p.watch(c)
	err := p.commit(ctx, batch, c)
	if unwatch(); err != nil {
		p.fail(fmt.Errorf("%w: %w", ErrBackedOut, err))
		return errors.Join(append(c.refusals, ErrBackedOut, err)...)
	}
	return p.collect(ctx, c)
}

func (p *Producer) commit(ctx context.Context, batch []message.Message, c *call) error {
	p.batching = true
	defer p.notify()
	defer func() { p.batching = false }()
	held := false
	for i := range batch {
		if p.bytes >= wire.WindowBytes {
			return fmt.Errorf("its headers take it past %d bytes", wire.WindowBytes)
		}
		mode, _ := batch[i].Headers.Get(message.DeliveryMode).Int()
		held = held || !p.options.FastNonPersistent || mode != message.NonPersistent
		if err := p.pack(&batch[i], held); err != nil {
			if c.refusals = append(c.refusals, err); p.options.Halt {
				break
			}
		}
	}
	if !held || p.idle() {
		return nil
	}
	if err := p.checkAlive(ctx); err != nil {
		return err
	}
	p.packer.Seal()
	p.packer.Chunks = append(p.packer.Chunks, wire.Chunk{Frame: wire.Make(wire.TypeCommit, p.id, new(wire.Number(p.packed))), Last: p.packed})
	p.socket.wake()
	return nil
}

// checkAlive returns once the listener has shown a recent sign of life. It cuts a link that shows none.
func (p *Producer) checkAlive(ctx context.Context) error {
	s, patience := p.socket, p.options.BatchHeartbeat
	for patience > 0 {
		if err := p.await(ctx, func() bool { return p.err == nil && p.state == open }); err != nil || time.Since(s.heard) < patience {
			return err
		}
		ping, deadline := s.ping(), time.Now().Add(patience)
		for s.ponged < ping && p.state == open && p.err == nil {
			var timeout <-chan time.Time
			if left := time.Until(deadline); left > 0 {
				timeout = time.After(left)
			} else {
				s.cut(wire.Errorf(wire.Silent, "the listener did not answer the check before a commit within %v", patience))
			}
			if err := p.sleep(ctx, timeout); err != nil {
				return err
			}
		}
		if p.state == open {
			break
		}
	}
	return p.err
}
