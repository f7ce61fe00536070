package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// process is a program together with its descendants, such as exits.
type process int

func (p process) family() []int {
	children := map[int][]int{}
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		text, _ := os.ReadFile(path) // the process may have ended
		var state string
		var parent int
		if _, err := fmt.Sscan(string(text[strings.LastIndexByte(string(text), ')')+1:]), &state, &parent); err == nil && state != "Z" {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			children[parent] = append(children[parent], pid)
		}
	}
	family := []int{int(p)}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family
}

// cpu returns the user and system time that the processes have used.
func cpu(pids []int) (sum time.Duration, err error) {
	const scheduledTime = 2 // as clock_getcpuclockid(3) makes a clock's id on Linux
	for _, pid := range pids {
		var now unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|scheduledTime), &now); err != nil {
			return 0, fmt.Errorf("the CPU time of process %d: %w", pid, err)
		}
		sum += time.Duration(now.Nano())
	}
	return sum, nil
}

// peakMiB returns the sum of the most resident memory that each has had.
func (p process) peakMiB() (float64, error) { return p.statusMiB("VmHWM:") }

func (p process) statusMiB(field string) (sum float64, err error) {
	for _, pid := range p.family() {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			return 0, err
		}
		_, figure, _ := strings.Cut(string(status), field)
		var kib float64
		if _, err := fmt.Sscan(figure, &kib); err != nil {
			return 0, err
		}
		sum += kib / 1024
	}
	return sum, nil
}

// profile has perf sample the processes until stop is called.
func (p process) profile(ctx context.Context, file string) (stop func() error, err error) {
	pids := strings.ReplaceAll(strings.Trim(fmt.Sprint(p.family()), "[]"), " ", ",")
	cmd := exec.CommandContext(ctx, "perf", "record", "--quiet", "-e", "cpu-clock", "-F", "4999", "-g", "-p", pids, "-o", file)
	cmd.Stderr = os.Stderr
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), cmd.Start()); err != nil {
		return nil, err
	}
	time.Sleep(time.Second) // for perf to attach
	return func() error {
		_ = cmd.Process.Signal(os.Interrupt) // if it has ended, Wait says why
		if err := cmd.Wait(); err != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGINT {
			return fmt.Errorf("perf: %w", err)
		}
		return nil
	}, nil
}
