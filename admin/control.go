package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
)

// The control socket speaks the admin address's commands, with no token: only the directory's owner can reach it.
const socketName = "control.sock"

// atSocket calls use with a path to the control socket that is short enough for a socket's address.
func atSocket[T any](dataDir string, use func(path string) (T, error)) (result T, err error) {
	const longestPath = 100
	path := filepath.Join(dataDir, socketName)
	if len(path) <= longestPath || runtime.GOOS != "linux" {
		return use(path)
	}
	dir, err := os.Open(dataDir)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}

// serveControl answers commands until stop is called. The caller holds the directory's lock.
func (o *Operator) serveControl() (stop func() error, err error) {
	path := filepath.Join(o.DataDir, socketName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := atSocket(o.DataDir, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path})
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	stopServing := serveHTTP(listener, http.HandlerFunc(o.answer))
	return func() error { return errors.Join(stopServing(), os.Remove(path)) }, nil
}

func socketLine(dataDir string) line {
	return line{name: filepath.Join(dataDir, socketName), url: "http://bridge", transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return atSocket(dataDir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
		},
	}}
}
