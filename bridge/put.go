package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Put sends what read returns until it returns io.EOF, and counts the messages that the peer accepted.
// Unlike a route it gives up: at the first message that cannot be delivered, at a lost connection, and
// after patience without progress, unless that is zero.
func Put(ctx context.Context, to Port, read func() ([]message.Message, error), patience time.Duration, log *slog.Logger) (sent int, err error) {
	if err := to.describe(Writing); err != nil {
		return 0, err
	}
	patience = cmp.Or(patience, math.MaxInt64)
	opening, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sink, err := to.Endpoint.OpenSink(opening, Publication{ID: temporaryID(), Address: to.Address, Log: log})
	if err != nil {
		return 0, err
	}
	defer func() { _ = CloseSoon(sink) }() // every outcome is in by then

	for {
		messages, readErr := read()
		batch, unfit := outbound(to, messages)
		n, err := sendAll(ctx, sink, batch, sent+1, patience)
		sent += n
		switch {
		case err != nil:
			return sent, err
		case unfit != nil:
			return sent, fmt.Errorf("message %d: %w", sent+1, unfit)
		case errors.Is(readErr, io.EOF):
			return sent, nil
		case readErr != nil:
			return sent, readErr
		}
	}
}

func temporaryID() string { return "crossmq-" + rand.Text()[:12] }

// outbound returns the messages that stand before the first one that the port cannot take whole.
func outbound(to Port, messages []message.Message) (batch []Outbound, unfit error) {
	for i := range messages {
		m := &messages[i]
		if fault := to.checkSize(m, m.Size()); fault != nil {
			return batch, fault
		}
		if lost := to.traits.lost(); len(lost) > 0 && !to.AcceptLoss && (len(m.Headers)+len(m.Properties) > 0 || m.Key != nil) {
			return batch, fmt.Errorf("the endpoint would lose %s: add an envelope or accept_loss=true to the URL's query", lost[0])
		}
		m, fault := to.enclose(m, time.Now())
		if fault != nil {
			return batch, fault
		}
		batch = append(batch, Outbound{Address: to.Address, Message: m})
	}
	return batch, nil
}

// sendAll sends a batch whose first message has that number, by which an error names the one that failed.
func sendAll(ctx context.Context, sink Sink, batch []Outbound, number int, patience time.Duration) (sent int, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	giveUp := time.AfterFunc(patience, func() { cancel(fmt.Errorf("the peer took no message for %s", patience)) })
	defer giveUp.Stop()
	pause := newPause(time.Second)
	numbers := make(map[*message.Message]int, len(batch))
	for i, o := range batch {
		numbers[o.Message] = number + i
	}
	for len(batch) > 0 {
		err := sink.Send(ctx, batch)
		before := len(batch)
		batch = slices.DeleteFunc(batch, func(o Outbound) bool { return o.Outcome.Status == Accepted })
		if len(batch) < before {
			sent += before - len(batch)
			giveUp.Reset(patience)
		}
		if len(batch) == 0 {
			break
		}
		first := batch[0].Outcome
		if err != nil || first.Status != Retry || !pause.wait(ctx) {
			cause := cmp.Or(err, first.Cause)
			if errors.Is(cause, context.Canceled) && ctx.Err() != nil {
				cause = nil // the context's own cause says more
			}
			why := cmp.Or(errors.Join(context.Cause(ctx), cause), errors.New("the peer did not accept it"))
			return sent, fmt.Errorf("message %d: %w", numbers[batch[0].Message], why)
		}
		for i := range batch {
			batch[i].Outcome = Outcome{}
		}
	}
	return sent, nil
}
