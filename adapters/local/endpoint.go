// Package local is the endpoint of disk queues. An address is a queue's name: any text of up to 255 bytes.
// A queue comes to be with its first message.
package local

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
)

const maxKeyWindow = 10_000_000

// Options holds the settings of the data directory.
type Options struct {
	DataDir   string          `yaml:"data_dir" help:"The directory for disk queues and for the state of listeners and channels. Nothing is written to disk if it is unset."`
	Quota     bridge.ByteSize `yaml:"quota" help:"The size of all disk queues at which they take no more messages, so that sources wait. Set it below the disk's free space."`
	KeyWindow int             `yaml:"key_window" help:"How many messages a disk queue remembers for each exactly_once route whose source has only message ids, in order to drop repeats."`
}

// Defaults returns the settings of a configuration that names none.
func Defaults() Options { return Options{Quota: 10 << 30, KeyWindow: 100_000} }

// Endpoint is the queues of one data directory. It is safe for concurrent use.
type Endpoint struct {
	options Options
	disk    store.FS // nil for the real one
	fronts  fronts
	polls   singleflight.Group

	mu           sync.Mutex
	store        *store.Store
	queues       map[string]*queue
	publications map[string]*publication
}

// queue is what the readers of one log share.
type queue struct {
	*store.Log

	mu       sync.Mutex
	consumer *source        // the one that is open, or nil
	handed   store.Position // that source has been given all before this
}

// New checks the options. It touches no disk: all but Describe needs Open first.
func New(o Options) (*Endpoint, error) {
	switch {
	case o.DataDir == "":
		return nil, errors.New("data_dir: must be set for disk queues")
	case o.Quota <= 0:
		return nil, errors.New("quota: must be above zero")
	case o.KeyWindow < 1 || o.KeyWindow > maxKeyWindow:
		return nil, fmt.Errorf("key_window: %d is not between 1 and %d", o.KeyWindow, maxKeyWindow)
	}
	return &Endpoint{options: o}, nil
}

// Open makes, locks and recovers the directory. If another process has it, the error wraps store.ErrLocked.
// Damage does not fail the opening: it goes to log, which may be nil, and stops only the queue that has it.
func (e *Endpoint) Open(log *slog.Logger) error {
	s, err := store.Open(e.options.DataDir, store.Options{Quota: int64(e.options.Quota), FS: e.disk, Log: log})
	if err != nil {
		return err
	}
	// A full disk must open, so that it can drain. What has moved is hidden all the same.
	if err := finishMoves(s); err != nil && !store.NoRoom(err) {
		return errors.Join(err, s.Close())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.store, e.queues, e.publications = s, map[string]*queue{}, map[string]*publication{}
	return nil
}

// Close syncs and unlocks the directory, if it is open. Sources and sinks fail from then on.
func (e *Endpoint) Close() error {
	if s := e.Store(); s != nil {
		return s.Close()
	}
	return nil
}

// Store returns the directory, for other state to be kept in its tables. It is nil before Open.
func (e *Endpoint) Store() *store.Store {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.store
}

// Describe checks a queue's name.
func (e *Endpoint) Describe(_ bridge.Use, address string) (bridge.Traits, error) {
	if err := store.CheckName(address); err != nil {
		return bridge.Traits{}, fmt.Errorf("disk queue: %w", err)
	}
	return bridge.Traits{Protocol: "local", KeepsCCSID: true, Positions: true, Commits: true, Deduplicates: true}, nil
}

// Holds implements bridge.Holder.
func (e *Endpoint) Holds(name string) bool {
	q, err := e.queue(name)
	if err != nil {
		return false
	}
	stats := q.Stats()
	return stats.Records > 0 || stats.Damage != nil
}

func (e *Endpoint) queue(name string) (*queue, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.store == nil {
		return nil, store.ErrClosed
	}
	if q := e.queues[name]; q != nil {
		return q, nil
	}
	log, err := e.store.Log(name)
	if err != nil {
		return nil, err
	}
	q := &queue{Log: log}
	e.queues[log.Name()] = q
	return q, nil
}
