package netx_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/internal/netx"
)

// piped returns a coalescing connection and its far end, where each Read shows one write.
func piped(t *testing.T) (*netx.Coalescing, net.Conn) {
	near, far := net.Pipe()
	c := netx.Coalesce(near)
	t.Cleanup(func() { _, _ = far.Close(), c.Close() })
	return c, far
}

func write(t *testing.T, c io.Writer, texts ...string) {
	t.Helper()
	for _, text := range texts {
		_, err := io.WriteString(c, text)
		must(t, err)
		synctest.Wait()
	}
}

func nextWrite(t *testing.T, far net.Conn, want string, after time.Duration) {
	t.Helper()
	start, got := time.Now(), make([]byte, 100)
	n, err := far.Read(got)
	must(t, err)
	if string(got[:n]) != want || time.Since(start) != after {
		t.Errorf("%q after %v, want %q after %v", got[:n], time.Since(start), want, after)
	}
}

func TestHoldGathersWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t)
		write(t, c, "free")
		nextWrite(t, far, "free", 0)

		c.Hold()
		write(t, c, "a", "b", "c")
		c.Release()
		nextWrite(t, far, "abc", 0)

		c.Hold()
		for range 2 {
			write(t, c, "never ", "released")
			nextWrite(t, far, "never released", time.Millisecond)
		}
	})
}

func TestCloseFlushesOrGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t)
		c.Hold()
		write(t, c, "last")
		go c.Close()
		if got, err := io.ReadAll(far); string(got) != "last" || err != nil {
			t.Errorf("%q, %v", got, err)
		}
		if _, err := c.Write([]byte("late")); !errors.Is(err, net.ErrClosed) {
			t.Error(err)
		}

		c, _ = piped(t)
		write(t, c, "unread")
		must(t, c.Close())
	})
}

func TestWritesBlockAndThenFailWithThePeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t)
		time.AfterFunc(time.Second, func() { _ = far.Close() })
		var err error
		for queued := 0; err == nil; queued += 1024 {
			if _, err = c.Write(make([]byte, 1024)); queued > 1<<20 {
				t.Fatal("the backlog has no limit")
			}
		}
		if _, err := c.Read(make([]byte, 1)); err == nil {
			t.Error("the reader saw no failure")
		}
	})
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	c, far := piped(t)
	go func() {
		var writers sync.WaitGroup
		for _, packet := range []string{"aaaa", "bbbb", "cccc"} {
			writers.Go(func() {
				for range 5000 {
					_, _ = io.WriteString(c, packet)
				}
			})
		}
		writers.Wait()
		_ = c.Close()
	}()
	got, err := io.ReadAll(far)
	must(t, err)
	for _, packet := range []string{"aaaa", "bbbb", "cccc"} {
		if n := bytes.Count(got, []byte(packet)); n != 5000 {
			t.Errorf("%d of %s", n, packet)
		}
	}
}

// After each burst the peer waits for an answer, so a reader left waiting for more would hang.
func TestGatheringDeliversEveryBurst(t *testing.T) {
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
	conn, err := netx.Peer{}.DialGathering(t.Context(), address)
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
