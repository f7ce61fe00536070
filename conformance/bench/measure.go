package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// result is one run.
type result struct {
	tally
	cpu, elapsed time.Duration
	peakMiB      float64
}

func (r result) rate() float64 { return float64(r.messages) / r.elapsed.Seconds() }

// cost is the CPU time of one message, in microseconds.
func (r result) cost() float64 { return float64(r.cpu.Nanoseconds()) / 1e3 / float64(r.messages) }

// measure pauses a connected bridge, loads n messages, and times it from its resumption.
func measure(ctx context.Context, b bridge, p pair, n int) (r result, err error) {
	err = withTrial(ctx, b, p, p, n, func(ctx context.Context, t *trial) error {
		if err := t.connect(ctx); err != nil {
			return err
		}
		if err := t.pileUp(ctx, n); err != nil {
			return err
		}
		r, err = t.drain(ctx, t.resume)
		return err
	})
	return r, err
}

// pileUp pauses the bridge, and loads n messages for it to find when it resumes.
func (t *trial) pileUp(ctx context.Context, n int) error {
	return errors.Join(t.process.Signal(syscall.SIGSTOP), t.from.load(ctx, t.in, 1, n))
}

func (t *trial) resume() error { return t.process.Signal(syscall.SIGCONT) }

// drain calls release, and measures until the last message is verified.
func (t *trial) drain(ctx context.Context, release func() error) (result, error) {
	before, err := t.cpu()
	start := time.Now()
	if err := errors.Join(err, release()); err != nil {
		return result{}, err
	}
	if err := await(ctx, t.verifier.complete); err != nil {
		return result{}, err
	}
	elapsed := time.Since(start)
	after, cpuErr := t.cpu()
	peak, peakErr := t.peakMiB()
	return result{t.verifier.tally, after - before, elapsed, peak}, errors.Join(cpuErr, peakErr)
}

// measureBacklog lets n messages pile up while the target is down, and then brings the target back.
func measureBacklog(ctx context.Context, b bridge, p pair, n int) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	var up atomic.Bool
	var gate sync.WaitGroup
	defer gate.Wait()
	defer listener.Close()
	gate.Go(func() { forwardWhile(&up, listener, lab.Addr(p.to.url)) })
	seen := p
	seen.to.url = strings.Replace(p.to.url, lab.Addr(p.to.url), listener.Addr().String(), 1)

	return withTrial(ctx, b, p, seen, n, func(ctx context.Context, t *trial) error {
		const settle = 3 * time.Second // to subscribe, and later to read ahead as far as it will
		if err := errors.Join(await(ctx, time.After(settle)), p.from.load(ctx, t.in, 1, n), await(ctx, time.After(settle))); err != nil {
			return err
		}
		down, err := t.peakMiB()
		if err != nil {
			return err
		}
		r, err := t.drain(ctx, func() error { up.Store(true); return nil })
		if err != nil {
			return err
		}
		fmt.Printf("\n| Route | Backlog | Peak RSS MiB, target down | Peak RSS MiB, drained | Late | Headers of 8 | Duplicates |\n|---|---|---|---|---|---|---|\n"+
			"| %s | %d | %.0f | %.0f | %d | %d | %d |\n", p, r.messages, down, r.peakMiB, r.late, r.headers, r.duplicates)
		return nil
	})
}

// forwardWhile joins each connection to addr if up is set, and else closes it.
// It returns when the listener and all of its connections have closed.
func forwardWhile(up *atomic.Bool, listener net.Listener, addr string) {
	var copying sync.WaitGroup
	defer copying.Wait()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		var server net.Conn
		if up.Load() {
			server, err = net.Dial("tcp", addr)
		}
		if server == nil || err != nil {
			client.Close()
			continue
		}
		for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
			copying.Go(func() {
				defer ends[0].Close()
				_, _ = io.Copy(ends[0], ends[1]) // the bridge sees and reports a broken connection
			})
		}
	}
}
