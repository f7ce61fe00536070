// Package exitstest runs an exit's functions in an ordinary test, on messages in the JSON form.
// Send, Receive, Security and Retry take plain values: call them directly after Start.
package exitstest

import (
	"testing"

	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// Start makes the exit's start call, and its end call when the test is over.
func Start(t testing.TB, exit exits.Exit, data string) {
	t.Helper()
	if exit.Start != nil {
		if err := exit.Start(data); err != nil {
			t.Fatalf("start: %v", err)
		}
	}
	if exit.End != nil {
		t.Cleanup(func() {
			if err := exit.End(); err != nil {
				t.Errorf("end: %v", err)
			}
		})
	}
}

// Run gives the exit a message on the route "test", and returns it with the exit's verdict, which errors.Is can match.
// The test fails if the exit passes a message that a bridge would refuse.
func Run(t testing.TB, exit exits.Exit, json string) (*exits.Message, error) {
	t.Helper()
	// As under a bridge, the exit gets memory that it may write to.
	before := parse(t, json)
	form, err := before.AppendBinary(nil)
	m := &exits.Message{Route: "test"}
	if err == nil {
		err = m.ReuseBinary(form)
	}
	if err != nil {
		t.Fatal(err)
	}
	if verdict := exit.Message(m); verdict != nil {
		return m, verdict
	}
	if _, err = m.AppendBinary(nil); err == nil {
		err = wire.CheckMessage(&m.Message)
	}
	if err != nil {
		t.Fatalf("the exit made an invalid message: %v", err)
	}
	return m, nil
}

// Expect fails the test unless the exit passes the message before as the message after.
func Expect(t testing.TB, exit exits.Exit, before, after string) {
	t.Helper()
	m, verdict := Run(t, exit, before)
	if verdict != nil {
		t.Fatalf("the exit did not pass the message: %v", verdict)
	}
	if got, want := m.AppendJSON(nil), parse(t, after).AppendJSON(nil); string(got) != string(want) {
		t.Errorf("\ngot  %s\nwant %s", got, want)
	}
}

func parse(t testing.TB, json string) *message.Message {
	t.Helper()
	m, err := message.ParseJSON([]byte(json))
	if err != nil {
		t.Fatal(err)
	}
	return &m
}
