package file

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// position is what a source keeps between runs. It is saved before messages are handed out, so that a stream's
// number never stands for two different messages.
type position struct {
	Stream string `json:"stream"`
	// Digest covers the first Read messages, of which the first Done are settled.
	Read   uint64 `json:"read"`
	Digest string `json:"digest"`
	Done   uint64 `json:"done"`
	// Sound is set if the last of those could not be read, and so may have been half written. It covers the others.
	Sound string `json:"sound,omitempty"`
}

type source struct {
	bridge.Subscription
	file    *os.File
	content *io.SectionReader
	format  Format
	path    string // of the position; "" if none is kept

	next   reader // nil until the first Receive
	count  uint64 // of the messages that next has returned
	digest hash.Hash
	sound  string // the digest before the last message, if that has a fault
	saved  position
	done   atomic.Uint64
}

func openSource(e *Endpoint, sub bridge.Subscription) (*source, error) {
	root, err := os.OpenRoot(e.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if info, err := root.Stat(sub.Address); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", sub.Address)
	}
	f, err := root.Open(sub.Address)
	if err != nil {
		return nil, fmt.Errorf("in folder %s: %w", e.dir, err)
	}
	s := &source{Subscription: sub, file: f, format: e.options.Format, digest: sha256.New()}
	size, err := readableSize(f, root, sub.Address)
	if s.content = io.NewSectionReader(f, 0, size); err == nil && !sub.Temporary {
		id := sha256.Sum256([]byte(sub.ID))
		s.path = filepath.Join(e.positions, fmt.Sprintf(".%s.%x.position", sub.Address, id[:8]))
		err = s.load()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return s, nil
}

func (s *source) load() error {
	text, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return store.MakeDir(filepath.Dir(s.path))
	}
	if err == nil && (json.Unmarshal(text, &s.saved) != nil || s.saved.Stream == "" || s.saved.Done > s.saved.Read || s.saved.Sound != "" && s.saved.Read == 0) {
		return fmt.Errorf("%s is damaged: remove it to read %s from its start", s.path, s.Address)
	}
	s.done.Store(s.saved.Done)
	return err
}

func (s *source) save() error {
	if s.path == "" {
		return nil
	}
	if s.saved.Done = s.done.Load(); s.AtMostOnce {
		s.saved.Done = s.saved.Read
	}
	text, _ := json.Marshal(s.saved)
	if err := store.WriteFile(s.path, text); err != nil {
		return fmt.Errorf("cannot keep the position (a data_dir would hold it): %w", err)
	}
	return nil
}

func (s *source) read() (message.Message, error) {
	m, identity, err := s.next()
	if err == nil {
		if s.sound = ""; m.Fault != nil {
			s.sound = s.sum()
		}
		s.digest.Write(binary.BigEndian.AppendUint64(nil, uint64(len(identity))))
		s.digest.Write(identity)
		s.count++
	}
	return m, err
}

func (s *source) sum() string { return hex.EncodeToString(s.digest.Sum(nil)) }

// seek goes to the start, and passes n messages or as many as there are.
func (s *source) seek(ctx context.Context, n uint64) error {
	s.next, s.count = newReader(s.content, s.format), 0
	for s.digest.Reset(); s.count < n; {
		if _, err := s.read(); errors.Is(err, io.EOF) {
			break
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			s.next = nil
			return err
		}
	}
	return nil
}

// resume goes on after the settled messages, if the file still starts with all that were ever handed out.
func (s *source) resume(ctx context.Context) error {
	if err := s.seek(ctx, s.saved.Read); err != nil {
		return err
	}
	if s.sum() != s.saved.Digest && s.saved.Sound != "" {
		s.forgetLast()
		if err := s.seek(ctx, s.saved.Read); err != nil {
			return err
		}
	}
	switch {
	case s.saved.Stream != "" && s.sum() == s.saved.Digest:
		s.Log.Info("resuming a file; remove the position to read it again", "file", s.Address, "after_messages", s.saved.Done, "position", s.path)
	case s.saved.Stream != "":
		s.Log.Warn("the file has changed since it was last read, so it is read from its start", "file", s.Address)
		fallthrough
	default:
		s.saved = position{Stream: newStream()}
		s.done.Store(0)
	}
	if s.count == s.saved.Done {
		return nil
	}
	return s.seek(ctx, s.saved.Done)
}

// forgetLast takes back a message that could not be read, so that it may come again as it is now.
func (s *source) forgetLast() {
	p := &s.saved
	p.Read, p.Digest, p.Sound = p.Read-1, p.Sound, ""
	if p.Done >= p.Read { // no earlier one comes again, and its dead letter may have used its number
		p.Done, p.Stream = p.Read, newStream()
	}
	s.done.Store(p.Done)
}

func newStream() string { return "file-" + rand.Text() }

// Receive implements bridge.Source.
func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	const mostBytes = 4 << 20
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s.next == nil {
		if err := s.resume(ctx); err != nil {
			return nil, err
		}
	}
	var batch []message.Message
	for size := 0; len(batch) == 0 || len(batch) < s.Window/2 && size < min(mostBytes, s.WindowBytes); {
		m, err := s.read()
		if errors.Is(err, io.EOF) && batch != nil {
			break
		} else if err != nil {
			return nil, err
		}
		m.Address, m.Position = s.Address, message.Position{Stream: s.saved.Stream, Seq: s.count}
		batch, size = append(batch, m), size+m.Size()
	}
	if s.count > s.saved.Read {
		s.saved.Read, s.saved.Digest, s.saved.Sound = s.count, s.sum(), s.sound
	}
	if err := s.save(); err != nil {
		s.path = "" // Close must not record as read what was never handed out
		return nil, err
	}
	return batch, nil
}

// Settle implements bridge.Source.
func (s *source) Settle(n int) { s.done.Add(uint64(n)) }

// Close implements bridge.Source.
func (s *source) Close(context.Context) (err error) {
	if s.done.Load() > s.saved.Done {
		err = s.save()
	}
	return errors.Join(err, s.file.Close())
}
