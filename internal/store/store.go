// Package store keeps bytes on disk so that they survive a crash or a loss of power. A store is a directory of logs,
// which are queues of records, and of keyed tables. docs/storage.md describes the files.
//
// All is safe for concurrent use. Nothing is durable until a Sync has returned nil. A write that fails has changed
// nothing, and a Sync that fails leaves its work to the next, so both may be tried again. Logs can be read and drained
// meanwhile. Only a failure that leaves the disk's state in doubt stops all writing: see Store.Err.
package store

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/crossmq/crossmq/internal/logs"
)

// Limits.
const (
	MaxName   = 255     // bytes in the name of a log or table
	MaxLogs   = 65536   // logs in a store
	MaxRecord = 1 << 30 // bytes in a record, or in a key with its value
)

const (
	formatVersion = 1
	formatLine    = "crossmq data format %d"
	logsDir       = "queues"
	tablesDir     = "tables"
	damagedDir    = "damaged"

	minSegment = 4 << 10
	maxSegment = 16 << 20
)

// FormatFile is the file that marks a directory as a store.
const FormatFile = "FORMAT"

// Errors that callers tell apart.
var (
	ErrLocked = errors.New("another process is using the directory")
	ErrFull   = errors.New("the data directory's quota is used up")
	ErrClosed = errors.New("the data directory is closed")
)

// Options are the settings of a store. The zero Options is ready.
type Options struct {
	// Quota is the size of all logs' files at which appends are refused. Zero means no limit.
	Quota int64
	// FS replaces the operating system's files.
	FS  FS
	Log *slog.Logger
}

// Store is an open directory.
type Store struct {
	dir         string
	disk        FS
	log         *slog.Logger
	lock        io.Closer
	quota       int64
	segmentSize int64
	used        atomic.Int64
	failure     atomic.Pointer[error]
	trouble     atomic.Pointer[error]

	mu     sync.Mutex
	closed bool
	logs   map[string]*Log // these two by file name
	tables map[string]*Table
}

// Open locks a directory, making it if need be, and recovers its logs. It cuts torn tails. A damaged log does not
// fail the opening: it is logged, and shows in that log's Stats and operations.
func Open(dir string, o Options) (*Store, error) {
	s := &Store{
		dir: filepath.Clean(dir), disk: cmp.Or[FS](o.FS, osFS{}), log: logs.OrDiscard(o.Log),
		quota: cmp.Or(o.Quota, math.MaxInt64), logs: map[string]*Log{}, tables: map[string]*Table{},
	}
	s.segmentSize = min(max(s.quota/16, minSegment), maxSegment)
	err := makeDir(s.disk, s.dir)
	if err == nil {
		s.lock, err = s.disk.Lock(s.dir)
	}
	if err == nil {
		if err = s.load(); err != nil {
			err = errors.Join(err, s.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	return s, nil
}

func (s *Store) load() error {
	if err := s.checkFormat(); err != nil {
		return err
	}
	files, err := s.list(logsDir)
	if err != nil {
		return err
	}
	for file := range files {
		l := newLog(s, file)
		if err := l.recover(); err != nil {
			return err
		}
		s.logs[file] = l
	}
	return nil
}

func (s *Store) checkFormat() error {
	path := filepath.Join(s.dir, FormatFile)
	text, err := readStart(s.disk, path, 64)
	if errors.Is(err, fs.ErrNotExist) {
		return replaceFile(s.disk, path, func(f File) error { return writeAt(f, fmt.Appendf(nil, formatLine+"\n", formatVersion), 0) })
	}
	if err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(strings.TrimPrefix(string(text), "\ufeff"), formatLine, &version); err != nil || version < 1 {
		return fmt.Errorf("%s does not hold a line such as %q", path, fmt.Sprintf(formatLine, formatVersion))
	}
	if version > formatVersion {
		return fmt.Errorf("it is in format %d, from a newer release; this release reads formats up to %d", version, formatVersion)
	}
	return s.disk.SyncDir(s.dir)
}

var ourFileName = regexp.MustCompile(`^[a-z0-9_-]+-[0-9a-f]{32}$`)

// list returns the sizes of the store's own entries in one of its folders, and makes their names last.
func (s *Store) list(folder string) (map[string]int64, error) {
	dir := filepath.Join(s.dir, folder)
	files, err := s.disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(files, func(name string, _ int64) bool { return !ourFileName.MatchString(name) })
	return files, s.disk.SyncDir(dir)
}

// CheckName says whether a log or table may have that name.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName {
		return fmt.Errorf("a name has 1 to %d bytes, and this one has %d", MaxName, len(name))
	}
	return nil
}

// fileName is safe on every file system. The hash tells names apart; what stands before it is a hint for people.
func fileName(name string) string {
	hint := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, strings.ToLower(name))
	hash := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.40s-%x", hint, hash[:16])
}

// Log returns the log of that name, the same one each time. It has no files until its first Append.
func (s *Store) Log(name string) (*Log, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	file := fileName(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	l := s.logs[file]
	if l == nil {
		if len(s.logs) >= MaxLogs {
			return nil, fmt.Errorf("the data directory has %d queues, which is the limit", MaxLogs)
		}
		l = newLog(s, file)
		s.logs[file] = l
	}
	if l.name.Load() == nil {
		l.name.Store(&name)
	}
	return l, nil
}

// Logs returns the logs that have files, by name.
func (s *Store) Logs() []*Log {
	s.mu.Lock()
	logs := slices.Collect(maps.Values(s.logs))
	s.mu.Unlock()
	logs = slices.DeleteFunc(logs, func(l *Log) bool { return !l.Exists() })
	slices.SortFunc(logs, func(a, b *Log) int { return cmp.Compare(a.Name(), b.Name()) })
	return logs
}

// Table returns the table of that name, the same one each time. It has no file until its first Put.
// The error for a damaged table is a *Damage; SalvageTables mends it.
func (s *Store) Table(name string) (*Table, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	t, err := s.table(fileName(name))
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.damage != nil {
		return nil, t.damage
	}
	return t, nil
}

func (s *Store) table(file string) (*Table, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	if t := s.tables[file]; t != nil {
		return t, nil
	}
	files, err := s.list(tablesDir)
	if err != nil {
		return nil, err
	}
	t := newTable(s, filepath.Join(s.dir, tablesDir, file))
	if err := t.recover(files[file]); err != nil {
		return nil, err
	}
	s.tables[file] = t
	return t, nil
}

// Usage returns the bytes that count against the quota, and the quota.
func (s *Store) Usage() (used, quota int64) { return s.used.Load(), s.quota }

// Close syncs everything, ends every Wait and unlocks the directory.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	var first error
	for _, l := range s.logs {
		first = cmp.Or(first, l.close())
	}
	for _, t := range s.tables {
		first = cmp.Or(first, t.close())
	}
	first = cmp.Or(first, s.Err())
	s.failure.Store(&ErrClosed)
	return errors.Join(first, s.lock.Close())
}
