package mqtt

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/coder/websocket"

	"github.com/crossmq/crossmq/bridge/hub"
)

const (
	maxUpgrade      = 16 << 10
	webSocketBuffer = 2048
)

// acceptWebSocket answers the HTTP request that starts a connection, and returns the stream inside it.
func (l *listener) acceptWebSocket(conn *hub.Conn) (net.Conn, error) {
	w := &upgradeWriter{conn: conn, header: http.Header{}}
	w.buffers = bufio.NewReadWriter(bufio.NewReaderSize(io.LimitReader(conn, maxUpgrade), webSocketBuffer), bufio.NewWriterSize(conn, webSocketBuffer))
	defer w.buffers.Flush() // the next read meets the same failure
	request, err := http.ReadRequest(w.buffers.Reader)
	status := http.StatusBadRequest
	switch {
	case err != nil:
		err = fmt.Errorf("the client did not send an HTTP request of at most %d bytes", maxUpgrade)
	case l.setup.Path != "" && request.URL.Path != l.setup.Path:
		status, err = http.StatusNotFound, errors.New("the path is not the listener's")
	case !l.allowsOrigin(request, conn.Anonymous()):
		status, err = http.StatusForbidden, fmt.Errorf("origins does not list %.200q", request.Header.Get("Origin"))
	}
	if err != nil {
		http.Error(w, err.Error(), status)
		return nil, err
	}
	// The origin has been checked, by a stricter rule than the library's.
	ws, err := websocket.Accept(w, request, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}, InsecureSkipVerify: true})
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.Background(), ws, websocket.MessageBinary), nil
}

// allowsOrigin lets in programs, which give no origin or the listener's own, and the pages of listed origins.
func (l *listener) allowsOrigin(request *http.Request, anonymous bool) bool {
	origin := request.Header.Get("Origin")
	if origin == "" || slices.ContainsFunc(l.Origins, func(listed string) bool { return strings.EqualFold(listed, origin) }) {
		return true
	}
	u, err := url.Parse(origin)
	if err != nil || u.Host == "" || !strings.EqualFold(u.Host, request.Host) {
		return false
	}
	// Any site can point its own name at this address. TLS or a login stops its pages; otherwise the name must be no site's.
	return l.setup.Secure || !anonymous || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()) != nil
}

// upgradeWriter is as much of an HTTP server as one response needs.
type upgradeWriter struct {
	conn    net.Conn
	buffers *bufio.ReadWriter
	header  http.Header
}

func (w *upgradeWriter) Header() http.Header         { return w.header }
func (w *upgradeWriter) Write(p []byte) (int, error) { return w.buffers.Write(p) }

func (w *upgradeWriter) WriteHeader(status int) {
	// The buffer keeps a failure for its Flush.
	_, _ = fmt.Fprintf(w.buffers, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status))
	_ = w.header.Write(w.buffers)
	_, _ = w.buffers.WriteString("\r\n")
}

func (w *upgradeWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return w.conn, w.buffers, w.buffers.Flush()
}
