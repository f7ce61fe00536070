package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/conformance/faults/disk"
	"github.com/crossmq/crossmq/conformance/faults/variant"
)

// clockVariable names the file that says by how many seconds a modelled bridge's wall clock is wrong.
const clockVariable = "CROSSMQ_FAULTS_CLOCK"

// wrongClock moves the wall clock of one process, libraries included. As in a real jump, its monotonic clock runs on.
func wrongClock() (variant.Change, error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	dir := filepath.Join(strings.TrimSpace(string(root)), "src", "time")
	const anchor = "\tsec += unixToInternal - minWall\n"
	return variant.Change{
		Name:  "clock",
		Edits: []variant.Edit{{File: filepath.Join(dir, "time.go"), Old: anchor, New: anchor + "\tsec += Skew.Load()\n"}},
		Files: map[string]string{
			filepath.Join(dir, "skew.go"): "package time\nimport \"sync/atomic\"\nvar Skew atomic.Int64\n",
			"cmd/crossmq/skew.go": `package main
import ("os"; "strconv"; "time")
func init() {
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			text, _ := os.ReadFile(os.Getenv("` + clockVariable + `"))
			seconds, _ := strconv.ParseInt(string(text), 10, 64)
			time.Skew.Store(seconds)
		}
	}()
}`,
		},
	}, err
}

// plain is the path of the binary as it is shipped.
func (s *suite) plain() string { return filepath.Join(s.out, "crossmq") }

// ordinaryTrials builds the binaries that the flags' scenarios need, and returns their trials.
func (s *suite) ordinaryTrials() ([]*trial, error) {
	chosen := slices.DeleteFunc(scenarios(), func(c scenario) bool { return !s.scenarios.MatchString(c.name()) })
	kinds := slices.DeleteFunc(allFaults(), func(f *fault) bool {
		return !s.kinds.MatchString(f.name) || s.soak > 0 && (f.has(endsProcess) || f.weight == 0)
	})
	if len(chosen) == 0 {
		return nil, errors.New("no scenario matches")
	}
	for i := range chosen {
		chosen[i].modelled = chosen[i].modelled && s.soak == 0 // the disk's model would keep every write
	}
	modelled := filepath.Join(s.out, "crossmq-modelled")
	var err error
	if slices.ContainsFunc(chosen, func(c scenario) bool { return c.modelled }) {
		var clock variant.Change
		if clock, err = wrongClock(); err == nil {
			err = variant.Build(modelled, disk.Probe(), clock)
		}
	}
	var trials []*trial
	for _, a := range deal(s.seed, chosen, kinds, s.faultCount, s.messageCount) {
		t := &trial{suite: s, assignment: a, dir: filepath.Join(s.out, a.name()), binary: s.plain()}
		if a.modelled {
			t.binary = modelled
		}
		trials = append(trials, t)
	}
	return trials, err
}

// bugTrials returns a trial for each planted bug, which ends as soon as the checker sees what that bug does.
func (s *suite) bugTrials(ctx context.Context) ([]*trial, error) {
	s.reloads = 0
	var trials []*trial
	for _, bug := range variant.Bugs() {
		c := scenario{from: cmqApp, to: farBridge, store: bug.Store, once: bug.ExactlyOnce, modelled: bug.Store}
		if bug.ExactlyOnce {
			c.from = kafka
		}
		kinds := slices.DeleteFunc(allFaults(), func(f *fault) bool { return f.name != bug.Fault })
		a := deal(s.seed, []scenario{c}, kinds, 60, 200_000*uint64(len(kinds))+5000)[0]
		t := &trial{suite: s, assignment: a, dir: filepath.Join(s.out, bug.Name), binary: filepath.Join(s.out, "crossmq-"+bug.Name)}
		t.expected = bug.Violation
		if err := errors.Join(ctx.Err(), variant.Build(t.binary, bug.Change, disk.Probe())); err != nil {
			return nil, fmt.Errorf("%s: %w", bug.Name, err)
		}
		trials = append(trials, t)
	}
	return trials, nil
}
