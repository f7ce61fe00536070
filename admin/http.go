package admin

import (
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	commandPath = "/api/command"
	maxHeader   = 32 << 10
	// patience is how long a client may take over its request, or over reading one piece of the answer.
	patience = 10 * time.Second
)

// serveHTTP serves until stop is called, which ends every request and waits for it.
func serveHTTP(listener net.Listener, handler http.Handler) (stop func() error) {
	var connections, serving sync.WaitGroup
	server := &http.Server{
		Handler: handler, ReadTimeout: patience, IdleTimeout: time.Minute, MaxHeaderBytes: maxHeader,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug), // strangers' failed handshakes
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			} else if state == http.StateClosed {
				connections.Done()
			}
		},
	}
	serving.Go(func() { _ = server.Serve(listener) }) // it ends only with Close
	return func() error {
		err := server.Close()
		serving.Wait()
		connections.Wait()
		return err
	}
}
