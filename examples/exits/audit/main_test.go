package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/exits/exitstest"
)

func TestAudit(t *testing.T) {
	var trail trail
	exit, path := trail.exit(), filepath.Join(t.TempDir(), "audit.jsonl")
	exitstest.Start(t, exit, path)
	const m = `{"headers": {"JMSMessageID": {"bytes": "0aff"}, "JMSCorrelationID": "two\nlines"}, "text": "abc"}`
	exitstest.Expect(t, exit, m, m)
	const want = `"route":"test","message_id":"ID:0aff","correlation_id":"two\nlines","bytes":3,` +
		`"sha256":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}` + "\n"
	if got, err := os.ReadFile(path); err != nil || !strings.HasSuffix(string(got), want) {
		t.Errorf("got %s, %v", got, err)
	}

	readOnly, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	_, failure := readOnly.WriteString("x")
	defer func(file *os.File) { trail.file = file }(trail.file)
	trail.file = readOnly
	if _, verdict := exitstest.Run(t, exit, m); !errors.Is(verdict, exits.Retry(failure.Error())) {
		t.Errorf("without a trail, the verdict is %v", verdict)
	}
}
