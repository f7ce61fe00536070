package config

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/admin"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/internal/store"
)

// Service is a bridge with what it needs around it: its data directory and its exits.
type Service struct {
	admin.Operator
	// Unready lists what would hold routes if they ran now, such as an exit whose program is missing.
	Unready []error

	exits map[string]*host.Exit
	log   *slog.Logger
}

// Run runs the bridge until ctx ends and it has drained.
func (s *Service) Run(ctx context.Context) (err error) {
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
	var starting sync.WaitGroup
	for _, exit := range s.exits {
		// One that fails says so in the log, is tried again, and holds its routes meanwhile.
		starting.Go(func() { _ = exit.Start(ctx) })
	}
	err = s.Bridge.Run(ctx)
	for _, exit := range s.exits {
		err = errors.Join(err, exit.Close())
	}
	starting.Wait()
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

// ledger is a table of the data directory.
func (s *Service) ledger(name string) func() (bridge.Ledger, error) {
	return func() (bridge.Ledger, error) {
		table, err := s.Disk.Store().Table(name)
		return tableLedger{table}, err
	}
}

type tableLedger struct{ table *store.Table }

func (t tableLedger) Each(visit func(string, []byte) error) error { return t.table.Each("", visit) }

func (t tableLedger) Write(entries map[string][]byte) (err error) {
	for key, value := range entries {
		if value == nil {
			err = t.table.Delete(key)
		} else {
			err = t.table.Put(key, value)
		}
		if err != nil {
			return err
		}
	}
	return t.table.Sync()
}
