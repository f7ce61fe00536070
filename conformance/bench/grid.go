package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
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
	entries := []entry{{g.crossmq, c, n}}
	if c.once {
		usual := entries[0]
		usual.cell.once, usual.name, usual.role = false, "crossmq, at least once", atLeastOnce
		entries = append(entries, usual)
	}
	var unmade []turn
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
			unmade = append(unmade, summarize(b, nil, err))
			continue
		}
		g.made[i] = b
		share := n
		if !c.paced && (c.routes == 1 || b.role != translator) { // with many routes, memory follows the backlog
			share = max(min(n, 20), n/p.slowness(c))
		}
		entries = append(entries, entry{b, c.forPeer(b), share})
	}
	turns := append(g.alternate(ctx, entries...), unmade...)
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
			t = g.alternate(ctx, entry{bridge{name: "No bridge", role: ceiling}, direct, direct.messages(g.messages)})[0]
			g.unbridged[direct] = t
		}
		if i == 0 || t.rate < slower.rate {
			slower = t
		}
	}
	return slower
}

// alternate has the entries take one round each in turn, so that a slow spell of the machine or a broker falls on all.
func (g *grid) alternate(ctx context.Context, entries ...entry) (turns []turn) {
	const fullRound = 600 * time.Millisecond
	most := 2*g.repeats - 1
	rounds, failures := make([][]result, len(entries)), make([]error, len(entries))
	next, stop := make([]func() (result, bool), len(entries)), make([]func(), len(entries))
	for i, e := range entries {
		profiles := ""
		if e.role == subject {
			profiles = g.profiles
		}
		next[i], stop[i] = iter.Pull(e.rounds(ctx, g.lab, most, profiles, func(err error) { failures[i] = err }))
	}
	var timed time.Duration
	// Short rounds stray most, and so does p99, so they get more.
	strays := func() bool { return entries[0].cell.paced || timed < time.Duration(g.repeats*len(entries))*fullRound }
	for n := 0; n < g.repeats || n < most && strays(); n++ {
		for i := range entries {
			if r, ran := next[i](); ran {
				rounds[i], timed = append(rounds[i], r), timed+r.elapsed
			}
		}
	}
	for i, e := range entries {
		stop[i]()
		turns = append(turns, g.conclude(e, rounds[i], failures[i]))
	}
	return turns
}

func (g *grid) conclude(e entry, rounds []result, err error) turn {
	t := summarize(e.bridge, rounds, err)
	if err == nil && (e.role <= atLeastOnce || e.role == floor || e.role == franzLoop) {
		t.failure = t.intact(e.cell.shape, e.n*len(rounds))
	}
	fmt.Fprintf(os.Stderr, "%s %-26s %-22s %8.1f µs %8.0f/s  (%d rounds)\n", time.Now().Format(time.TimeOnly), e.cell.name, e.name, t.cost, t.rate, len(rounds))
	if t.failure != nil {
		fmt.Fprintln(os.Stderr, t.failure)
		g.failures = append(g.failures, fmt.Errorf("%s, %s: %s", e.cell.name, e.name, firstLine(t.failure)))
	}
	return t
}

func (g *grid) err() error { return errors.Join(g.failures...) }

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
