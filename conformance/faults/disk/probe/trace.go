package probe

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"

	"github.com/crossmq/crossmq/internal/store"
)

// Kind is what a Step does.
type Kind byte

// The kinds.
const (
	Create Kind = iota
	Write
	Truncate
	Sync
	FailedSync
	Rename // to the path in Data
	Remove
	Mkdir
	SyncDir
)

// Step is one change to the disk. Its paths start at the data directory.
type Step struct {
	Kind   Kind
	Path   string
	Offset int64
	Data   []byte
}

type stepHeader struct {
	Kind               Kind
	Offset             int64
	PathSize, DataSize uint32
}

func (s Step) encode() []byte {
	header, _ := binary.Append(nil, binary.LittleEndian, stepHeader{s.Kind, s.Offset, uint32(len(s.Path)), uint32(len(s.Data))}) // its size is fixed
	return append(append(header, s.Path...), s.Data...)
}

// ReadTrace visits each whole step, and returns their size. A kill may have cut the last one short.
func ReadTrace(trace io.Reader, visit func(Step)) (size int64, err error) {
	for r := bufio.NewReaderSize(trace, 1<<20); ; {
		var h stepHeader
		err := binary.Read(r, binary.LittleEndian, &h)
		rest := make([]byte, h.PathSize+h.DataSize)
		if err == nil {
			_, err = io.ReadFull(r, rest)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return size, nil
		}
		if err != nil {
			return size, err
		}
		visit(Step{h.Kind, string(rest[:h.PathSize]), h.Offset, rest[h.PathSize:]})
		size += int64(binary.Size(h) + len(rest))
	}
}

// Apply takes the step in a directory of a disk.
func (s Step) Apply(disk store.FS, dir string) error {
	path := filepath.Join(dir, s.Path)
	switch s.Kind {
	case Rename:
		return disk.Rename(path, filepath.Join(dir, string(s.Data)))
	case Remove:
		return disk.Remove(path)
	case Mkdir:
		return disk.Mkdir(path)
	case SyncDir:
		return disk.SyncDir(path)
	}
	f, err := disk.Open(path, s.Kind == Create)
	if err != nil {
		return err
	}
	switch s.Kind {
	case Write:
		_, err = f.WriteAt(s.Data, s.Offset)
	case Truncate:
		err = f.Truncate(s.Offset)
	case Sync, FailedSync:
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
