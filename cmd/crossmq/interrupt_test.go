package main

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/crossmq/crossmq/message"
)

func TestMessagesGatherUpToABoundWhileTheCallerIsBusy(t *testing.T) {
	for size, want := range map[int]int{1: 1000, 1 << 20: 4} {
		synctest.Test(t, func(t *testing.T) { // which fails if the goroutine outlives its context
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			m := message.Message{Body: message.Text(strings.Repeat("a", size))}
			read := readAhead(ctx, func() ([]message.Message, error) { return []message.Message{m}, nil })
			_, _ = read()
			synctest.Wait()
			if batch, err := read(); len(batch) != want || err != nil {
				t.Errorf("got %d messages of %d bytes, %v", len(batch), size, err)
			}
			cancel()
			if batch, err := read(); batch != nil || !errors.Is(err, context.Canceled) {
				t.Errorf("after a signal, got %d messages, %v", len(batch), err)
			}
		})
	}
}

func TestInputStaysUnreadUntilItIsAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		readAhead(t.Context(), func() ([]message.Message, error) {
			t.Error("the input was read")
			return nil, io.EOF
		})
		synctest.Wait()
	})
}

func TestReadingAheadKeepsOrder(t *testing.T) {
	const total = 20_000
	sent, got := 0, 0
	read := readAhead(t.Context(), func() (batch []message.Message, err error) {
		if sent++; sent == total {
			err = io.EOF
		}
		return []message.Message{{Address: strconv.Itoa(sent)}}, err
	})
	for err := error(nil); err == nil; {
		var batch []message.Message
		batch, err = read()
		for _, m := range batch {
			if got++; m.Address != strconv.Itoa(got) {
				t.Fatalf("message %d is %s", got, m.Address)
			}
		}
	}
	if got != total {
		t.Errorf("got %d messages", got)
	}
}

func TestASignalEndsAWaitForInput(t *testing.T) {
	path := write(t, t.TempDir(), "name: n\nendpoints: {f: {connect: 'file://.'}}\nroutes: {r: {from: 'f:in', to: 'f:out'}}")
	for _, args := range [][]string{{"passwd"}, {"check", "-c", path, "--explain", "r"}} {
		synctest.Test(t, func(t *testing.T) { // which fails if the command goes on waiting
			ctx, cancel := context.WithCancel(t.Context())
			silent, typist := io.Pipe()
			defer typist.Close()
			root := newRoot()
			root.SetArgs(args)
			root.SetIn(silent)
			root.SetOut(io.Discard)
			cancel()
			if err := root.ExecuteContext(ctx); !errors.Is(err, context.Canceled) {
				t.Errorf("%s: %v", args[0], err)
			}
		})
	}
}
