// Command bench measures crossmq on the lab's brokers, beside its peers, and prints Markdown. $BENTO names Bento's
// binary. It needs Linux. See docs/performance.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

const allSections = "grid,ccsid,backlog,idle,native,requests,operations,commands,records,micro"

type options struct {
	sections, cells, peerList    string
	profiles, chart, backlogCell string
	repeats, messages, backlog   int
	native, requests, operations int
	binary                       string
	list                         bool
}

func main() {
	var o options
	flag.StringVar(&o.sections, "sections", "", "what to run, of "+allSections+" (default: all, or with -cells the grid)")
	flag.StringVar(&o.cells, "cells", "", "the grid's cells: names such as @mqtt-kafka+tls, patterns with *, default or all")
	flag.BoolVar(&o.list, "list", false, "print the names of the cells, and run nothing")
	flag.StringVar(&o.peerList, "peers", "default", "default, all, none, or some of bento,camel,mosquitto,rabbitmq,bare")
	flag.IntVar(&o.repeats, "repeats", 3, "the fewest rounds of each bridge in each cell")
	flag.IntVar(&o.messages, "messages", 20_000, "messages in a plain round; kafka-kafka and cmq-cmq take five times as many")
	flag.StringVar(&o.profiles, "profile", "", "a `folder` in which perf leaves CELL.perf, a CPU profile of crossmq")
	flag.StringVar(&o.chart, "chart", "bin/performance.svg", "the chart's `file`; paths start at the top of the checkout")
	flag.StringVar(&o.binary, "binary", "", "the `file` of the crossmq to measure (default: one built from the checkout)")
	flag.IntVar(&o.backlog, "backlog", 1_000_000, "messages in the memory test")
	flag.StringVar(&o.backlogCell, "backlog-cell", "kafka-kafka", "the cell of the memory test")
	flag.IntVar(&o.native, "native", 1_000_000, "messages in a run of the native protocol beside nats-server")
	flag.IntVar(&o.requests, "requests", 50_000, "requests in a run of request and reply")
	flag.IntVar(&o.operations, "operations", 7, "rounds that measure the cost of metrics and taps, and a sidecar's memory and start")
	flag.Parse()
	if o.cells != "" {
		o.sections = cmp.Or(o.sections, "grid")
	}
	o.sections, o.cells = cmp.Or(o.sections, allSections), cmp.Or(o.cells, "default")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) check() error {
	if min(o.repeats, o.messages, o.backlog, o.native, o.requests, o.operations) < 1 {
		return errors.New("every number must be at least 1; -sections leaves a part out")
	}
	for _, list := range [][2]string{{o.sections, allSections}, {o.peerList, "default,all,none,bento,camel,mosquitto,rabbitmq,bare"}} {
		for word := range strings.SplitSeq(list[0], ",") {
			if !listed(list[1], word) {
				return fmt.Errorf("%q is not one of %s", word, list[1])
			}
		}
	}
	return nil
}

func listed(list, word string) bool { return slices.Contains(strings.Split(list, ","), word) }

func run(ctx context.Context, o options) error {
	cells, cellsErr := selectCells(o.cells)
	backlogCell, backlogErr := parseCell(o.backlogCell)
	root, rootErr := lab.Root()
	if err := errors.Join(o.check(), cellsErr, backlogErr, rootErr); err != nil {
		return err
	}
	if o.list {
		for _, c := range cells {
			fmt.Println(c.name)
		}
		return nil
	}
	for _, path := range []*string{&o.chart, &o.profiles, &o.binary} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(root, *path)
		}
	}
	l, err := lab.Open()
	if err != nil {
		return err
	}
	binary := o.binary
	if binary == "" {
		if binary, err = lab.Binary(); err != nil {
			return err
		}
	}
	bridges := []bridge{crossmq(binary)}
	if os.Getenv("BENTO") == "" {
		fmt.Fprintln(os.Stderr, "BENTO names no binary, so Bento is left out.")
	} else if o.peerList != "none" {
		bridges = append(bridges, bento(batched))
	}
	fmt.Printf("%s, %d cores. Medians of %d rounds or more.\n", runtime.Version(), runtime.NumCPU(), o.repeats)

	var failures []error
	section := func(name string, measure func() error) {
		if start := time.Now(); listed(o.sections, name) && ctx.Err() == nil {
			if err := measure(); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", name, err))
			}
			fmt.Fprintf(os.Stderr, "%s took %v\n", name, time.Since(start).Round(time.Second))
		}
	}
	var outcomes []outcome
	var comparisons []comparison
	section("grid", func() error {
		g := grid{options: o, lab: l, crossmq: bridges[0]}
		outcomes = g.run(ctx, cells)
		for _, outcome := range outcomes {
			comparisons = append(comparisons, outcome.judge()...)
		}
		if svg := chart(comparisons); svg != "" && o.chart != "" {
			return errors.Join(g.err(), os.MkdirAll(filepath.Dir(o.chart), 0o755), os.WriteFile(o.chart, []byte(svg), 0o644))
		}
		return g.err()
	})
	section("ccsid", func() error {
		more, err := compareConverters(ctx, binary, o.repeats)
		comparisons = append(comparisons, more...)
		return err
	})
	if len(comparisons) > 0 {
		printComparisons(os.Stdout, comparisons)
	}
	if len(outcomes) > 0 {
		printTurns(os.Stdout, outcomes)
	}
	section("backlog", func() error { return measureBacklog(ctx, l, bridges[0], backlogCell, o.backlog) })
	section("idle", func() error { return measureIdle(ctx, l, bridges[0]) })
	section("native", func() error { return compareNative(ctx, binary, o.native, o.repeats) })
	section("requests", func() error { return compareReplies(ctx, l, binary, o.repeats, o.requests) })
	section("operations", func() error { return measureOperations(ctx, l, bridges, o) })
	section("commands", func() error { return measureCommands(ctx, l, binary, o.messages) })
	section("records", func() error { return measureRecords(ctx, binary) })
	section("micro", func() error { return goBenchmarks(ctx, root) })
	return errors.Join(append(failures, ctx.Err())...)
}

func goBenchmarks(ctx context.Context, root string) error {
	fmt.Println("\n```")
	defer fmt.Println("```")
	for _, args := range []string{
		"-bench . -benchmem -benchtime 300ms ./rfh2 ./codec ./codec/copybook ./internal/selector",
		"-bench OpenBacklog -benchtime 3x ./adapters/local",
		"-C conformance -tags lab -bench Exit -benchtime 2s .",
	} {
		cmd := exec.CommandContext(ctx, "go", append(append([]string{"test"}, strings.Fields(args)...), "-p", "1", "-run", "^$")...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = root, os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
	}
	return nil
}
