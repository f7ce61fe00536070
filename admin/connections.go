package admin

import (
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/netx"
)

// connections bounds those of a server. A new one displaces the one that has gone longest without a request,
// so that idle clients cannot shut out a health check.
type connections struct {
	ended sync.WaitGroup

	mu      sync.Mutex
	open    []net.Conn // by their last change of state
	serving map[net.Conn]bool
}

func (c *connections) note(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
	switch state {
	case http.StateClosed:
		delete(c.serving, conn)
		c.ended.Done()
		return
	case http.StateNew:
		c.ended.Add(1)
	}
	c.open, c.serving[conn] = append(c.open, conn), state == http.StateActive
	if state == http.StateNew && len(c.open) > maxConnections {
		i := slices.IndexFunc(c.open, func(conn net.Conn) bool { return !c.serving[conn] }) // at worst the new one
		// A farewell in TLS could wait for the client.
		_ = netx.BeneathTLS(c.open[i]).Close()
		c.open = slices.Delete(c.open, i, i+1)
	}
}

// serveHTTP serves until stop is called, which ends every request and waits for it.
func serveHTTP(listener net.Listener, handler http.Handler) (stop func() error) {
	var serving sync.WaitGroup
	clients := &connections{serving: map[net.Conn]bool{}}
	server := &http.Server{
		Handler: handler, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: time.Minute, MaxHeaderBytes: maxHeader,
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug), // strangers' failed handshakes
		ConnState: clients.note,
	}
	serving.Go(func() { _ = server.Serve(listener) }) // it ends only with Close
	return func() error {
		err := server.Close()
		serving.Wait()
		clients.ended.Wait()
		return err
	}
}
