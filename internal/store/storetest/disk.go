// Package storetest is a disk in memory that loses power, fills up and fails.
package storetest

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/crossmq/crossmq/internal/store"
)

// Fault is what goes wrong at a step. Each call that changes the disk is a step.
type Fault int

// The faults.
const (
	// Crash tears the step's write, and fails every call from then on.
	Crash Fault = iota
	// Full lets no file grow or be made from the step on.
	Full
	// FailedSync fails the first sync of a file from the step on. As on Linux, what was waiting can still be read,
	// and no later sync writes it.
	FailedSync
)

// sector is the unit in which unsynced writes survive. Real ones are larger, and tear less.
const sector = 64

// ErrCrashed is the error of every call after a Crash.
var ErrCrashed = errors.New("the machine is down")

// Disk is a store.FS. It is safe for concurrent use.
type Disk struct {
	// BeforeSync, if set, runs before each sync of a file, without any lock.
	BeforeSync func(path string)

	mu      sync.Mutex
	names   map[string]*node
	lasting map[string]*node // the names as their directories were last synced
	steps   int
	fault   Fault
	faultAt int
	struck  bool
	open    int
	read    int
	locked  bool
}

type node struct {
	dir     bool
	data    []byte
	lasting []byte
	dirty   map[int]bool // sectors
}

// NewDisk returns a disk with an empty current directory.
func NewDisk() *Disk {
	root := &node{dir: true}
	return &Disk{names: map[string]*node{".": root}, lasting: map[string]*node{".": root}}
}

// Inject makes a fault strike after so many more steps, and ends the one before it.
func (d *Disk) Inject(fault Fault, after int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault, d.faultAt, d.struck = fault, d.steps+after+1, false
}

// Heal ends the fault.
func (d *Disk) Heal() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faultAt = 0
}

// Entries returns the files by path, and the folders, whose content is nil. The next write may change the result.
func (d *Disk) Entries() map[string][]byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries := map[string][]byte{}
	for path, n := range d.names {
		if entries[path] = n.data; n.data == nil && !n.dir {
			entries[path] = []byte{}
		}
	}
	delete(entries, ".")
	return entries
}

// Counts is what has happened to a disk.
type Counts struct {
	Struck    bool // the fault has failed a call
	OpenFiles int
	BytesRead int
}

// Counts returns the counts so far.
func (d *Disk) Counts() Counts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return Counts{d.struck, d.open, d.read}
}

// Restart returns the disk as the next process finds it, and leaves this one crashed. With a nil powerLoss only the
// process died. Otherwise chance decides which unsynced sectors, sizes and names are still there.
func (d *Disk) Restart(powerLoss *rand.Rand) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault, d.struck = Crash, true
	if powerLoss == nil {
		return &Disk{names: maps.Clone(d.names), lasting: maps.Clone(d.lasting)}
	}
	odds := []float64{0, 0.5, 0.95}[powerLoss.IntN(3)]
	return d.remains(func() bool { return powerLoss.Float64() < odds })
}

// Synced returns what the worst loss of power would leave. This disk goes on working.
func (d *Disk) Synced() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.remains(func() bool { return false })
}

func (d *Disk) remains(survives func() bool) *Disk {
	next := NewDisk()
	all := maps.Clone(d.lasting)
	maps.Copy(all, d.names)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		n := d.lasting[path]
		if survives() {
			n = d.names[path]
		}
		if n == nil || next.names[filepath.Dir(path)] == nil {
			continue
		}
		if next.names[path] = (&node{dir: n.dir}); !n.dir {
			kept := n.writeBack(slices.Clone(n.lasting), survives)
			next.names[path].data, next.names[path].lasting = kept, slices.Clone(kept)
		}
	}
	next.lasting = maps.Clone(next.names)
	return next
}

// writeBack makes some of the waiting changes to the lasting content.
func (n *node) writeBack(content []byte, written func() bool) []byte {
	if written() {
		content = resize(content, len(n.data))
	}
	for _, s := range slices.Sorted(maps.Keys(n.dirty)) {
		if start := s * sector; start < min(len(content), len(n.data)) && written() {
			copy(content[start:], n.data[start:min(start+sector, len(n.data))])
		}
	}
	return content
}

func resize(data []byte, size int) []byte {
	return append(data[:min(size, len(data))], make([]byte, max(0, size-len(data)))...)
}

func (d *Disk) down() bool { return d.struck && d.fault == Crash }

