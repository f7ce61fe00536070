package admin

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
)

// Server is the admin address of a running bridge.
type Server struct {
	operator *Operator
	options  Options
	bound    Address
	log      *slog.Logger
	guard    atomic.Pointer[guard]
	stop     func() error
}

// Serve answers on the admin address until Close. If there is a data directory it must be open, and stay so until then.
// Without an address it returns a nil Server, whose methods do nothing.
func (o *Operator) Serve(options Options, metrics http.Handler, log *slog.Logger) (*Server, error) {
	if options.Address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", string(options.Address))
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	s := &Server{operator: o, options: options, bound: Address(listener.Addr().String()), log: log}
	if err := s.Reload(options); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if options.secure() {
		listener = tls.NewListener(listener, &tls.Config{
			MinVersion:         tls.VersionTLS12,
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.guard.Load().tls, nil },
		})
	}
	s.stop = serveHTTP(listener, s.handler(metrics))
	log.Info("admin address is open", "url", s.URL(), "token_in", s.guard.Load().tokenFrom)
	if !options.secure() && !s.bound.loopback() {
		log.Warn("the admin address is plain HTTP beyond this machine: use its commands and console through a tunnel, or set admin_tls")
	}
	return s, nil
}

// URL is where this machine reaches the server.
func (s *Server) URL() string { return baseURL(s.bound.dialable(), s.options.secure()) }

func baseURL(address Address, secure bool) string {
	if secure {
		return "https://" + string(address)
	}
	return "http://" + string(address)
}

// Reload reads the token and the certificates again, and takes the new host names. On failure nothing changes.
func (s *Server) Reload(options Options) error {
	if s == nil && options.Address == "" {
		return nil
	}
	if s == nil || options.Address != s.options.Address || options.secure() != s.options.secure() {
		return errors.New("admin: changing the address, or switching admin_tls on or off, needs a restart")
	}
	config, err := options.tlsConfig()
	if err != nil {
		return err
	}
	_, port := s.bound.split()
	token, from, err := firstToken(tokenPlaces(options.TokenFile, s.operator.DataDir, port), tokenPlace.keep)
	if errors.Is(err, errNoToken) {
		// Messages matter more than the console: carry on, and refuse every command.
		s.log.Warn("only health and metrics are served: set admin_token_file or "+TokenVariable, "cause", err)
	} else if err != nil {
		return fmt.Errorf("admin token: %w", err)
	}
	s.guard.Store(newGuard(options, config, token, from))
	return nil
}

// Close ends every request, taps too, and waits for them.
func (s *Server) Close() error {
	if s == nil {
		return nil
	}
	return s.stop()
}

func (s *Server) handler(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, needs proof, h http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if s.guard.Load().admit(w, r, needs) {
				h(w, r)
			}
		})
	}
	handle("GET /healthz", probe, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	handle("GET /readyz", probe, s.operator.readiness)
	if metrics != nil {
		handle("GET /metrics", probe, metrics.ServeHTTP)
	}
	handle("GET /{$}", page, serveConsole)
	handle("GET /console/{file}", page, serveConsole)
	handle("POST "+commandPath, operate, s.operator.answer)
	handle("/", operate, http.NotFound)
	return mux
}
