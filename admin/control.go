package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
)

// The control socket speaks HTTP: a Command in JSON, then the output, then any error in a trailer.
// Only the directory's owner can reach it.
const (
	socketName   = "control.sock"
	errorTrailer = "Crossmq-Error"
	maxCommand   = 64 << 10
)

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

func (o *Operator) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", errorTrailer)
	var c Command
	err := json.NewDecoder(io.LimitReader(r.Body, maxCommand)).Decode(&c)
	if err == nil {
		err = o.do(r.Context(), c, w)
	}
	if err != nil {
		_ = http.NewResponseController(w).Flush() // what is set from here on is a trailer
		w.Header().Set(errorTrailer, strconv.QuoteToASCII(err.Error()))
	}
}

// ask has the running bridge carry out a command.
func (o *Operator) ask(ctx context.Context, c Command, out io.Writer) error {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return atSocket(o.DataDir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
		},
	}}
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://bridge/", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("another process has %s, and does not answer: %w", o.DataDir, err)
	}
	defer response.Body.Close()
	if _, err := io.Copy(out, response.Body); err != nil {
		return err
	}
	if text, _ := strconv.Unquote(response.Trailer.Get(errorTrailer)); text != "" {
		return errors.New(text)
	}
	return nil
}
