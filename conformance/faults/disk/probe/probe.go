// Package probe is the part of the disk's model that runs inside crossmq. It passes each call on to the real disk,
// keeps a trace of the changes, and fails or slows calls while a switch is on. It imports nothing that
// crossmq does not.
package probe

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/internal/store"
)

// The files in a model's folder. A switch is on while its file exists.
const (
	TraceFile     = "trace"
	RefusalsFile  = "refusals" // a byte for each call that was failed
	FullSwitch    = "full"
	FailingSwitch = "sync-failing"
	SlowSwitch    = "slow"
)

// SlowestSync is the most that SlowSwitch adds to a sync.
const SlowestSync = 200 * time.Millisecond

// Folder returns where the model of a data directory keeps its files.
func Folder(dataDir string) string { return filepath.Clean(dataDir) + ".model" }

// Wrap returns the disk itself if the data directory has no model.
func Wrap(disk store.FS, dataDir string) store.FS {
	if _, err := os.Stat(Folder(dataDir)); err != nil {
		return disk
	}
	return &probe{FS: disk, dir: filepath.Clean(dataDir)}
}

type probe struct {
	store.FS
	dir string

	mu    sync.Mutex // held from the tracing of a step until it is taken
	trace *os.File   // nil until the directory is ours
}

// Lock also brings the disk in line with the trace, whose last step a kill may have kept from it.
func (p *probe) Lock(dir string) (io.Closer, error) {
	lock, err := p.FS.Lock(dir)
	if err != nil {
		return nil, err
	}
	trace, err := os.OpenFile(filepath.Join(Folder(p.dir), TraceFile), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	var last Step
	size, err := ReadTrace(trace, func(s Step) { last = s })
	if size > 0 {
		_ = last.Apply(p.FS, p.dir) // it fails if it was taken, or does the same again
	}
	if err = errors.Join(err, trace.Truncate(size)); err != nil {
		return nil, errors.Join(err, trace.Close(), lock.Close())
	}
	p.trace = trace
	return lock, nil
}

func (p *probe) relative(path string) string {
	relative, _ := filepath.Rel(p.dir, path) // the store joins every path to dir
	return relative
}

// take traces a step, and then has the real disk take it.
func (p *probe) take(s Step, act func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trace != nil {
		s.Path = p.relative(s.Path)
		if _, err := p.trace.Write(s.encode()); err != nil {
			panic(err) // a model with a gap would blame the product
		}
	}
	return act()
}

func (p *probe) isOn(name string) bool {
	_, err := os.Stat(filepath.Join(Folder(p.dir), name))
	return err == nil
}

func (p *probe) refuse(op, path string, cause error) error {
	if f, err := os.OpenFile(filepath.Join(Folder(p.dir), RefusalsFile), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = f.WriteString(".") // a test that misses it fails
		_ = f.Close()
	}
	return &fs.PathError{Op: op, Path: path, Err: cause}
}

func (p *probe) Open(path string, create bool) (f store.File, err error) {
	open := func() error {
		f, err = p.FS.Open(path, create)
		return err
	}
	switch {
	case !create:
		err = open()
	case p.isOn(FullSwitch):
		err = p.refuse("open", path, syscall.ENOSPC)
	default:
		err = p.take(Step{Kind: Create, Path: path}, open)
	}
	if err != nil {
		return nil, err
	}
	return &file{f, p, path}, nil
}

func (p *probe) Rename(from, to string) error {
	return p.take(Step{Kind: Rename, Path: from, Data: []byte(p.relative(to))}, func() error { return p.FS.Rename(from, to) })
}

func (p *probe) Remove(path string) error {
	return p.take(Step{Kind: Remove, Path: path}, func() error { return p.FS.Remove(path) })
}

func (p *probe) Mkdir(path string) error {
	if _, err := os.Stat(path); err != nil && p.isOn(FullSwitch) {
		return p.refuse("mkdir", path, syscall.ENOSPC)
	}
	return p.take(Step{Kind: Mkdir, Path: path}, func() error { return p.FS.Mkdir(path) })
}

// SyncDir, like Sync, is traced once the real disk is through, so that a loss of power can come while it runs.
func (p *probe) SyncDir(dir string) error {
	if err := p.FS.SyncDir(dir); err != nil {
		return err
	}
	return p.take(Step{Kind: SyncDir, Path: dir}, func() error { return nil })
}

type file struct {
	store.File
	probe *probe
	path  string
}

// WriteAt on a full disk writes half of what would make the file grow.
func (f *file) WriteAt(data []byte, offset int64) (n int, err error) {
	var refusal error
	if f.probe.isOn(FullSwitch) {
		if info, err := os.Stat(f.path); err == nil && offset+int64(len(data)) > info.Size() {
			data, refusal = data[:len(data)/2], f.probe.refuse("write", f.path, syscall.ENOSPC)
		}
	}
	err = f.probe.take(Step{Write, f.path, offset, data}, func() (err error) {
		n, err = f.File.WriteAt(data, offset)
		return err
	})
	return n, errors.Join(err, refusal)
}

func (f *file) Truncate(size int64) error {
	return f.probe.take(Step{Kind: Truncate, Path: f.path, Offset: size}, func() error { return f.File.Truncate(size) })
}

func (f *file) Sync() error {
	if f.probe.isOn(FailingSwitch) {
		return f.probe.take(Step{Kind: FailedSync, Path: f.path}, func() error { return f.probe.refuse("sync", f.path, syscall.EIO) })
	}
	if f.probe.isOn(SlowSwitch) {
		time.Sleep(rand.N(SlowestSync))
	}
	if err := f.File.Sync(); err != nil {
		return err
	}
	return f.probe.take(Step{Kind: Sync, Path: f.path}, func() error { return nil })
}
