package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// daemons are the processes that outlive Up. Each inherits a lock on its pid
// file, so a held lock proves that the number in it has not been reused.
var daemons = []string{"kafka", "artemis", "rabbitmq", "epmd", "mosquitto", "mosquitto-password"}

func pidFile(dir, name string) string { return filepath.Join(dir, name+".pid") }
func logFile(dir, name string) string { return filepath.Join(dir, name+".log") }

// lock blocks until it holds the file. Closing the file releases it.
func lock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func alive(dir, name string) bool {
	f, err := os.Open(pidFile(dir, name))
	if err != nil {
		return false
	}
	defer f.Close()
	return errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// startDaemon runs cmd in a session of its own, and blocks until ready passes.
func startDaemon(ctx context.Context, dir, name string, cmd *exec.Cmd, ready func(context.Context) error) error {
	pid, err := lock(pidFile(dir, name))
	if err != nil {
		return err
	}
	defer pid.Close()
	if err := pid.Truncate(0); err != nil { // a longer number from the last run would leave digits behind
		return err
	}
	log, err := os.Create(logFile(dir, name))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.ExtraFiles = []*os.File{pid}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	if _, err := fmt.Fprint(pid, cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	if err := pid.Close(); err != nil {
		return err
	}
	for {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := ready(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || !alive(dir, name) {
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("%s did not start: %w\n%s", name, err, text[max(0, len(text)-4000):])
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// stopDaemon signals the daemon's process group, and blocks until it is gone.
func stopDaemon(dir, name string, signal syscall.Signal) error {
	if !alive(dir, name) {
		return nil
	}
	text, err := os.ReadFile(pidFile(dir, name))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil || pid <= 1 {
		return fmt.Errorf("%s holds no process id", pidFile(dir, name))
	}
	if err := syscall.Kill(-pid, signal); err != nil {
		return fmt.Errorf("stop %s: %w", name, err)
	}
	for range Patience / (50 * time.Millisecond) {
		if !alive(dir, name) {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return fmt.Errorf("%s (process %d) did not stop", name, pid)
}

// listening returns a readiness check that every one of the listeners accepts.
func listening(listeners ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, listener := range listeners {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", Addr(listener))
			if err != nil {
				return err
			}
			if err := conn.Close(); err != nil {
				return err
			}
		}
		return nil
	}
}

// Pid returns the process id of a broker, such as RabbitMQ. The work may be done by its children.
func Pid(broker string) (int, error) {
	dir, err := stateDir()
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(pidFile(dir, broker))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}
