package main

import (
	"bytes"
	"testing"

	"github.com/crossmq/crossmq/exits/exitstest"
)

func TestZstd(t *testing.T) {
	const limit = 1 << 20
	exit := newExit(limit)
	exitstest.Start(t, exit, "")
	for _, size := range []int{0, 1, limit, limit + 1} {
		data := bytes.Repeat([]byte{'x'}, size)
		sent, err := exit.Send(data)
		if err != nil || len(sent) > 1000 || !bytes.HasPrefix(sent, []byte("\x28\xb5\x2f\xfd")) {
			t.Fatalf("%d bytes became %d, %v", size, len(sent), err)
		}
		if got, err := exit.Receive(sent); (err == nil && bytes.Equal(got, data)) != (size <= limit) {
			t.Errorf("%d bytes came back as %d, %v", size, len(got), err)
		}
	}
	if _, err := exit.Receive([]byte("not compressed")); err == nil {
		t.Error("plain bytes passed")
	}
}
