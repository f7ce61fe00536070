package local

import (
	"context"
	"encoding/binary"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

var ctx = context.Background()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// small has segments of 4 KiB.
func small(dir string) Options { return Options{DataDir: dir, Quota: 64 << 10, KeyWindow: 100} }

func unopened(o Options, disk store.FS) *Endpoint {
	e := must(New(o))
	e.disk = disk
	return e
}

func open(t testing.TB, o Options, disk store.FS) *Endpoint {
	t.Helper()
	e := unopened(o, disk)
	check(t, e.Open(nil))
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func sinkOf(e *Endpoint, p bridge.Publication) *sink { return must(e.OpenSink(ctx, p)).(*sink) }

// numbered returns the messages first to last, each with its number as its text.
func numbered(address string, first, last int) (batch []bridge.Outbound) {
	for n := first; n <= last; n++ {
		m := &message.Message{Body: message.Text(strconv.Itoa(n)), Key: make([]byte, 200)}
		batch = append(batch, bridge.Outbound{Address: address, Message: m, Terms: "terms"})
	}
	return batch
}

func number(m *message.Message) int { return must(strconv.Atoi(string(m.Body.Data))) }

func marked(batch []bridge.Outbound) []bridge.Outbound {
	for i := range batch {
		batch[i].Mark = message.Position{Stream: "s", Seq: uint64(number(batch[i].Message))}
	}
	return batch
}

func keyed(batch []bridge.Outbound) []bridge.Outbound {
	for i := range batch {
		binary.BigEndian.PutUint64(batch[i].Key[:], uint64(number(batch[i].Message)))
	}
	return batch
}

func accepted(batch []bridge.Outbound) (n int) {
	for n < len(batch) && batch[n].Outcome.Status == bridge.Accepted {
		n++
	}
	return n
}

func send(t testing.TB, s bridge.Sink, batch []bridge.Outbound) {
	t.Helper()
	check(t, s.Send(ctx, batch))
	if n := accepted(batch); n < len(batch) {
		t.Fatalf("message %d: %+v", n, batch[n].Outcome)
	}
}

func contents(t testing.TB, e *Endpoint, name string) (numbers []int) {
	t.Helper()
	if must(e.queue(name)).Exists() {
		check(t, e.Browse(ctx, name, 0, func(m *message.Message, _ time.Time) error {
			numbers = append(numbers, number(m))
			return nil
		}))
	}
	return numbers
}

func receive(s bridge.Source, n int) (messages []message.Message) {
	for len(messages) < n {
		messages = append(messages, must(s.Receive(ctx))...)
	}
	return messages
}

func series(first, last, step int) (numbers []int) {
	for n := first; n <= last; n += step {
		numbers = append(numbers, n)
	}
	return numbers
}

func equal(t testing.TB, what string, got, want []int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
