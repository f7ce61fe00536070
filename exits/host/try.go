package host

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// Try runs the exit, as a "message", "send" or "receive" exit, on what read returns until io.EOF, and prints each
// message before and after. It closes the exit.
func Try(ctx context.Context, e *Exit, kind string, read func() ([]message.Message, error), out io.Writer) (err error) {
	defer func() { err = errors.Join(err, e.Close()) }()
	newChain := map[string]func(...*Exit) bridge.Exit{"message": Messages, "send": SendBodies, "receive": ReceiveBodies}[kind]
	if newChain == nil {
		return fmt.Errorf("kind %q is not message, send or receive", kind)
	}
	chain := newChain(e)
	for err = e.Start(ctx); err == nil; {
		var messages []message.Message
		messages, err = read()
		for i := range messages {
			passage := []bridge.Passage{{Message: &messages[i]}}
			if err := chain.Apply(ctx, "test", passage); err != nil {
				return err
			}
			if _, err := fmt.Fprintf(out, "before: %s\nafter:  %s\n", messages[i].AppendJSON(nil), describe(passage[0], &messages[i])); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}

func describe(p bridge.Passage, before *message.Message) string {
	switch p.Verdict {
	case bridge.Drop:
		return "dropped"
	case bridge.Reject:
		return fmt.Sprintf("rejected with feedback %d: %s", p.Fault.Reason, p.Fault.Text)
	case bridge.Again:
		return "to be retried: " + p.Fault.Text
	case bridge.Stop:
		return "route stopped: " + p.Fault.Text
	}
	after := "unchanged"
	if p.Message != before {
		after = string(p.Message.AppendJSON(nil))
	}
	if p.Address != "" {
		after += fmt.Sprintf("\nto:     %q", p.Address)
	}
	return after
}
