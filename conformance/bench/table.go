package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

func printRow(w io.Writer, cells ...string) { fmt.Fprintln(w, "|", strings.Join(cells, " | "), "|") }

func printHead(w io.Writer, names ...string) {
	fmt.Fprintln(w)
	printRow(w, names...)
	fmt.Fprintln(w, strings.Repeat("|---", len(names))+"|")
}

// figure shows about three digits, and nothing for what was not measured.
func figure(x float64) string {
	switch {
	case x == 0:
		return ""
	case x < 10:
		return fmt.Sprintf("%.2f", x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}

// printComparisons lists the misses first.
func printComparisons(w io.Writer, all []comparison) {
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b comparison) int { return cmp.Compare(a.verdict, b.verdict) })
	var count [unjudged + 1]int
	for _, c := range all {
		count[c.verdict]++
	}
	fmt.Fprintf(w, "\nTargets: %d missed, %d near enough, %d met.\n", count[missed], count[nearEnough], count[met])
	printHead(w, "Cell", "Measure", "crossmq", "Against", "Theirs", "Ratio", "Target", "Verdict", "Note")
	for _, c := range all {
		ratio, target := "", ""
		if c.theirs > 0 {
			ratio = fmt.Sprintf("%.2f", c.ratio())
		}
		if c.bound > 0 {
			target = fmt.Sprint(map[bool]string{false: "≤ ", true: "≥ "}[c.atLeast], c.bound)
		}
		printRow(w, "`"+c.subject+"`", c.measure, figure(c.ours), c.rival, figure(c.theirs), ratio, target, c.verdict.String(), c.note)
	}
}

func printTurns(w io.Writer, outcomes []outcome) {
	printHead(w, "Cell", "Bridge", "Messages", "CPU µs/msg (range)", rateMeasure, p99Measure, memoryMeasure, "Order", "Headers", "Duplicates")
	for _, o := range outcomes {
		for _, t := range o.turns {
			if t.failure != nil {
				printRow(w, "`"+o.name+"`", t.name, "**failed**: "+firstLine(t.failure), "", "", "", "", "", "", "")
				continue
			}
			cost, order := "", "kept"
			if t.cost > 0 {
				cost = fmt.Sprintf("%s (%s–%s)", figure(t.cost), figure(t.least), figure(t.most))
			}
			if t.late > 0 {
				order = fmt.Sprintf("%.2g%% late", 100*float64(t.late)/float64(t.messages))
			}
			printRow(w, "`"+o.name+"`", t.name, fmt.Sprint(t.messages), cost, figure(t.rate), figure(t.p99), figure(t.peakMiB),
				order, fmt.Sprintf("%d of %d", t.headers, o.properties), fmt.Sprint(t.duplicates))
		}
	}
}
