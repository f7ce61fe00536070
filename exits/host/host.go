// Package host runs users' exits as child processes, and offers chains of them to the bridge.
//
// A chain hands tasks to each Exit in turn. An Exit shares them among its workers, and a worker keeps one process
// alive and finds the task that kills it. Exits fail closed: a task passes only on an exit's word.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/exits/internal/wire"
)

var errClosed = errors.New("the exit is closed")

// Exit is one configured exit, which any number of chains may share. It is safe for concurrent use.
type Exit struct {
	name, dir string
	options   Options
	log       *slog.Logger

	idle       chan *worker
	closing    context.Context
	beginClose context.CancelFunc
	close      func() error
	uses       atomic.Uint64 // the kinds of the chains that it is in
	suppressed sync.Map      // the use for which it asked not to be called again
}

// use is what an exit is being called for.
type use struct {
	kind  wire.Kind
	route string
}

// New returns an exit whose relative paths start at dir. It starts nothing and reads no file.
func New(name, dir string, options Options, log *slog.Logger) (*Exit, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = options.validate()
	}
	if err != nil {
		return nil, err
	}
	e := &Exit{name: name, dir: dir, options: options, log: log.With("exit", name), idle: make(chan *worker, options.Processes)}
	e.closing, e.beginClose = context.WithCancel(context.Background())
	e.close = sync.OnceValue(e.endWorkers)
	for range options.Processes {
		e.idle <- newWorker(e)
	}
	return e, nil
}

// Check reports a program that is missing or does not match its pin. It starts nothing.
func (e *Exit) Check() error {
	_, err := e.options.program(e.dir)
	return e.named(err)
}

// Start starts the processes now rather than on first use, and reports one that fails to, or that lacks the kind of a
// chain that the exit is in. The exit stays usable either way: calls wait while it is tried again.
func (e *Exit) Start(ctx context.Context) error {
	for range e.options.Processes {
		err := e.withWorker(ctx, func(w *worker) error {
			if err := w.start(ctx); err != nil {
				return err
			}
			return w.process.implements(e.uses.Load())
		})
		if err != nil {
			return e.named(err)
		}
	}
	return nil
}

// Close waits for the calls in progress, makes the end calls, and waits for the processes to end.
// Calls that are waiting for a process fail, as do later ones.
func (e *Exit) Close() error { return e.close() }

func (e *Exit) endWorkers() error {
	e.beginClose()
	var ends errgroup.Group
	for range e.options.Processes {
		ends.Go((<-e.idle).end)
	}
	return e.named(ends.Wait())
}

func (e *Exit) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("exit %s: %w", e.name, err)
}

func (e *Exit) withWorker(ctx context.Context, work func(*worker) error) error {
	select {
	case w := <-e.idle:
		defer func() { e.idle <- w }()
		return work(w)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-e.closing.Done():
		return errClosed
	}
}

// serve has the exit decide on tasks, up to one that halts. Each process gets a run of neighbours.
func (e *Exit) serve(ctx context.Context, u use, tasks []*task) error {
	if _, suppressed := e.suppressed.Load(u); suppressed || len(tasks) == 0 {
		return nil
	}
	serve := func(part []*task) error {
		return e.named(e.withWorker(ctx, func(w *worker) error { return w.serve(ctx, u, part) }))
	}
	parts := min(e.options.Processes, len(tasks))
	if parts == 1 {
		return serve(tasks)
	}
	var group errgroup.Group
	for i := range parts {
		group.Go(func() error { return serve(tasks[i*len(tasks)/parts : (i+1)*len(tasks)/parts]) })
	}
	return group.Wait()
}
