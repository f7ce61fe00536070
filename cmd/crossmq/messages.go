package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/config"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/message"
)

type reader = func() ([]message.Message, error)

func (a *app) put() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "put URL ADDRESS",
		Short:   "Send the JSON lines on standard input, or one text or file",
		Example: `  echo '{"properties": {"line": {"int": 4}}, "text": "hello"}' | crossmq put amqp://127.0.0.1 ORDERS.IN`,
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := config.Port("target", args[0], args[1], a.log)
			if err != nil {
				return err
			}
			read, err := input(cmd)
			if err != nil {
				return err
			}
			sent, err := bridge.Put(cmd.Context(), to, readAhead(cmd.Context(), read), timeout, a.log)
			if err != nil {
				return fmt.Errorf("%w (%d sent)", err, sent)
			}
			return nil
		},
	}
	cmd.Flags().String("text", "", "send one text message")
	cmd.Flags().String("file", "", "send one message of the `file`'s bytes")
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "give up when the peer takes nothing for this long; 0 waits for ever")
	cmd.MarkFlagsMutuallyExclusive("text", "file")
	return cmd
}

func input(cmd *cobra.Command) (reader, error) {
	one := func(body message.Body) reader {
		return func() ([]message.Message, error) { return []message.Message{{Body: body}}, io.EOF }
	}
	switch text, file := cmd.Flag("text"), cmd.Flag("file"); {
	case text.Changed && !utf8.ValidString(text.Value.String()):
		return nil, errors.New("--text is not UTF-8: use --file for bytes")
	case text.Changed:
		return one(message.Text(text.Value.String())), nil
	case file.Changed:
		data, err := os.ReadFile(file.Value.String())
		return one(message.Binary(data)), err
	default:
		return message.NewLineReader(cmd.InOrStdin()).Read, nil
	}
}

func (a *app) get() *cobra.Command {
	var count uint
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "get URL ADDRESS",
		Short:   "Print messages as JSON lines",
		Long:    "Print messages as JSON lines. It acknowledges only what it printed, and leaves no session or group behind.",
		Example: "  crossmq get kafka://127.0.0.1 orders -n 1",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, err := config.Port("source", args[0], args[1], a.log)
			if err != nil {
				return err
			}
			got, err := bridge.Get(cmd.Context(), from, &harmlessLines{out: cmd.OutOrStdout()}, int(count), timeout, a.log)
			if err == nil && got < int(count) {
				return fmt.Errorf("only %d of %d messages came", got, count)
			}
			return err
		},
	}
	cmd.Flags().UintVarP(&count, "count", "n", 0, "stop after this many messages, and fail if fewer come")
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Second, "stop when no message comes for this long; 0 waits for ever")
	return cmd
}

// harmlessLines takes whole JSON lines, and writes them so that a terminal acts on none of their text.
type harmlessLines struct {
	out     io.Writer
	escaped []byte
}

func (h *harmlessLines) Write(lines []byte) (int, error) {
	h.escaped = inspect.AppendHarmlessJSON(h.escaped[:0], lines)
	if _, err := h.out.Write(h.escaped); err != nil {
		return 0, err
	}
	return len(lines), nil
}
