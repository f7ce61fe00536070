// Package disk puts a model of a file system under the data directory of a real crossmq. The files stay real, and the
// binary keeps a trace of its writes and syncs, from which the model tells what a loss of power would leave.
package disk

import (
	"bytes"
	_ "embed"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/crossmq/crossmq/conformance/faults/disk/probe"
	"github.com/crossmq/crossmq/conformance/faults/variant"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
)

var (
	//go:embed probe/probe.go
	probeSource string
	//go:embed probe/trace.go
	traceSource string
)

// Probe is the change that a binary needs in order to run on a Disk. It does nothing in any other data directory.
func Probe() variant.Change {
	return variant.Change{
		Name:  "disk-probe",
		Edits: []variant.Edit{{File: "internal/store/store.go", Old: "osFS{}", New: "Wrap(osFS{}, dir)"}},
		Files: map[string]string{
			"internal/probe/probe.go": probeSource,
			"internal/probe/trace.go": traceSource,
			"internal/store/wrap.go":  "package store; var Wrap func(FS, string) FS",
			"cmd/crossmq/probe.go": `package main
				import ("github.com/crossmq/crossmq/internal/probe"; "github.com/crossmq/crossmq/internal/store")
				func init() { store.Wrap = probe.Wrap }`,
		},
	}
}

// Disk is the model of one data directory. Its trace holds all that was written since the last loss of power or damage.
type Disk struct {
	dir   string
	model *storetest.Disk // as things stood when the trace began
}

// New makes the data directory if need be, and a folder for the model beside it. No crossmq may be running there.
func New(dataDir string) (*Disk, error) {
	d := &Disk{dir: dataDir}
	err := errors.Join(os.MkdirAll(dataDir, 0o700), os.MkdirAll(probe.Folder(dataDir), 0o700))
	return d, errors.Join(err, d.set(probe.RefusalsFile, true), d.begin())
}

func (d *Disk) file(name string) string { return filepath.Join(probe.Folder(d.dir), name) }

// set makes an empty file, or removes it.
func (d *Disk) set(name string, on bool) error {
	if on {
		return os.WriteFile(d.file(name), nil, 0o600)
	}
	return os.RemoveAll(d.file(name))
}

// SetFull says whether files can be made or grow. It takes effect at once.
func (d *Disk) SetFull(full bool) error { return d.set(probe.FullSwitch, full) }

// SetSyncFailing says whether syncs of files fail. As on Linux, what such a sync was to write can still be read, and
// no later sync writes it: only a PowerLoss shows whether crossmq trusted it.
func (d *Disk) SetSyncFailing(failing bool) error { return d.set(probe.FailingSwitch, failing) }

// SetSlow says whether each sync of a file takes up to probe.SlowestSync longer, so that files fall behind each other.
func (d *Disk) SetSlow(slow bool) error { return d.set(probe.SlowSwitch, slow) }

// Refusals counts the calls that the switches have failed so far.
func (d *Disk) Refusals() int {
	refusals, _ := os.ReadFile(d.file(probe.RefusalsFile)) // no file, no refusals
	return len(refusals)
}

// begin starts a trace, with all that the real directory holds counted as synced.
func (d *Disk) begin() error {
	entries, err := d.entries()
	if err != nil {
		return err
	}
	d.model = storetest.NewDisk()
	for _, path := range slices.Sorted(maps.Keys(entries)) {
		steps := []probe.Step{{Kind: probe.Mkdir, Path: path}}
		if data := entries[path]; data != nil {
			steps = []probe.Step{{Kind: probe.Create, Path: path}, {Kind: probe.Write, Path: path, Data: data}, {Kind: probe.Sync, Path: path}}
		}
		for _, step := range append(steps, probe.Step{Kind: probe.SyncDir, Path: filepath.Dir(path)}) {
			err = errors.Join(err, step.Apply(d.model, "."))
		}
	}
	return errors.Join(err, d.set(probe.TraceFile, true))
}

var storesOwn = regexp.MustCompile(`^(FORMAT|queues|tables|damaged)\b`)

// entries returns the store's files by path, and its folders, whose content is nil.
func (d *Disk) entries() (map[string][]byte, error) {
	entries, root := map[string][]byte{}, os.DirFS(d.dir)
	return entries, fs.WalkDir(root, ".", func(path string, e fs.DirEntry, err error) error {
		switch {
		case err != nil || !storesOwn.MatchString(path):
		case e.IsDir():
			entries[path] = nil
		default:
			entries[path], err = fs.ReadFile(root, path)
		}
		return err
	})
}

// PowerLoss discards or tears what was not synced, in files and in folders, as the seed decides. The process must have
// ended. It returns how many files and folders that changed.
func (d *Disk) PowerLoss(seed uint64) (changed int, err error) {
	if err := d.replay(); err != nil {
		return 0, err
	}
	before, err := d.entries()
	if err != nil {
		return 0, err
	}
	d.model = d.model.Restart(rand.New(rand.NewPCG(seed, 0)))
	after := d.model.Entries()
	for path := range before {
		if _, kept := after[path]; !kept {
			changed, err = changed+1, errors.Join(err, os.RemoveAll(filepath.Join(d.dir, path)))
		}
	}
	for _, path := range slices.Sorted(maps.Keys(after)) {
		switch old, existed := before[path]; {
		case existed && bytes.Equal(old, after[path]):
		case after[path] == nil:
			changed, err = changed+1, errors.Join(err, os.Mkdir(filepath.Join(d.dir, path), 0o700))
		default:
			changed, err = changed+1, errors.Join(err, os.WriteFile(filepath.Join(d.dir, path), after[path], 0o600))
		}
	}
	return changed, errors.Join(err, d.set(probe.TraceFile, true))
}

func (d *Disk) replay() error {
	trace, err := os.Open(d.file(probe.TraceFile))
	if err != nil {
		return err
	}
	defer trace.Close()
	_, err = probe.ReadTrace(trace, func(s probe.Step) {
		if s.Kind == probe.FailedSync {
			d.model.Inject(storetest.FailedSync, 0)
		}
		_ = s.Apply(d.model, ".") // what fails here failed on the real disk too
	})
	if err == nil && d.model.Entries()[store.FormatFile] == nil && d.exists(store.FormatFile) {
		return errors.New("the data directory has changed and left no trace: build crossmq with Probe")
	}
	return err
}

func (d *Disk) exists(path string) bool {
	_, err := os.Stat(filepath.Join(d.dir, path))
	return err == nil
}
