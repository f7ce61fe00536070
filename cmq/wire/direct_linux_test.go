package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"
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

func TestDirectWritesMoreThanTheSocketHolds(t *testing.T) {
	near, far := socketPair(t)
	sent, written := bytes.Repeat([]byte("0123456"), 2<<20), make(chan error)
	go func() {
		err := direct(near).write(slices.Collect(slices.Chunk(sent, 5000))) // more parts than one call takes
		written <- errors.Join(err, near.Close())
	}()
	got, err := io.ReadAll(direct(far))
	if err = errors.Join(err, <-written); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("read %d bytes of %d: %v", len(got), len(sent), err)
	}
}

func TestDirectFailsAsTheConnectionWould(t *testing.T) {
	near, far := socketPair(t)
	socket, room := direct(near), make([]byte, 1)
	_ = near.SetReadDeadline(time.Now().Add(time.Millisecond))
	if _, err := socket.Read(room); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	_, _, _ = near.SetReadDeadline(time.Time{}), far.(*net.TCPConn).SetLinger(0), far.Close()
	if _, err := socket.Read(room); !errors.As(err, new(*net.OpError)) {
		t.Errorf("after a reset: %v", err)
	}
	_ = near.Close()
	if err := socket.write(net.Buffers{room}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
