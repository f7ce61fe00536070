package main

import (
	"encoding/xml"
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestDefaultCellsCoverTheGrid(t *testing.T) {
	cells, err := selectCells("default")
	if err != nil {
		t.Fatal(err)
	}
	covered := func(what string, by func(cell) bool) {
		if !slices.ContainsFunc(cells, by) {
			t.Errorf("no cell has %s", what)
		}
	}
	for _, from := range sources() {
		covered("the source "+from.String(), func(c cell) bool { return c.from == from })
		covered("the target "+from.String(), func(c cell) bool { return c.to == from || from == end{kafka, true} })
		for _, to := range sources() {
			covered(from.protocol+" to "+to.protocol, func(c cell) bool { return c.name == from.protocol+"-"+to.protocol })
		}
	}
	for _, v := range variations {
		covered(v.name, func(c cell) bool { return strings.HasSuffix(c.name, "+"+v.name) })
	}
}

func TestCellsThatCannotBeAreRefused(t *testing.T) {
	for _, list := range []string{"", "kafka", "kafka-@kafka", "nats-kafka", "kafka-mqtt+once", "mqtt-kafka+fast", "mqtt-kafka+tls+delay", "x*"} {
		if _, err := selectCells(list); err == nil {
			t.Errorf("%q passed", list)
		}
	}
}

func TestVerdicts(t *testing.T) {
	peer := turn{name: "peer", role: translator, cost: 100, rate: 100, peakMiB: 50, p99: 2}
	disorderly := turn{role: translator, cost: 200, rate: 1000, peakMiB: 60, tally: tally{late: 1}}
	for i, test := range []struct {
		cell, measure string
		turns         []turn
		want          verdict
	}{
		{"mqtt-kafka", cpuMeasure, []turn{{cost: 25}, disorderly, peer}, met},
		{"mqtt-kafka", cpuMeasure, []turn{{cost: 33}, disorderly, peer}, nearEnough},
		{"mqtt-kafka", cpuMeasure, []turn{{cost: 40}, peer, {role: floor, cost: 31}}, nearEnough},
		{"mqtt-kafka", cpuMeasure, []turn{{cost: 40}, peer, {role: floor, cost: 30}}, missed},
		{"mqtt-mqtt", ownCPUMeasure, []turn{{cost: 20}, peer, {role: sameKind, cost: 30}}, missed},
		{"mqtt-kafka+tls", cpuMeasure, []turn{{cost: 50}, peer, {role: translator, failure: errors.New("no")}}, met},
		{"mqtt-kafka+tls", cpuMeasure, []turn{{cost: 51}, peer}, missed},
		{"mqtt-mqtt", ownCPUMeasure, []turn{{cost: 20}, peer, {role: sameKind, cost: 30}, {role: floor, cost: 16}}, nearEnough},
		{"cmq-cmq", cpuMeasure, []turn{{cost: 1}}, unjudged},
		{"cmq-cmq", cpuMeasure, []turn{{cost: 1}, {role: floor, cost: 9}}, nearEnough},
		{"cmq-cmq", cpuMeasure, []turn{{cost: 14}, {role: floor, cost: 20}, {role: floor, cost: 10}}, missed},
		{"cmq-cmq", rateMeasure, []turn{{rate: 70}, {role: floor, rate: 100}, {role: ceiling, rate: 200}}, nearEnough},
		{"cmq-cmq", rateMeasure, []turn{{rate: 69}, {role: floor, rate: 50}, {role: floor, rate: 100}, {role: ceiling, rate: 200}}, missed},
		{"mqtt-kafka", cpuMeasure, []turn{{cost: 40}, peer, {role: floor, cost: 31}, {role: franzLoop, cost: 1}}, nearEnough},
		{"cmq-mqtt", rateMeasure, []turn{{rate: 60}, {role: floor, rate: 100}, {role: ceiling, rate: 50}}, missed},
		{"mqtt-kafka", rateMeasure, []turn{{rate: 200}, peer, disorderly, {role: ceiling, rate: 1000}}, met},
		{"mqtt-kafka", rateMeasure, []turn{{rate: 90}, peer, {role: ceiling, rate: 100}}, met},
		{"mqtt-kafka", rateMeasure, []turn{{rate: 199}, peer, {role: ceiling, rate: 1000}}, missed},
		{"mqtt-kafka", rateMeasure, []turn{{rate: 50}, peer, {role: ceiling, rate: 50}}, missed},
		{"mqtt-kafka", rateMeasure, []turn{{rate: 75}, {role: floor, rate: 100}, {role: ceiling, rate: 100}}, missed},
		{"mqtt-kafka+tls", cpuMeasure, []turn{{cost: 55}, peer, {role: floor, cost: 45}}, missed},
		{"mqtt-kafka+tls", cpuMeasure, []turn{{cost: 60}, peer, {role: floor, cost: 55}}, nearEnough},
		{"mqtt-kafka", memoryMeasure, []turn{{peakMiB: 55}, disorderly, peer}, missed},
		{"mqtt-kafka+paced", p99Measure, []turn{{p99: 2.1}, peer}, missed},
		{"kafka-kafka+once", onceMeasure, []turn{{rate: 79}, {role: atLeastOnce, rate: 100}}, missed},
		{"kafka-kafka+once", onceMeasure, []turn{{rate: 79}, {role: atLeastOnce, rate: 100}, {role: floor, rate: 80}}, missed},
		{"mqtt-kafka+once", onceMeasure, []turn{{rate: 50}, {role: atLeastOnce, rate: 100}, {role: floor, rate: 70}}, nearEnough},
		{"mqtt-kafka+once", onceMeasure, []turn{{rate: 48}, {role: atLeastOnce, rate: 100}, {role: floor, rate: 70}}, missed},
		{"mqtt-kafka", "Delivery", []turn{{failure: errors.New("no")}, peer}, missed},
	} {
		c, err := parseCell(test.cell)
		all := outcome{c, test.turns}.judge()
		at := slices.IndexFunc(all, func(c comparison) bool { return c.measure == test.measure })
		if err != nil || at < 0 || all[at].verdict != test.want {
			t.Errorf("case %d: want %q, got %+v, %v", i, test.want, all, err)
		}
	}
}

func TestReportHasMissesFirstAndASoundChart(t *testing.T) {
	all := []comparison{
		comparison{subject: "good", measure: cpuMeasure, rival: "A & B", ours: 1, theirs: 4, bound: 0.5}.judged(),
		comparison{subject: "bad", measure: cpuMeasure, ours: 3, theirs: 4, bound: 0.5}.judged(),
	}
	var table strings.Builder
	printComparisons(&table, all)
	if _, rest, _ := strings.Cut(table.String(), "`bad`"); !strings.Contains(rest, "`good`") {
		t.Error(table.String())
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(chart(all)), &svg); err != nil || !slices.Contains(svg.Texts, "0.25 of A & B") {
		t.Error(err, svg.Texts)
	}
}