// step counts a change, and returns its failure if it is one that the fault hits.
func (d *Disk) step(grows, syncs bool) error {
	d.steps++
	due := d.faultAt > 0 && d.steps >= d.faultAt
	var err error
	switch {
	case d.down() || due && d.fault == Crash:
		err = ErrCrashed
	case due && d.fault == Full && grows:
		err = syscall.ENOSPC
	case due && d.fault == FailedSync && syncs && !d.struck:
		err = syscall.EIO
	}
	d.struck = d.struck || err != nil
	return err
}

func (d *Disk) find(path string) (*node, error) {
	switch n := d.names[path]; {
	case d.down():
		return nil, ErrCrashed
	case n == nil:
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	default:
		return n, nil
	}
}

func (d *Disk) create(path string, dir bool) (*node, error) {
	if _, err := d.find(filepath.Dir(path)); err != nil {
		return nil, err
	}
	if err := d.step(true, false); err != nil {
		return nil, err
	}
	d.names[path] = &node{dir: dir}
	return d.names[path], nil
}

// Open implements store.Files.
func (d *Disk) Open(path string, create bool) (store.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.find(path)
	if create {
		n, err = d.create(path, false)
	}
	if err != nil {
		return nil, err
	}
	d.open++
	return &file{d, n, path}, nil
}

// Rename implements store.Files.
func (d *Disk) Rename(from, to string) error {
	return d.change(from, func(n *node) {
		delete(d.names, from)
		d.names[to] = n
	})
}

// Remove implements store.Files.
func (d *Disk) Remove(path string) error {
	return d.change(path, func(*node) { delete(d.names, path) })
}

// SyncDir implements store.Folders.
func (d *Disk) SyncDir(dir string) error {
	return d.change(dir, func(*node) {
		maps.DeleteFunc(d.lasting, func(path string, _ *node) bool { return filepath.Dir(path) == dir })
		for path, n := range d.names {
			if filepath.Dir(path) == dir {
				d.lasting[path] = n
			}
		}
	})
}

func (d *Disk) change(path string, apply func(*node)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.find(path)
	if err == nil {
		err = d.step(false, false)
	}
	if err == nil {
		apply(n)
	}
	return err
}

// Mkdir implements store.Folders.
func (d *Disk) Mkdir(path string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.names[path] != nil {
		return fs.ErrExist
	}
	_, err := d.create(path, true)
	return err
}

// List implements store.Folders.
func (d *Disk) List(dir string) (map[string]int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	sizes := map[string]int64{}
	for path, n := range d.names {
		if filepath.Dir(path) == dir && path != dir {
			sizes[filepath.Base(path)] = int64(len(n.data))
		}
	}
	_, err := d.find(dir)
	return sizes, err
}

// Lock implements store.FS.
func (d *Disk) Lock(string) (io.Closer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.locked {
		return nil, store.ErrLocked
	}
	d.locked = true
	return (*lock)(d), nil
}

type lock Disk

func (l *lock) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.locked = false
	return nil
}

type file struct {
	*Disk
	*node
	path string
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down() {
		return 0, ErrCrashed
	}
	n := copy(p, f.data[min(int(offset), len(f.data)):])
	if f.read += n; n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down() {
		return 0, ErrCrashed
	}
	start := int(offset)
	grows := start+len(p) > len(f.data)
	err := f.step(grows, false)
	if err != nil && !grows {
		return 0, err // only a loss of power tears a small write in place
	}
	if err != nil {
		p = p[:len(p)*(f.steps%8)/8]
	}
	f.data = resize(f.data, max(len(f.data), start+len(p)))
	copy(f.data[start:], p)
	if f.dirty == nil {
		f.dirty = map[int]bool{}
	}
	for s := start / sector; s*sector < start+len(p); s++ {
		f.dirty[s] = true
	}
	return len(p), err
}

func (f *file) Sync() error {
	if f.BeforeSync != nil {
		f.BeforeSync(f.path)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.step(false, true)
	if err == nil {
		f.node.lasting = f.writeBack(f.node.lasting, func() bool { return true })
	}
	if !f.down() {
		f.dirty = nil
	}
	return err
}

func (f *file) Truncate(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.step(false, false)
	if err == nil {
		f.data = resize(f.data, int(size))
	}
	return err
}

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open--
	return nil
}

// EveryStep runs a trial for each fault at each step of a workload, with a seed of its own. The trial injects the
// fault, and reports whether it struck; once it no longer does, the workload has no more steps.
func EveryStep(trial func(fault Fault, step int, chance *rand.Rand) (struck bool)) {
	for _, fault := range []Fault{Crash, Full, FailedSync} {
		for step := 0; trial(fault, step, rand.New(rand.NewPCG(uint64(fault), uint64(step)))); {
			step++
		}
	}
}
