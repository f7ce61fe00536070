package bridge

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/crossmq/crossmq/message"
)

// consumer reads one source for all the routes that share it.
type consumer struct {
	from         Port
	subscription Subscription
	lanes        []*lane
	echoes       *echoMemory // set if the source is headerless and our own messages come back through it
	drainTimeout time.Duration
	log          *slog.Logger
}

// run binds the source again and again, until ctx ends or the attempts run out.
func (c *consumer) run(ctx context.Context) error {
	defer func() {
		for _, l := range c.lanes {
			l.disconnect()
		}
	}()
	pause := newPause(c.from.ReconnectInterval)
	for attempts := 0; ; attempts++ {
		began := time.Now()
		bound, err := c.connect(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if bound {
			attempts = 0
		}
		if attempts == c.from.ReconnectAttempts {
			c.log.Error("source stopped: reconnect_attempts is used up", "error", err)
			return fmt.Errorf("%s: %w", c.from, err)
		}
		if bound && time.Since(began) > c.from.ReconnectInterval {
			pause.Reset()
		}
		c.log.Warn("source is down", "error", err)
		if !pause.wait(ctx) {
			return nil
		}
	}
}

// connect serves one connection to its end. What is unsettled by then, the source delivers again.
func (c *consumer) connect(ctx context.Context) (bound bool, err error) {
	opening, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	source, err := c.from.Endpoint.OpenSource(opening, c.subscription)
	if err != nil {
		return false, err
	}
	c.log.Info("source connected")
	defer func() {
		if err := closeSoon(source); err != nil && ctx.Err() != nil {
			c.log.Warn("the source may deliver its last messages again", "error", err)
		}
	}()

	w := newWindow(len(c.lanes), c.subscription.Window, c.subscription.WindowBytes, source.Settle)
	run, drain := newDrainable(c.drainTimeout)
	var lanes sync.WaitGroup
	for i, l := range c.lanes {
		lanes.Go(func() { l.run(run, w, i) })
	}
	defer w.closeWhen(ctx)()
	refused, err := c.receive(ctx, source, w)
	w.close()
	drain(lanes.Wait)
	if c.subscription.AtMostOnce {
		for i, l := range c.lanes {
			l.drop(refused+w.unpassed(i), "the source closed before they were sent")
		}
	}
	return true, err
}

// receive fills the window until the source fails or ctx ends. It returns how many messages came too late for it.
func (c *consumer) receive(ctx context.Context, source Source, w *window) (refused int, err error) {
	var batch []held
	for ctx.Err() == nil {
		messages, err := source.Receive(ctx)
		if err != nil {
			return 0, err
		}
		batch = batch[:0]
		for i := range messages {
			batch = append(batch, c.admit(&messages[i]))
		}
		refused = len(batch) - w.add(batch)
		clear(batch)
	}
	return refused, ctx.Err()
}

func (c *consumer) admit(m *message.Message) held {
	size := m.Size()
	if m.Fault == nil {
		m.Fault = c.from.CheckSize(m, size)
	}
	if c.echoes != nil {
		c.echoes.recognize(m, c.from)
	}
	return held{m, size}
}
