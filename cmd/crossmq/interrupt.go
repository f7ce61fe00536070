package main

import (
	"context"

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

// interruptible is untilSignal for each read.
func interruptible(ctx context.Context, read reader) reader {
	return func() ([]message.Message, error) {
		result := make(chan []message.Message, 1)
		err := untilSignal(ctx, func() error {
			messages, err := read()
			result <- messages
			return err
		})
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return <-result, err
	}
}
