package main

import (
	"fmt"
	"slices"
)

// verdict says how a figure stands to its target. The worse come first.
type verdict int

const (
	missed     verdict = iota
	nearEnough         // short of the aim, but within the least that is accepted
	met
	unjudged
)

func (v verdict) String() string { return [...]string{"**missed**", "near enough", "met", ""}[v] }

// The measures that have targets.
const (
	cpuMeasure    = "CPU µs/msg"
	ownCPUMeasure = "CPU µs/msg, one protocol"
	rateMeasure   = "Messages/s"
	onceMeasure   = "Messages/s, exactly once"
	p99Measure    = "p99 ms"
	memoryMeasure = "Peak MiB"
)

// comparison holds one of crossmq's figures against a rival's.
type comparison struct {
	subject, measure, rival string
	ours, theirs            float64
	bound                   float64 // on the ratio
	atLeast                 bool
	verdict                 verdict
	note                    string
}

func (c comparison) ratio() float64 { return c.ours / c.theirs }

func (c comparison) judged() comparison {
	if c.verdict = missed; c.atLeast && c.ratio() >= c.bound || !c.atLeast && c.ratio() <= c.bound {
		c.verdict = met
	}
	return c
}

// best returns the turn with the lowest figure among those that worked and have one of the roles.
func (o outcome) best(figure func(turn) float64, roles ...role) (best turn, found bool) {
	for _, t := range o.turns {
		if t.failure == nil && slices.Contains(roles, t.role) && (!found || figure(t) < figure(best)) {
			best, found = t, true
		}
	}
	return best, found
}

// judge holds a cell against every target that applies to it.
func (o outcome) judge() (all []comparison) {
	ours := o.turns[0]
	if ours.failure != nil {
		return []comparison{{subject: o.name, measure: "Delivery", note: firstLine(ours.failure)}}
	}
	against := func(measure string, figure func(turn) float64, bound float64, roles ...role) (comparison, bool) {
		rival, found := o.best(figure, roles...)
		return comparison{subject: o.name, measure: measure, rival: rival.name, ours: figure(ours), theirs: figure(rival), bound: bound}.judged(), found
	}
	add := func(c comparison, found bool) {
		if found {
			all = append(all, c)
		}
	}
	cost := func(t turn) float64 { return t.cost }
	onCPU, found := against(cpuMeasure, cost, 0.5, translator, sameKind)
	if c, translated := against(cpuMeasure, cost, 0.25, translator); translated && o.plain() {
		if onCPU = c; c.verdict == missed && c.ratio() <= 1.0/3 {
			onCPU.verdict, onCPU.note = nearEnough, "within a third"
		}
		add(against(ownCPUMeasure, cost, 0.5, sameKind))
	}
	if bare, ran := against("", cost, 1.3, floor); ran && found {
		if onCPU.note = fmt.Sprintf("%.2f of the bare loop", bare.ratio()); onCPU.verdict == missed && bare.verdict == met {
			onCPU.verdict = nearEnough
		}
	}
	if !found {
		onCPU = comparison{subject: o.name, measure: cpuMeasure, ours: ours.cost, verdict: unjudged, note: "no peer ran"}
		if o.has(native) {
			onCPU.note = "no peer speaks the native protocol"
		}
	}
	add(onCPU, true)
	if o.paced {
		add(against(p99Measure, func(t turn) float64 { return t.p99 }, 1, translator, sameKind))
	} else {
		add(o.judgeRate())
	}
	add(against(memoryMeasure, func(t turn) float64 { return t.peakMiB }, 1, translator))
	usual, found := against(onceMeasure, func(t turn) float64 { return t.rate }, 0.8, atLeastOnce)
	usual.atLeast = true
	add(usual.judged(), found)
	return all
}

// judgeRate wants twice the fastest peer that kept order, or 85% of the rate with no bridge. It shows the nearer of the two.
func (o outcome) judgeRate() (nearer comparison, found bool) {
	inOrder := o
	inOrder.turns = slices.DeleteFunc(slices.Clone(o.turns), func(t turn) bool { return t.late > 0 })
	for _, way := range []struct {
		bound float64
		roles []role
	}{{2, []role{translator, sameKind}}, {0.85, []role{ceiling}}} {
		rival, ran := inOrder.best(func(t turn) float64 { return -t.rate }, way.roles...)
		if !ran {
			continue
		}
		c := comparison{subject: o.name, measure: rateMeasure, rival: rival.name, ours: o.turns[0].rate, theirs: rival.rate, bound: way.bound, atLeast: true}.judged()
		if found {
			if c.ratio()/c.bound < nearer.ratio()/nearer.bound {
				c, nearer = nearer, c
			}
			c.note = fmt.Sprintf("%.2f of %s", nearer.ratio(), nearer.rival)
		}
		nearer, found = c, true
	}
	return nearer, found
}
