package config

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/admin"
	"github.com/crossmq/crossmq/admin/metrics"
	"github.com/crossmq/crossmq/admin/tracing"
)

// Service is a bridge with what it needs around it: its data directory and its exits.
type Service struct {
	admin.Operator
	// Unready lists what would hold routes if they ran now, such as an exit whose program is missing.
	Unready []error

	path string // "" for a pipe
	log  *slog.Logger

	pollInterval time.Duration
	requests     chan chan error // for reloads
	ended        chan struct{}
	reloads      atomic.Pointer[metrics.Reloads]

	// While the service runs, these belong to the goroutine that reloads.
	current *edition
	watched stamps
	server  *admin.Server
}

func newService(path string, log *slog.Logger) *Service {
	s := &Service{
		path: path, log: log, current: newEdition(),
		pollInterval: time.Second, requests: make(chan chan error), ended: make(chan struct{}),
	}
	s.Channels = native.NewChannels(s.Store)
	s.reloads.Store(new(metrics.Reloads))
	return s
}

// Run runs the bridge until ctx ends and it has drained, and reloads it when its files change. It may be called once.
func (s *Service) Run(ctx context.Context) (err error) {
	defer close(s.ended)
	for _, warning := range s.Bridge.Warnings {
		s.log.Warn(warning)
	}
	if s.Disk != nil {
		closeDisk, openErr := s.Open(ctx, s.log)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, closeDisk()) }()
	}
	tracer, stopTracing, err := tracing.Start(s.current.settings.tracing, s.Bridge.Options, s.log)
	if err != nil {
		return err
	}
	defer stopTracing()
	if tracer != nil {
		s.Bridge.Tracer = tracer
	}
	if err := s.serveAdmin(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.server.Close()) }()

	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, s.Draining)
	var starting, reloading sync.WaitGroup
	for _, exit := range s.current.exits {
		// One that fails says so in the log, is tried again, and holds its routes meanwhile.
		starting.Go(func() { _ = exit.Start(ctx) })
	}
	reloading.Go(func() { s.watch(ctx) })
	err = s.Bridge.Run(ctx)
	stop()
	reloading.Wait()
	for _, exit := range s.current.exits {
		err = errors.Join(err, exit.Close())
	}
	starting.Wait()
	return err
}

func (s *Service) serveAdmin() (err error) {
	options := s.current.settings.admin
	if options.Address == "" {
		return nil
	}
	sources := metrics.Sources{Status: s.Bridge.Status, Disk: s.Disk, Reloads: func() metrics.Reloads { return *s.reloads.Load() }}
	s.server, err = s.Serve(options, metrics.Handler(sources), s.log)
	s.watched.noteMade(options.TokenFile)
	return err
}

// Directory returns an operator for a data directory, without its configuration.
func Directory(path string) (*admin.Operator, error) {
	options := local.Defaults()
	options.DataDir = path
	disk, err := local.New(options)
	o := &admin.Operator{Disk: disk, DataDir: path}
	o.Channels = native.NewChannels(o.Store)
	return o, err
}
