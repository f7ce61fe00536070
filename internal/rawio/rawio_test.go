package rawio_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/rawio"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func socketPair(t *testing.T) (near, far net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near, far = must(net.Dial("tcp", listener.Addr().String())), must(listener.Accept())
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// There are more parts than one call takes, some of them empty, and more bytes than the socket holds.
func TestEveryByteArrivesInOrder(t *testing.T) {
	for name, pair := range map[string]func(*testing.T) (_, _ net.Conn){
		"socket": socketPair, "ordinary": func(*testing.T) (_, _ net.Conn) { return net.Pipe() },
	} {
		near, far := pair(t)
		source, sent := rand.NewChaCha8([32]byte{}), make([]byte, 24<<20)
		must(source.Read(sent))
		r, rest := rand.New(source), sent
		var parts net.Buffers
		for range 3000 {
			n := r.IntN(1 << r.IntN(16))
			parts, rest = append(parts, rest[:n]), rest[n:]
		}
		written := make(chan error)
		go func() {
			out := rawio.New(near)
			partsErr := out.WriteParts(parts)
			_, err := out.Write(rest)
			written <- errors.Join(partsErr, err, near.Close())
		}()
		got, err := io.ReadAll(rawio.New(far))
		if err = errors.Join(err, <-written); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("%s: %d of %d bytes came, %v", name, len(got), len(sent), err)
		}
	}
}

func TestAStreamFailsAsTheConnectionWould(t *testing.T) {
	near, far := socketPair(t)
	socket, room := rawio.New(near), make([]byte, 1)
	_ = near.SetReadDeadline(time.Now().Add(time.Millisecond))
	if _, err := socket.Read(room); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	_, _, _ = near.SetReadDeadline(time.Time{}), far.(*net.TCPConn).SetLinger(0), far.Close()
	if _, err := socket.Read(room); !errors.As(err, new(*net.OpError)) {
		t.Errorf("after a reset: %v", err)
	}
	_ = near.Close()
	if err := socket.WriteParts(net.Buffers{room}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
