package main

import (
	"fmt"
	"slices"
	"strings"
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
	onCPU, found := against(cpuMeasure, cost, 0.5, translator, sameKind)
	if c, translated := against(cpuMeasure, cost, 0.25, translator); translated && o.plain() {
		if onCPU = c; c.verdict == missed && c.ratio() <= 1.0/3 {
			onCPU.verdict, onCPU.note = nearEnough, "within a third"
		}
		own, found := against(ownCPUMeasure, cost, 0.5, sameKind)
		add(o.besideLoop(own), found)
	}
	if !found {
		onCPU = comparison{subject: o.name, measure: cpuMeasure, ours: ours.cost, verdict: unjudged, note: "no peer ran"}
		if o.has(native) {
			onCPU.note = "no peer speaks the native protocol"
			if _, ran := o.best(cost, floor); ran {
				onCPU.verdict = missed // unless it is near the loop
			}
		}
	}
	add(o.besideLoop(onCPU).noting(o.unlike()), true)
	if o.paced {
		add(against(p99Measure, func(t turn) float64 { return t.p99 }, 1, translator, sameKind))
	} else {
		onRate, found := o.judgeRate()
		add(o.besideLoop(onRate), found)
	}
	add(against(memoryMeasure, func(t turn) float64 { return t.peakMiB }, 1, translator))
	usual, found := against(onceMeasure, func(t turn) float64 { return t.rate }, 0.8, atLeastOnce)
	usual.atLeast = true
	add(o.besideLoop(usual.judged()), found)
	return all
}

func cost(t turn) float64     { return t.cost }
func slowness(t turn) float64 { return -t.rate }

// besideLoop notes how a rate or a CPU time stands to the bare loop's. A miss that is within 30% of it is near enough,
// if the loop shows the target to be out of reach. The CPU time of a plain cell needs no such proof.
func (o outcome) besideLoop(c comparison) comparison {
	figure := cost
	if c.atLeast {
		figure = slowness
	}
	if loop, ran := o.best(figure, floor); ran {
		ratio := figure(o.turns[0]) / figure(loop)
		reached := c
		if reached.ours = loop.cost; c.atLeast {
			reached.ours = loop.rate
		}
		excused := c.measure == cpuMeasure && o.plain() || reached.judged().verdict == missed
		if c.verdict == missed && excused && (c.atLeast && ratio >= 0.7 || !c.atLeast && ratio <= 1.3) {
			c.verdict = nearEnough
		}
		c = c.noting(fmt.Sprintf("%.2f of the bare loop", ratio))
	}
	if loop, ran := o.best(figure, franzLoop); ran {
		c = c.noting(fmt.Sprintf("%.2f of a loop on franz-go", figure(o.turns[0])/figure(loop)))
	}
	return c
}

func (c comparison) noting(note string) comparison {
	c.note = strings.Trim(c.note+"; "+note, "; ")
	return c
}

// unlike says how the others' work differs from crossmq's.
func (c cell) unlike() string {
	switch {
	case c.store:
		return "the peers do not store"
	case c.once:
		return "the peers deliver at least once"
	case c.exit:
		return "Bento's exit is cat, and the loop has none"
	case c.form != asIs:
		return "Bento converts only printable ASCII, in Bloblang"
	}
	return ""
}

// judgeRate wants twice the fastest peer that kept order, or 85% of the rate with no bridge. It shows the nearer of the two.
func (o outcome) judgeRate() (nearer comparison, found bool) {
	inOrder := o
	inOrder.turns = slices.DeleteFunc(slices.Clone(o.turns), func(t turn) bool { return t.late > 0 })
	for _, way := range []struct {
		bound float64
		roles []role
	}{{2, []role{translator, sameKind}}, {0.85, []role{ceiling}}} {
		rival, ran := inOrder.best(slowness, way.roles...)
		if !ran {
			continue
		}
		if other, _ := inOrder.best(slowness, floor, franzLoop, translator, sameKind, atLeastOnce); rival.role == ceiling && other.rate > rival.rate {
			rival.name, rival.rate = "No bridge, as "+other.name+" shows", other.rate // our clients were the limit, not the brokers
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
