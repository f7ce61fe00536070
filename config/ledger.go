package config

import (
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
)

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
