package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

const (
	adminToken = "for-the-fault-suite-on-loopback"
	// adminVariable gives each process its own admin address, so that two can run and reload on one file.
	adminVariable = "CROSSMQ_FAULTS_ADMIN"
)

// bridge runs the binary on BASE.yaml, time after time, with its log in BASE.log. One goroutine uses it.
type bridge struct {
	binary, base string
	admin        string // the address for the next start
	judge        *judge.Judge
	*process     // the latest
}

type process struct {
	cmd     *exec.Cmd
	logFrom int64
	exited  chan struct{}
	mayExit atomic.Bool // otherwise an exit is a violation
}

func (b *bridge) start() error { return b.startAs(new(process)) }

func (b *bridge) startAs(p *process) error {
	log, err := os.OpenFile(b.base+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if p.logFrom, err = log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	p.cmd, p.exited = exec.Command(b.binary, "run", "-c", b.base+".yaml"), make(chan struct{})
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.Env = append(os.Environ(), "GODEBUG=gctrace=1", "CROSSMQ_ADMIN_TOKEN="+adminToken,
		adminVariable+"="+b.admin, clockVariable+"="+b.base+".clock")
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go func() {
		defer close(p.exited)
		if err := p.cmd.Wait(); !p.mayExit.Load() {
			b.judge.Violate(judge.Misbehaved, "the bridge ended by itself: %v", err)
		}
	}()
	b.process = p
	return nil
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) } // fails only if it has ended, which Wait reports

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// end signals the process, and reports whether it went within the time. If not, it is killed.
func (p *process) end(s syscall.Signal, within time.Duration) bool {
	p.mayExit.Store(true)
	p.signal(s)
	select {
	case <-p.exited:
		return true
	case <-time.After(within):
		p.signal(syscall.SIGKILL)
		<-p.exited
		return false
	}
}

func (b *bridge) kill() {
	if b.process != nil {
		b.end(syscall.SIGKILL, lab.Patience)
	}
}

// stop drains the bridge.
func (b *bridge) stop() {
	if !b.end(syscall.SIGTERM, 30*time.Second) {
		b.judge.Violate(judge.Misbehaved, "the bridge did not stop within 30 s of SIGTERM")
	} else if state := b.cmd.ProcessState; !state.Success() {
		b.judge.Violate(judge.Misbehaved, "after SIGTERM: %v", state)
	}
}

// log returns what was logged since the latest start.
func (b *bridge) log() string { return b.logSince(b.logFrom) }

func (b *bridge) logSince(offset int64) string {
	text, _ := os.ReadFile(b.base + ".log")
	return string(text[min(offset, int64(len(text))):])
}

// expect returns a function that reports whether the pattern has been logged since this call.
func (b *bridge) expect(pattern *regexp.Regexp) func() bool {
	before := int64(len(b.logSince(0)))
	return func() bool { return pattern.MatchString(b.logSince(before)) }
}

// expectTrouble is like expect, and also looks at the status.
func (b *bridge) expectTrouble(cause *regexp.Regexp) func() bool {
	logged := b.expect(cause)
	return func() bool {
		time.Sleep(5 * tick)    // asking takes its toll
		status, _ := b.status() // no answer names no cause
		return cause.Match(status) || logged()
	}
}

func (b *bridge) awaitLog(ctx context.Context, text string, times int) error {
	for deadline := time.Now().Add(4 * time.Minute); strings.Count(b.log(), text) < times; {
		if !b.running() || time.Now().After(deadline) || sleep(ctx, tick) != nil {
			return fmt.Errorf("%s.log does not say %q", b.base, text)
		}
	}
	return nil
}

var (
	countPattern     = regexp.MustCompile(`(\w+)=(\d+)`)
	goroutinePattern = regexp.MustCompile(`(?m)^go_goroutines (\d+)`)
	memoryPattern    = regexp.MustCompile(`VmRSS:\s+(\d+)`)
	livePattern      = regexp.MustCompile(`->(\d+) MB, \d+ MB goal`)
	peakPattern      = regexp.MustCompile(`VmHWM:\s+(\d+)`)
)

// counts adds up what the routes logged as they stopped.
func (b *bridge) counts(route string) map[string]uint64 {
	counts := map[string]uint64{}
	for line := range strings.Lines(b.log()) {
		if strings.Contains(line, "route stopped") && strings.Contains(line, "route="+route+" ") {
			for _, pair := range countPattern.FindAllStringSubmatch(line, -1) {
				n, _ := strconv.ParseUint(pair[2], 10, 64)
				counts[pair[1]] += n
			}
		}
	}
	return counts
}

func (b *bridge) metrics() ([]byte, error) { return b.ask(http.MethodGet, "/metrics", "") }

// status names the present cause of any trouble. The log does so only once in 10 s for a target.
func (b *bridge) status() ([]byte, error) {
	return b.ask(http.MethodPost, "/api/command", `{"Name": "status"}`)
}

func (b *bridge) ask(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "http://"+b.admin+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := (&http.Client{Timeout: recoveryBound}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// usage returns what the process holds, and the most memory that it ever did.
func (b *bridge) usage() (now judge.Usage, peakKiB int, err error) {
	proc := fmt.Sprintf("/proc/%d/", b.cmd.Process.Pid)
	metrics, metricsErr := b.metrics()
	status, statusErr := os.ReadFile(proc + "status")
	descriptors, descriptorsErr := os.ReadDir(proc + "fd")
	err = errors.Join(metricsErr, statusErr, descriptorsErr)
	figure := func(pattern *regexp.Regexp, text []byte) int {
		match := pattern.FindSubmatch(text)
		if match == nil {
			err = errors.Join(err, fmt.Errorf("nothing matches %s", pattern))
			return 0
		}
		n, _ := strconv.Atoi(string(match[1]))
		return n
	}
	now = judge.Usage{MemoryKiB: figure(memoryPattern, status), Goroutines: figure(goroutinePattern, metrics), Descriptors: len(descriptors)}
	if collections := livePattern.FindAllString(b.log(), -1); len(collections) > 0 {
		now.LiveKiB = figure(livePattern, []byte(collections[len(collections)-1])) << 10
	}
	peakKiB = figure(peakPattern, status)
	return now, peakKiB, err
}
