package main

import (
	"fmt"
	"slices"
)

const tableHead = `| Route | Bridge | Messages | CPU µs/msg (range) | CPU ÷ Bento's | msgs/s | Peak RSS MiB | Order | Headers of 8 | Duplicates |
|---|---|---|---|---|---|---|---|---|---|
`

// printRows shows medians, but the worst run's memory, order, headers and duplicates.
func printRows(p pair, bridges []bridge, results [][]result) {
	for i, runs := range results {
		costs, last := sorted(runs, result.cost), len(runs)-1
		ratio, order := "", "kept"
		if i == 0 && len(results) > 1 {
			ratio = fmt.Sprintf("%.2f", median(costs)/median(sorted(results[1], result.cost)))
		}
		if late := sorted(runs, func(r result) float64 { return float64(r.late) / float64(r.messages) })[last]; late > 0 {
			order = fmt.Sprintf("no, %.2g%% late", 100*late)
		}
		fmt.Printf("| %s | %s | %d | %.1f (%.1f–%.1f) | %s | %.0f | %.0f | %s | %.0f | %.0f |\n",
			p, bridges[i].name, runs[0].messages, median(costs), costs[0], costs[last], ratio,
			median(sorted(runs, result.rate)),
			sorted(runs, func(r result) float64 { return r.peakMiB })[last],
			order,
			sorted(runs, func(r result) float64 { return float64(r.headers) })[0],
			sorted(runs, func(r result) float64 { return float64(r.duplicates) })[last])
	}
}

func sorted[Run any](runs []Run, figure func(Run) float64) []float64 {
	var figures []float64
	for _, r := range runs {
		figures = append(figures, figure(r))
	}
	slices.Sort(figures)
	return figures
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
