package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

func briefly(violations []judge.Violation) (text string) {
	for _, v := range violations {
		text += fmt.Sprintf(" %s:%d", v.Kind, v.Count)
	}
	return text
}

func (t *trial) passed() bool {
	if t.expected != "" {
		return t.err == nil && t.shows(t.expected)
	}
	return t.err == nil && len(t.judge.Violations()) == 0
}

func (t *trial) verdict() string {
	switch found := briefly(t.judge.Violations()); {
	case t.err != nil:
		return "NOT FINISHED" + found
	case t.expected != "" && t.passed():
		return "caught" + found
	case t.expected != "":
		return "NOT CAUGHT" + found
	case t.passed():
		return "ok"
	default:
		return "VIOLATED" + found
	}
}

// tidy deletes the data of a trial that passed. Its logs stay.
func (t *trial) tidy() {
	data, _ := filepath.Glob(filepath.Join(t.dir, "*.data*"))
	if files, _ := filepath.Glob(filepath.Join(t.dir, "*.jsonl")); t.passed() {
		for _, path := range append(data, files...) {
			_ = os.RemoveAll(path)
		}
	}
}

// report prints the run's tables, and returns an error if a trial failed.
func (s *suite) report(w io.Writer, trials []*trial, took time.Duration) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(name string, r result, tally judge.Tally, verdict string) {
		faults := 0
		for _, n := range r.struck {
			faults += n
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%.1f s\t%d MiB\t%d\t%d\t%s\n", name, faults, tally.Acked, tally.Repeats, tally.DeadLetters,
			tally.Excused, r.worst.Seconds(), r.peak.MemoryKiB>>10, r.peak.Goroutines, r.peak.Descriptors, verdict)
	}
	fmt.Fprintln(table, "\nScenario\tFaults\tMessages\tRepeats\tDead letters\tDestroyed\tWorst recovery\tPeak memory\tGoroutines\tDescriptors\tResult")
	total, sum := result{struck: map[string]int{}, withReload: map[string]int{}}, judge.Tally{}
	var failed []*trial
	for _, t := range trials {
		tally := t.judge.Tally()
		row(filepath.Base(t.dir), t.result, tally, t.verdict())
		for name, n := range t.struck {
			total.struck[name] += n
			total.withReload[name] += t.withReload[name]
		}
		total.worst, total.peak = max(total.worst, t.worst), total.peak.Max(t.peak)
		sum.Acked, sum.Repeats, sum.DeadLetters, sum.Excused = sum.Acked+tally.Acked, sum.Repeats+tally.Repeats, sum.DeadLetters+tally.DeadLetters, sum.Excused+tally.Excused
		if !t.passed() {
			failed = append(failed, t)
		}
	}
	row("All", total, sum, fmt.Sprintf("%d of %d passed in %s", len(trials)-len(failed), len(trials), took.Round(time.Second)))

	fmt.Fprintln(table, "\nFault\tTimes\tWith a reload")
	for _, name := range slices.Sorted(maps.Keys(total.struck)) {
		fmt.Fprintf(table, "%s\t%d\t%d\n", name, total.struck[name], total.withReload[name])
	}
	fmt.Fprintf(table, "(reloads that a kill or a stop cut short)\t%d\n", s.cutShort.Load())
	fmt.Fprintf(table, "(losses of power that changed a file)\t%d\n", s.discards.Load())
	if s.soak > 0 {
		fmt.Fprintln(table, "\nFirst half, second half\tResident, KiB\tLive heap, KiB\tGoroutines\tDescriptors")
		for _, t := range trials {
			fmt.Fprintf(table, "%s\t%d, %d\t%d, %d\t%d, %d\t%d, %d\n", t.name(),
				t.early.MemoryKiB, t.late.MemoryKiB, t.early.LiveKiB, t.late.LiveKiB,
				t.early.Goroutines, t.late.Goroutines, t.early.Descriptors, t.late.Descriptors)
		}
	}
	err := table.Flush()
	for _, t := range failed {
		t.explain(w)
	}
	if len(failed) > 0 {
		return errors.Join(err, fmt.Errorf("%d failed; for the same faults again, add -seed %d to the same flags", len(failed), s.seed))
	}
	return err
}

// explain prints what went wrong, and the faults that led there.
func (t *trial) explain(w io.Writer) {
	fmt.Fprintf(w, "\n%s: %s (seed %d). Its logs and whole history are in %s\n", filepath.Base(t.dir), t.verdict(), t.seed, t.dir)
	if t.err != nil {
		fmt.Fprintf(w, "  %v\n", t.err)
	}
	for _, v := range t.judge.Violations() {
		fmt.Fprintf(w, "  %s, %d times: %s\n", v.Kind, v.Count, strings.Join(v.Examples, "; "))
	}
	history, _ := os.ReadFile(filepath.Join(t.dir, "history"))
	var faults []string
	for line := range strings.Lines(string(history)) {
		if fields := strings.Fields(line); len(fields) == 2 && !strings.Contains(line, "  ") {
			faults = append(faults, strings.Join(fields, " "))
		}
	}
	fmt.Fprintf(w, "  faults: %s\n", strings.Join(faults, ", "))
}
