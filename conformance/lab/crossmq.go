package lab

import (
	"bytes"
	"context"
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

// Patience bounds every wait for something that should happen.
const Patience = 90 * time.Second

// Binary builds crossmq from this checkout, once per process, and returns its path.
func Binary() (string, error) { return binary() }

var binary = sync.OnceValues(func() (string, error) {
	dir, err := stateDir()
	if err != nil {
		return "", err
	}
	held, err := lock(filepath.Join(dir, "build.lock"))
	if err != nil {
		return "", err
	}
	defer held.Close()
	path := filepath.Join(dir, "crossmq")
	cmd := exec.Command("go", "build", "-tags", "grpcnotrace", "-o", path, "./cmd/crossmq")
	cmd.Dir, cmd.Env = filepath.Dir(dir), append(os.Environ(), "CGO_ENABLED=0")
	return path, run(cmd)
})

// Command returns `crossmq ARGS`, not yet started. It is killed when the test
// ends, or after twice Patience.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	path, err := Binary()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, path, args...)
}

// Crossmq runs `crossmq ARGS` to its end and returns its standard output. It
// fails the test unless the command succeeds.
func Crossmq(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	return Output(t, Command(t, args...), stdin)
}

// Output runs any command as Crossmq does.
func Output(t testing.TB, cmd *exec.Cmd, stdin string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", filepath.Base(cmd.Path), err, &stderr)
	}
	return string(out)
}

// Process is a program that runs beside a test.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    transcript
	exited chan struct{}
	err    error // set before exited closes
}

// Run starts `crossmq run` on the text of a configuration file. It does not
// wait for the routes: see WaitConnected.
func Run(t testing.TB, config string) *Process {
	t.Helper()
	path := filepath.Join(t.TempDir(), "crossmq.yaml")
	if err := writeFile(path, []byte(config)); err != nil {
		t.Fatal(err)
	}
	return Start(t, Command(t, "run", "-c", path))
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
