package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/gofrs/flock"
)

// FS is the file system under a store. Tests supply one that fills up, fails and loses power.
type FS interface {
	Files
	Folders
	// Lock keeps other processes out of a directory, or fails with ErrLocked.
	Lock(dir string) (io.Closer, error)
}

// Files opens, renames and removes files. A change of name lasts only after Folders.SyncDir.
type Files interface {
	// Open opens a file for reading and writing. With create, it makes the file or empties it.
	Open(path string, create bool) (File, error)
	Rename(from, to string) error
	Remove(path string) error
}

// Folders makes, lists and syncs directories.
type Folders interface {
	// Mkdir makes a directory whose parent exists, or fails with fs.ErrExist.
	Mkdir(path string) error
	// List returns the size of each entry, by name.
	List(dir string) (map[string]int64, error)
	SyncDir(dir string) error
}

// File is an open file. What is written lasts only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	Truncate(size int64) error
}

const (
	privateDir  = 0o700
	privateFile = 0o600
	lockFile    = "LOCK"
)

type osFS struct{}

func (osFS) Open(path string, create bool) (File, error) {
	flag := os.O_RDWR
	if create {
		flag |= os.O_CREATE | os.O_TRUNC
	}
	return os.OpenFile(path, flag, privateFile)
}

func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) Remove(path string) error     { return os.Remove(path) }
func (osFS) Mkdir(path string) error      { return os.Mkdir(path, privateDir) }

func (osFS) List(dir string) (map[string]int64, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sizes := make(map[string]int64, len(entries))
	for _, e := range entries {
		info, err := e.Info()
		if err != nil {
			return nil, err
		}
		sizes[e.Name()] = info.Size()
	}
	return sizes, nil
}

func (osFS) SyncDir(dir string) error { return SyncDir(dir) }

// SyncDir makes the names in a folder of the real file system last.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // it has no such call, and NTFS journals names
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (o osFS) Lock(dir string) (io.Closer, error) {
	names, err := o.List(dir)
	if err != nil {
		return nil, err
	}
	// A directory that holds only someone else's files keeps its mode. So does a mounted volume that another user
	// owns, where this fails. All that the store puts inside is private either way.
	if len(names) == 0 {
		_ = os.Chmod(dir, privateDir)
	}
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetPermissions(privateFile))
	switch got, err := lock.TryLock(); {
	case err != nil:
		return nil, err
	case !got:
		return nil, ErrLocked
	}
	return lock, nil
}

// MakeDir is os.MkdirAll for a private folder that must outlast a loss of power.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return makeDir(osFS{}, filepath.Clean(dir))
	}
	return os.MkdirAll(dir, privateDir) // which says what is wrong, if anything
}

// makeDir makes a directory and its missing parents, so that they last.
func makeDir(disk FS, dir string) error {
	parent := filepath.Dir(dir)
	err := disk.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeDir(disk, parent); err == nil {
			err = disk.Mkdir(dir)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// The directory may be one that a crash left unsynced. A parent that we may not read is not one that we wrote to.
	if err := syncDir(disk, parent); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// syncDir cannot be tried again: a second sync may succeed and leave out what the first one lost.
func syncDir(disk FS, dir string) error {
	if err := disk.SyncDir(dir); err != nil {
		return doubt{err}
	}
	return nil
}

// withFile lends an open file to use.
func withFile(disk FS, path string, create bool, use func(File) error) error {
	f, err := disk.Open(path, create)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// replaceFile gives a file the content that fill writes. A crash, or an error that is a doubt, leaves the old
// file or the new. Any other error leaves the old.
func replaceFile(disk FS, path string, fill func(File) error) error {
	draft := path + ".new"
	err := withFile(disk, draft, true, func(f File) error {
		if err := fill(f); err != nil {
			return err
		}
		return f.Sync()
	})
	if err == nil {
		if err = disk.Rename(draft, path); err != nil && !NoRoom(err) {
			err = doubt{err}
		}
	}
	if err != nil {
		_ = disk.Remove(draft) // the next attempt empties it anyway
		return err
	}
	return syncDir(disk, filepath.Dir(path))
}

// WriteFile durably gives a file of the real file system that content. A crash leaves the old file or the new.
func WriteFile(path string, data []byte) error {
	return replaceFile(osFS{}, path, func(f File) error { return writeAt(f, data, 0) })
}

func writeAt(f File, data []byte, offset int64) error {
	_, err := f.WriteAt(data, offset)
	return err
}

// readStart returns up to n bytes from the start of a file.
func readStart(disk FS, path string, n int) ([]byte, error) {
	data := make([]byte, n)
	err := withFile(disk, path, false, func(f File) (err error) {
		if n, err = f.ReadAt(data, 0); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return data[:n], err
}
