package main

import (
	"context"
	"sync"

	"github.com/crossmq/crossmq/message"
)

// untilSignal lets a signal end work that may be waiting for input. What it abandons ends with the process.
func untilSignal(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// gathered is what has been read and not yet taken.
type gathered struct {
	messages []message.Message
	size     int
	err      error
}

// readAhead has messages gather while its caller is busy, up to a bound, and lets a signal end a wait for them.
// Its goroutine starts with the first call, so that a command which cannot start leaves its input unread, and ends with
// the input or with ctx. Nothing can cut a read of standard input short, so one that is under way ends with the process.
func readAhead(ctx context.Context, read reader) reader {
	const mostMessages, mostBytes = 1000, 4 << 20
	growing, complete := make(chan gathered, 1), make(chan gathered)
	gather := func() {
		for err := error(nil); err == nil && ctx.Err() == nil; {
			var more []message.Message
			more, err = read()
			var g gathered
			select {
			case g = <-growing:
			default:
			}
			g.messages, g.err = append(g.messages, more...), err
			for i := range more {
				g.size += more[i].Size()
			}
			next := complete
			if err == nil && len(g.messages) < mostMessages && g.size < mostBytes {
				next = growing
			}
			select {
			case next <- g:
			case <-ctx.Done():
			}
		}
	}
	start := sync.OnceFunc(func() { go gather() })
	return func() ([]message.Message, error) {
		start()
		var g gathered
		select {
		case g = <-growing:
		case g = <-complete:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return g.messages, g.err
	}
}
