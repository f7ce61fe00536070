package store

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"syscall"
)

// doubt is a failure after which nobody knows what the disk holds.
type doubt struct{ error }

func (d doubt) Unwrap() error { return d.error }

// Err returns the failure that stopped all writing until the store is opened again, ErrClosed, or nil.
func (s *Store) Err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Trouble returns Err, or else the last failure of the disk if nothing has been stored since.
func (s *Store) Trouble() error {
	if trouble := s.trouble.Load(); trouble != nil && s.Err() == nil {
		return *trouble
	}
	return s.Err()
}

// NoRoom reports whether an error is that of a full disk.
func NoRoom(err error) bool {
	const windowsDiskFull = syscall.Errno(112)
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || runtime.GOOS == "windows" && errors.Is(err, windowsDiskFull)
}

// fail records a failure of the disk, and stops all writing if that leaves a doubt. It returns the error to pass on.
func (s *Store) fail(err error) error {
	switch {
	case err == nil || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || asDamage(err) != nil:
		return err // nothing was written
	case errors.As(err, new(doubt)):
		return s.stop(err)
	case s.trouble.Swap(&err) == nil:
		s.log.Error("the disk takes no writes; messages wait until it does", "error", err)
	}
	return err
}

// stored notes that a sync has made new bytes durable.
func (s *Store) stored() {
	if s.trouble.Load() != nil && s.trouble.Swap(nil) != nil {
		s.log.Info("the disk takes writes again")
	}
}

func (s *Store) stop(err error) error {
	failure := fmt.Errorf("the disk failed, and nothing more is stored until a restart: %w", err)
	if s.failure.CompareAndSwap(nil, &failure) {
		s.log.Error("data directory stopped", "error", failure)
	}
	return s.Err()
}

// extend writes at the end of a file, all or nothing.
func extend(f File, data []byte, size int64) error {
	err := writeAt(f, data, size)
	if err != nil && f.Truncate(size) != nil {
		return doubt{err}
	}
	return err
}

// withdrawn is the entries that a failed sync was to write. The system may go on showing such bytes and never write
// them, so they leave the file, where the next start would trust them, and the next sync writes them afresh.
type withdrawn struct {
	entries []byte
	offset  int64
}

// withdraw takes the entries that a scanner covers out of its file, after a sync failed with cause. It returns the
// error to report.
func (w *withdrawn) withdraw(s scanner, cause error) error {
	var err error
	offset := s.at - s.base
	if w.entries == nil && s.at < s.end {
		err = s.need(int(s.end - s.at))
		entries := s.buf
		for err == nil && s.at < s.end {
			_, err = s.next()
		}
		*w = withdrawn{entries, offset}
	}
	if errors.Join(err, s.file.Truncate(offset)) != nil {
		return doubt{cause}
	}
	return cause
}

// sync syncs a file, with the entries back in it.
func (w withdrawn) sync(f File) error {
	if w.entries != nil {
		if err := writeAt(f, w.entries, w.offset); err != nil {
			return err
		}
	}
	return f.Sync()
}

// syncOrRewrite syncs a file of that size, whose unsynced bytes cannot be withdrawn. After a failure the system may go
// on showing them and never write them, so they are written again, for the next start to sync.
func syncOrRewrite(f File, size int64) error {
	err := f.Sync()
	if err != nil {
		_, _ = io.Copy(io.NewOffsetWriter(f, 0), io.NewSectionReader(f, 0, size))
	}
	return err
}
