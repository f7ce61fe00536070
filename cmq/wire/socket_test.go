package wire

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
)

func socketPair(t *testing.T) (near, far net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		far, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// The sizes lie about the writer's and the reader's thresholds. A large payload before a large tail makes an empty part.
func TestFramesOfMixedSizesCrossASocket(t *testing.T) {
	near, far := socketPair(t)
	sizes := []int{0, 1, 4 << 10, 4<<10 + 1, 16 << 10, 32<<10 - HeaderSize, 32<<10 - HeaderSize + 1, MaxPayload / 2}
	source := rand.NewChaCha8([32]byte{})
	random, data := rand.New(source), make([]byte, MaxPayload)
	_, _ = source.Read(data)
	part := func() []byte { return data[random.IntN(MaxPayload/2):][:sizes[random.IntN(len(sizes))]] }
	frames, written := make([]Frame, 600), make(chan error, 1)
	for i := range frames {
		frames[i] = Frame{Type: TypeSegment, Payload: part(), Tail: part()}
	}
	go func() { written <- NewWriter(near).Write(frames...) }()
	reader := NewReader(far)
	reader.Begin(t.Context(), DefaultTerms(), nil)
	for i, sent := range frames {
		if got, err := reader.Next(); err != nil || !bytes.Equal(got.Payload, slices.Concat(sent.Payload, sent.Tail)) {
			t.Fatalf("frame %d came as %d bytes: %v", i, len(got.Payload), err)
		}
	}
	if err := <-written; err != nil {
		t.Fatal(err)
	}
}
