package bridge

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"
)

// Get writes messages to out as JSON lines, and acknowledges only those that it wrote. It ends after limit
// messages, after patience without one, or when ctx ends; zero lifts either bound. It leaves nothing behind at the peer.
func Get(ctx context.Context, from Port, out io.Writer, limit int, patience time.Duration, log *slog.Logger) (got int, err error) {
	if err := from.describe(Reading); err != nil {
		return 0, err
	}
	s := Subscription{
		Address: from.Address, ID: temporaryID(), Temporary: true, Log: log,
		Window: usualWindow, WindowBytes: int(DefaultRouteOptions().MaxInFlightBytes),
	}
	if limit > 0 && limit <= s.Window {
		s.Window, s.Once = limit, true
	}
	opening, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	source, err := from.Endpoint.OpenSource(opening, s)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, CloseSoon(source)) }()
	log.Info("source connected")

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var lines []byte
	for limit == 0 || got < limit {
		idle := time.AfterFunc(patience, func() {
			if patience > 0 {
				stop()
			}
		})
		messages, err := source.Receive(ctx)
		idle.Stop()
		if err != nil {
			if ctx.Err() != nil || from.ended(err) {
				break
			}
			return got, err
		}
		if limit > 0 {
			messages = messages[:min(len(messages), limit-got)]
		}
		lines = lines[:0]
		for i := range messages {
			m := &messages[i]
			if m.Fault == nil {
				from.open(m, m, source, time.Now())
			}
			if m.Fault != nil {
				log.Warn("a message cannot be decoded, and is shown as bytes", "message", got+i+1, "error", m.Fault)
			}
			lines = append(Readable(m).AppendJSON(lines), '\n')
		}
		if _, err := out.Write(lines); err != nil {
			return got, err
		}
		source.Settle(len(messages))
		got += len(messages)
	}
	return got, nil
}
