package netx_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/netx"
)

// After each burst the peer waits for an answer, so a reader left waiting for more would hang.
func TestEveryBurstIsDelivered(t *testing.T) {
	t.Run("gathering", func(t *testing.T) { deliverBursts(t, netx.Peer{}.DialGathering) })
	t.Run("light", func(t *testing.T) { deliverBursts(t, netx.Peer{}.DialLight) })
	t.Run("beneath TLS", func(t *testing.T) {
		deliverBursts(t, func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := netx.Peer{}.Dial(ctx, address)
			return sipping{netx.Gathering(conn, true)}, err
		})
	})
}

// sipping asks for less than has come.
type sipping struct{ net.Conn }

func (s sipping) Read(p []byte) (int, error) { return s.Conn.Read(p[:min(len(p), 7)]) }

func deliverBursts(t *testing.T, dial func(context.Context, string) (net.Conn, error)) {
	r := rand.New(rand.NewPCG(1, 2))
	bursts := make([]int, 300)
	for i := range bursts {
		bursts[i] = 1 + r.IntN(1<<r.IntN(9))
	}
	address := serve(t, func(conn net.Conn) {
		for i, packets := range bursts {
			for range packets {
				_, _ = conn.Write([]byte{byte(i), byte(i)})
			}
			_, _ = conn.Read(make([]byte, 1))
		}
		_, _ = conn.Read(make([]byte, 1))
	})
	conn, err := dial(t.Context(), address)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	buffer := make([]byte, 4096)
	for i, packets := range bursts {
		n, err := io.ReadAtLeast(conn, buffer, 2*packets)
		must(t, err)
		if !bytes.Equal(buffer[:n], bytes.Repeat([]byte{byte(i)}, 2*packets)) {
			t.Fatalf("burst %d differs", i)
		}
		_, err = conn.Write([]byte{0})
		must(t, err)
	}
	must(t, conn.SetDeadline(time.Now().Add(time.Millisecond)))
	if _, err := conn.Read(buffer); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error(err)
	}
}
