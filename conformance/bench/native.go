package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// relay is a server between one sender and one receiver, both in this process.
type relay struct {
	name string
	// messages is the size of a run, as a share of -native.
	messages float64
	command  func(ctx context.Context, dir, addr string) (*exec.Cmd, error)
	// connect subscribes got, which is called with each body in order, and returns the sending side.
	connect func(ctx context.Context, addr string, got func(body []byte)) (sender, error)
}

// sender's flush waits for whatever acknowledgements the relay gives, and fails if one is missing.
type sender struct {
	post  func(body []byte) error
	flush func() error
	close func()
}

// compareNative measures crossmq's own protocol beside nats-server, in turns.
func compareNative(ctx context.Context, crossmq string, n, repeats int) error {
	nats, err := build(ctx, "conformance", "github.com/nats-io/nats-server/v2", "nats-server")
	if err != nil {
		return err
	}
	relays := []relay{
		natsCore(nats), nativeRelay("crossmq, acknowledged", crossmq, 1, false, false),
		nativeRelay("crossmq, acknowledged, each with its own id and a property", crossmq, 0.25, false, true),
		jetStream(nats), nativeRelay("crossmq, store: true, synced", crossmq, 0.5, true, false),
	}
	// With the tiny heap of this section alone, NATS's client would spend its time collecting garbage.
	defer runtime.KeepAlive(make([]byte, 40<<20))
	rivals := []int{0, 0, 0, 3, 3}
	fmt.Printf("\nOne sender and one receiver, medians of %d runs. Latency is one way, with one 1 KiB message in flight.\n\n"+
		"| Relay | 256 B msgs/s | ÷ NATS's | 1 KiB msgs/s | ÷ NATS's | p50 µs | p99 µs |\n|---|---|---|---|---|---|---|\n", repeats)
	figures := make([][4][]float64, len(relays))
	// Latency depends on where the kernel happens to put a process's threads, so each round starts each server often.
	const starts = 6
	for turn := range repeats * starts {
		for i, r := range relays {
			messages := 0
			if turn%starts == 0 {
				messages = max(1, int(float64(n)*r.messages))
			}
			run, err := r.measure(ctx, messages)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			for k, figure := range run {
				if figure > 0 {
					figures[i][k] = append(figures[i][k], figure)
				}
			}
		}
	}
	for i, r := range relays {
		of := func(i, k int) float64 { return median(slices.Sorted(slices.Values(figures[i][k]))) }
		fmt.Printf("| %s | %.0f | %.2f | %.0f | %.2f | %.1f | %.0f |\n",
			r.name, of(i, 0), of(i, 0)/of(rivals[i], 0), of(i, 1), of(i, 1)/of(rivals[i], 1), of(i, 2), of(i, 3))
	}
	return nil
}

// measure starts the server afresh, and returns the two rates and the two latencies.
// With n at 0 it measures only the latencies.
func (r relay) measure(ctx context.Context, n int) (figures [4]float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	addr, stop, err := r.start(ctx)
	if err != nil {
		return figures, err
	}
	defer stop()
	l := &loop{arrived: make(chan error, 1), goal: make(chan uint64, 1)}
	if l.sender, err = r.connect(ctx, addr, l.got); err != nil {
		return figures, err
	}
	defer l.close()
	var waits []float64
	body := make([]byte, 1024)
	for start := time.Now(); time.Since(start) < time.Second/2; {
		took, err := l.run(ctx, body, 1)
		if waits = append(waits, float64(took.Nanoseconds())/1e3); err != nil {
			return figures, err
		}
	}
	slices.Sort(waits)
	figures[2], figures[3] = median(waits), waits[len(waits)*99/100]
	if n == 0 {
		return figures, nil
	}
	for i, size := range []int{256, 1024} {
		start := time.Now()
		if _, err := l.run(ctx, body[:size], n); err != nil {
			return figures, err
		}
		figures[i] = float64(n) / time.Since(start).Seconds()
	}
	return figures, nil
}

// start returns once the server accepts connections.
func (r relay) start(ctx context.Context) (addr string, stop func(), err error) {
	if addr, err = unusedAddress(); err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return "", nil, err
	}
	cmd, err := r.command(ctx, dir, addr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop = func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), os.RemoveAll(dir) }
	if err := awaitListener(ctx, "//"+addr); err != nil {
		stop()
		return "", nil, fmt.Errorf("the server did not start: %w", err)
	}
	return addr, stop, nil
}

// loop numbers the bodies that it sends, and checks that each comes back once and in order.
type loop struct {
	sender
	sent    uint64
	goal    chan uint64
	arrived chan error

	// These are the receiver's. at is when the last run arrived.
	received, until uint64
	at              time.Time
}

// run sends n messages, and returns how long the last took to arrive. It then waits for the acknowledgements.
func (l *loop) run(ctx context.Context, body []byte, n int) (time.Duration, error) {
	l.goal <- l.sent + uint64(n)
	start := time.Now()
	for range n {
		l.sent++
		binary.BigEndian.PutUint64(body, l.sent)
		if err := l.post(body); err != nil {
			return 0, err
		}
	}
	select {
	case err := <-l.arrived:
		return l.at.Sub(start), errors.Join(err, l.flush())
	case <-ctx.Done():
		return 0, errors.New("not every message arrived")
	}
}

func (l *loop) got(body []byte) {
	if l.received == l.until {
		select {
		case l.until = <-l.goal:
		default:
		}
	}
	var err error
	if l.received++; binary.BigEndian.Uint64(body) != l.received {
		err = fmt.Errorf("message %d came in place of %d", binary.BigEndian.Uint64(body), l.received)
	}
	if err == nil && l.received == l.until {
		l.at = time.Now()
	}
	if err != nil || l.received == l.until {
		select {
		case l.arrived <- err:
		default:
		}
	}
}
