package admin

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A command is a POST of a Command in JSON. The answer is its output, and then any error in a trailer.
const (
	commandPath  = "/api/command"
	errorTrailer = "Crossmq-Error"
	// linesType in Accept asks for an error as a last line too, since a browser cannot read trailers.
	linesType  = "application/x-ndjson"
	maxCommand = 256 << 10
	maxHeader  = 32 << 10
	// maxConnections keeps clients of the admin address from using up the descriptors that routes need.
	maxConnections = 128
	// patience is how long a client may take over its request, and a bridge over starting its answer.
	patience = 10 * time.Second
)

// output sends each write at once.
type output struct {
	http.ResponseWriter
	started bool
}

func (o *output) Write(data []byte) (int, error) {
	o.started = true
	n, err := o.ResponseWriter.Write(data)
	return n, errors.Join(err, http.NewResponseController(o.ResponseWriter).Flush())
}

func (o *Operator) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", errorTrailer)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // a tap has no end
	out := &output{ResponseWriter: w}
	var c Command
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCommand))
	if err == nil {
		err = cmp.Or(json.Unmarshal(body, &c), c.check())
	}
	if err == nil {
		err = o.do(r.Context(), c, out)
	}
	if err == nil {
		return
	}
	if !out.started {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintln(out, err)
	} else if r.Header.Get("Accept") == linesType {
		_ = writeJSON(out, map[string]string{"error": err.Error()}) // there is nobody else to tell
	}
	w.Header().Set(errorTrailer, strconv.QuoteToASCII(err.Error()))
}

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
		displaced := c.open[i]
		if secured, ok := displaced.(*tls.Conn); ok {
			displaced = secured.NetConn() // a farewell could wait for the client
		}
		_ = displaced.Close()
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
