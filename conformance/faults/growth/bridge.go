package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/internal/porttest"
)

// cost is what one process took, from its start to its end.
type cost struct {
	cpu     time.Duration
	peakMiB float64
}

// bridge is a crossmq in a folder of its own, with a native listener named app.
type bridge struct {
	binary, dir, url string
	process          *exec.Cmd
}

// withBridge lends a bridge that is not yet started. Its configuration goes on with rest, after the first endpoint.
func withBridge(binary, rest string, use func(*bridge) error) error {
	address, release, err := porttest.Reserve()
	if err != nil {
		return err
	}
	defer release()
	dir, err := os.MkdirTemp("", "crossmq-growth")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bridge{binary: binary, dir: dir, url: "cmq://" + address}
	config := fmt.Sprintf("name: growth\ndata_dir: data\nquota: 1024GiB\nendpoints:\n  app: {listen: %q}\n%s", b.url, rest)
	if err = os.WriteFile(filepath.Join(dir, "crossmq.yaml"), []byte(config), 0o600); err == nil {
		err = use(b)
	}
	if b.process != nil {
		_, _ = b.end(syscall.SIGKILL) // use has failed, or has measured what it wanted
	}
	if log, _ := os.ReadFile(filepath.Join(dir, "log")); err != nil {
		return fmt.Errorf("%w\n%.1000s", err, log)
	}
	return nil
}

// start returns once the listener has let a client in.
func (b *bridge) start(ctx context.Context) (*cmq.Client, error) {
	log, err := os.Create(filepath.Join(b.dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	process := exec.Command(b.binary, "run", "--log-level", "warn")
	process.Dir, process.Stderr = b.dir, log
	if err := process.Start(); err != nil {
		return nil, err
	}
	b.process = process
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		if client, err := b.dial(ctx); err == nil || time.Now().After(deadline) || ctx.Err() != nil {
			return client, err
		}
	}
}

// dial returns a client that lasts as long as the process.
func (b *bridge) dial(ctx context.Context) (*cmq.Client, error) {
	return cmq.Dial(ctx, b.url, cmq.Options{Reconnect: cmq.ReconnectNothing})
}

func (b *bridge) end(signal syscall.Signal) (cost, error) {
	process := b.process
	b.process = nil
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Process.Pid))
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, scanErr := fmt.Sscan(figure, &kib)
	err = errors.Join(err, scanErr, process.Process.Signal(signal))
	if waitErr := process.Wait(); signal != syscall.SIGKILL {
		err = errors.Join(err, waitErr)
	}
	return cost{process.ProcessState.UserTime() + process.ProcessState.SystemTime(), kib / 1024}, err
}
