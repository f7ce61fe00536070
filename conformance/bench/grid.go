package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// turn is how one bridge did in a cell: the medians of its rounds, but the worst memory, order and headers.
type turn struct {
	name               string
	role               role
	cost, least, most  float64 // CPU µs per message
	rate, p99, peakMiB float64
	tally              // with the messages of all rounds
	failure            error
}

func summarize(b bridge, rounds []result, failure error) turn {
	t := turn{name: b.name, role: b.role, failure: failure}
	if failure != nil {
		return t
	}
	costs := sorted(rounds, result.cost)
	t.cost, t.least, t.most = median(costs), costs[0], costs[len(costs)-1]
	t.rate, t.p99 = median(sorted(rounds, result.rate)), median(sorted(rounds, func(r result) float64 { return r.p99 }))
	t.headers = rounds[0].headers
	for _, r := range rounds {
		t.peakMiB = max(t.peakMiB, r.peakMiB)
		t.tally = tally{t.messages + r.messages, t.duplicates + r.duplicates, t.late + r.late, min(t.headers, r.headers)}
	}
	return t
}

// outcome is a cell's turns. The first is crossmq's.
type outcome struct {
	cell
	turns []turn
}

// grid gives the bridges their turns.
type grid struct {
	options
	lab       *lab.Lab
	crossmq   bridge
	peers     []peer
	made      map[int]bridge // by index in peers
	unbridged map[cell]turn  // many cells share a broker
	failures  []error
}

// run goes on past a turn that fails, so that a long run is not lost to one. Only the end of ctx stops it.
func (g *grid) run(ctx context.Context, cells []cell) (outcomes []outcome) {
	g.peers, g.made, g.unbridged = peers(), map[int]bridge{}, map[cell]turn{}
	for _, c := range cells {
		o := outcome{c, g.runCell(ctx, c)}
		if ctx.Err() != nil {
			break
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func (g *grid) runCell(ctx context.Context, c cell) []turn {
	n := c.messages(g.messages)
	if c.has(kafka) {
		// The first turn is slower, whoever takes it: the broker compiles code and fills its page cache.
		// A failure shows again in the turn that counts.
		_, _ = measure(ctx, g.lab, g.crossmq, c, n, g.repeats, "")
	}
	turns := []turn{g.take(ctx, g.crossmq, c, n)}
	if c.once {
		usual, b := c, g.crossmq
		usual.once, b.name, b.role = false, "crossmq, at least once", atLeastOnce
		turns = append(turns, g.take(ctx, b, usual, n))
	}
	for i, p := range g.peers {
		if !p.runsIn(c, g.peerList) {
			continue
		}
		b, err := g.made[i], error(nil)
		if b.name == "" {
			b, err = p.make(ctx, g.lab, g.options)
		}
		if err != nil {
			g.failures = append(g.failures, fmt.Errorf("%s: %w", p.key, err))
			turns = append(turns, summarize(b, nil, err))
			continue
		}
		g.made[i] = b
		share := n
		if !c.paced {
			share = max(min(n, 20), n/p.slowness(c))
		}
		turns = append(turns, g.take(ctx, b, c.forPeer(b), share))
	}
	if g.peerList != "none" && !c.paced {
		turns = append(turns, g.withNoBridge(ctx, c))
	}
	return turns
}

// withNoBridge is the slower of two rates: our client's from the source's broker, and from client to client through the
// target's. It has no TLS and no delay, and its reader need not acknowledge. Each rate is measured once for all the cells
// that share it. For the native protocol the broker is a crossmq.
func (g *grid) withNoBridge(ctx context.Context, c cell) (slower turn) {
	for i, protocol := range []string{c.from.protocol, c.to.protocol} {
		e := end{protocol: protocol}
		direct := cell{name: protocol, from: e, to: e, shape: c.forPeer(bridge{}).shape, live: c.live || i == 1}
		t, known := g.unbridged[direct]
		if !known {
			t = g.take(ctx, bridge{name: "No bridge", role: ceiling}, direct, direct.messages(g.messages))
			g.unbridged[direct] = t
		}
		if i == 0 || t.rate < slower.rate {
			slower = t
		}
	}
	return slower
}

func (g *grid) take(ctx context.Context, b bridge, c cell, n int) turn {
	if ctx.Err() != nil {
		return summarize(b, nil, ctx.Err())
	}
	start, profiles := time.Now(), ""
	if b.role == subject {
		profiles = g.profiles
	}
	rounds, err := measure(ctx, g.lab, b, c, n, g.repeats, profiles)
	t := summarize(b, rounds, err)
	if err == nil && (b.role <= atLeastOnce || b.role == floor || b.role == franzLoop) {
		t.failure = t.intact(c.shape, n*g.repeats)
	}
	fmt.Fprintf(os.Stderr, "%-26s %-22s %8.1f µs %8.0f/s  (%.1f s)\n", c.name, b.name, t.cost, t.rate, time.Since(start).Seconds())
	if t.failure != nil {
		fmt.Fprintln(os.Stderr, t.failure)
		g.failures = append(g.failures, fmt.Errorf("%s, %s: %s", c.name, b.name, firstLine(t.failure)))
	}
	return t
}

func (g *grid) err() error { return errors.Join(g.failures...) }

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
