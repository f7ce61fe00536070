package lab

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a program that runs beside a test.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    transcript
	exited chan struct{}
	err    error // set before exited closes
}

// Start runs cmd until the test ends, and shows its log if the test failed.
// The log is standard error, and standard output unless cmd directs that elsewhere.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stderr = &p.log
	if cmd.Stdout == nil {
		cmd.Stdout = &p.log
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if log := p.Log(); t.Failed() && log != "" {
			t.Logf("%s said:\n%s", filepath.Base(cmd.Path), log[max(0, len(log)-4000):])
		}
	})
	return p
}

// Log returns what the process has logged so far.
func (p *Process) Log() string { return p.log.String() }

// WaitConnected blocks until crossmq has subscribed to n sources.
func (p *Process) WaitConnected(n int) {
	p.t.Helper()
	p.WaitLog("source connected", n)
}

// WaitLog blocks until the log holds text n times, and fails the test if the
// process ends first or Patience runs out.
func (p *Process) WaitLog(text string, n int) {
	p.t.Helper()
	deadline := time.Now().Add(Patience)
	for ended := false; strings.Count(p.Log(), text) < n; {
		if ended || time.Now().After(deadline) {
			p.t.Fatalf("the log has %q fewer than %d times", text, n)
		}
		select {
		case <-p.exited:
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Wait blocks until the process ends, and fails the test unless it succeeded.
func (p *Process) Wait() {
	p.t.Helper()
	select {
	case <-p.exited:
		if p.err != nil {
			p.t.Fatalf("%s: %v", filepath.Base(p.cmd.Path), p.err)
		}
	case <-time.After(Patience):
		p.t.Fatalf("%s did not end", filepath.Base(p.cmd.Path))
	}
}

// Stop sends SIGTERM and waits as Wait does.
func (p *Process) Stop() {
	p.t.Helper()
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		p.t.Fatal(err)
	}
	p.Wait()
}

// Kill sends SIGKILL and blocks until the process is gone.
func (p *Process) Kill() {
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Error(err)
	}
	<-p.exited
}

// transcript is a buffer that may be read while a process writes to it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
