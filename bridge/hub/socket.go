package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// Reserve takes a listener's address, as Listen would, to show that it is free.
func Reserve(network, address string) (io.Closer, error) { return listen(network, address) }

func listen(network, address string) (net.Listener, error) {
	if network == "unix" {
		return listenPrivately(address)
	}
	return new(net.ListenConfig).Listen(context.Background(), network, address)
}

// listenPrivately makes the socket in a private folder and then moves it, so that it is never open to others.
func listenPrivately(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket", path)
		}
		conn, err := new(net.Dialer).DialContext(context.Background(), "unix", path)
		if err == nil {
			_ = conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, fmt.Errorf("%s is in use", path)
		}
	}
	folder, err := os.MkdirTemp(filepath.Dir(path), "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	first := filepath.Join(folder, "s")
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: first, Net: "unix"})
	if err != nil {
		return nil, fmt.Errorf("%s (a socket's path takes about 90 bytes at most): %w", path, err)
	}
	l.SetUnlinkOnClose(false)
	if err = os.Chmod(first, 0o600); err == nil {
		err = os.Rename(first, path)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return privateSocket{l, path}, nil
}

type privateSocket struct {
	net.Listener
	path string
}

func (s privateSocket) Addr() net.Addr { return &net.UnixAddr{Name: s.path, Net: "unix"} }

func (s privateSocket) Close() error {
	_ = os.Remove(s.path) // one left behind is replaced at the next start
	return s.Listener.Close()
}
