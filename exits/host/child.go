package host

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/crossmq/crossmq/exits/internal/wire"
)

var handshakeLine = regexp.MustCompile(`^\d+\|\d+\|unix\|`)

// child is go-plugin's runner of a process. Unlike the stock one it shares no standard input with the bridge, logs
// whatever the process prints, whenever and however long, and ends the processes that it has started in turn.
type child struct {
	cmd       *exec.Cmd
	log       *slog.Logger
	socketDir string

	handshake *io.PipeReader
	stopping  context.Context
	stop      context.CancelFunc
	silent    atomic.Bool   // it ended by itself without a handshake
	done      chan struct{} // closed once status is set
	status    error
}

func newChild(cmd *exec.Cmd, log *slog.Logger) *child {
	c := &child{cmd: cmd, log: log, done: make(chan struct{})}
	c.stopping, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *child) Start(context.Context) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // the kernel kills the process when the thread that started it ends
		defer runtime.UnlockOSThread()
		c.run(started)
	}()
	return <-started
}

func (c *child) run(started chan<- error) {
	var announce *io.PipeWriter
	c.handshake, announce = io.Pipe()
	defer announce.Close()
	defer close(c.done)
	announced := false
	stderr := lines{each: func(line string) { c.log.Info("exit printed", "line", line) }}
	stdout := lines{each: func(line string) {
		if announced || !handshakeLine.MatchString(line) {
			stderr.each(line)
			return
		}
		announced = true
		_, _ = io.WriteString(announce, line+"\n") // go-plugin reads to the end
	}}
	c.cmd.Stdout, c.cmd.Stderr, c.cmd.WaitDelay = &stdout, &stderr, grace
	isolate(c.cmd)
	_, err := c.cmd.StdinPipe() // never written: its end tells the exit that the bridge is gone
	if err == nil {
		err = c.cmd.Start()
	}
	if started <- err; err != nil {
		return
	}
	disarm := context.AfterFunc(c.stopping, func() { killAll(c.cmd.Process) })
	c.status = c.cmd.Wait()
	if disarm() {
		killAll(c.cmd.Process)
		c.silent.Store(!announced)
	}
	stdout.flush()
	stderr.flush()
}

func (c *child) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *child) Wait(context.Context) error {
	<-c.done
	return c.status
}

func (c *child) Kill(context.Context) error {
	c.stop()
	return nil
}

func (c *child) ID() string {
	if c.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(c.cmd.Process.Pid)
}

func (c *child) Name() string                    { return c.cmd.Path }
func (c *child) Diagnose(context.Context) string { return "" }
func (c *child) Stdout() io.ReadCloser           { return c.handshake }
func (c *child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }

// PluginToHost admits only the private socket, so that messages cannot be led elsewhere.
func (c *child) PluginToHost(network, address string) (string, string, error) {
	if filepath.Clean(address) != filepath.Join(c.socketDir, wire.SocketName) {
		return "", "", errors.New("the handshake names a socket outside the exit's private folder")
	}
	return network, address, nil
}

func (c *child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

// lines cuts what is written to it into lines of bounded length, and passes over empty ones.
type lines struct {
	each    func(string)
	pending []byte
}

func (l *lines) Write(b []byte) (int, error) {
	const longest = 8 << 10
	for rest := b; len(rest) > 0; {
		window := rest[:min(len(rest), longest-len(l.pending))]
		line, after, ended := bytes.Cut(window, []byte{'\n'})
		l.pending, rest = append(l.pending, line...), rest[len(window)-len(after):]
		if ended || len(l.pending) == longest {
			l.flush()
		}
	}
	return len(b), nil
}

func (l *lines) flush() {
	if line := bytes.TrimSuffix(l.pending, []byte{'\r'}); len(line) > 0 {
		l.each(string(line))
	}
	l.pending = l.pending[:0]
}
