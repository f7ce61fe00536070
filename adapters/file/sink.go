package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/mapping/dump"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// sink opens a file for each batch, so that it can be moved away between two, and several routes can share it.
type sink struct {
	*Endpoint
	log          *slog.Logger
	text, mqForm []byte
}

func openSink(e *Endpoint, log *slog.Logger) (*sink, error) {
	if err := store.MakeDir(e.dir); err != nil {
		return nil, err
	}
	return &sink{Endpoint: e, log: log}, nil
}

// Send implements bridge.Sink. A message is accepted once it is synced.
func (s *sink) Send(ctx context.Context, batch []bridge.Outbound) error {
	for len(batch) > 0 {
		n := 1
		for n < len(batch) && batch[n].Address == batch[0].Address {
			n++
		}
		if err := s.sendTo(ctx, batch[0].Address, batch[:n]); err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}

func (s *sink) sendTo(ctx context.Context, name string, batch []bridge.Outbound) error {
	unfit, format, now := checkName(name), s.written(name), time.Now()
	s.text = s.text[:0]
	for i := range batch {
		if unfit != nil {
			batch[i].Outcome = bridge.Outcome{Status: bridge.Rejected, Cause: message.AsFault(unfit, message.ReasonUnknownAddress)}
		} else if err := s.add(batch[i].Message, format, now); err != nil {
			batch[i].Outcome = bridge.Outcome{Status: bridge.Rejected, Cause: message.AsFault(err, message.ReasonHeader)}
		}
	}
	if len(s.text) == 0 {
		return nil
	}
	if err := s.write(ctx, name, format); err != nil {
		return fmt.Errorf("in folder %s: %w", s.dir, err)
	}
	for i := range batch {
		if batch[i].Outcome.Status != bridge.Rejected {
			batch[i].Outcome.Status = bridge.Accepted
		}
	}
	return nil
}

func (s *sink) add(m *message.Message, format Format, now time.Time) (err error) {
	if format == JSONLines {
		s.text = append(m.AppendJSON(s.text), '\n')
	} else if s.mqForm, err = mq.Append(s.mqForm[:0], m, mq.Defaults(), now); err == nil {
		s.text, err = dump.Append(s.text, s.mqForm)
	}
	return err
}

// write adds the text to the file, all or nothing.
func (s *sink) write(ctx context.Context, name string, format Format) error {
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	intents, err := root.OpenFile(intentName(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer intents.Close()
	lock := flock.New(filepath.Join(s.dir, intentName(name)))
	if _, err := lock.TryLockContext(ctx, time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	f, err := root.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	in, err := s.prepare(f, intents, format)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := writeSynced(intents, in.record(s.text), intentAt); err != nil {
		return err
	}
	if in.Start == 0 {
		if err := store.SyncDir(s.dir); err != nil {
			return err
		}
	}
	if err := writeSynced(f, s.text, in.Start); err != nil {
		return errors.Join(err, f.Truncate(in.Start))
	}
	return intents.Truncate(intentAt)
}

func writeSynced(f *os.File, data []byte, at int64) error {
	if _, err := f.WriteAt(data, at); err != nil {
		return err
	}
	return f.Sync()
}

// prepare removes any unfinished append, makes sure that the text can follow what is there, and says where it will go.
func (s *sink) prepare(f, intents *os.File, format Format) (in intent, err error) {
	if in.Start, err = wholeSize(f, intents); err != nil {
		return in, err
	}
	if size, _ := f.Seek(0, io.SeekEnd); size > in.Start {
		s.log.Warn("removing a write that was cut short and never accepted", "file", f.Name(), "bytes", size-in.Start)
		if err := f.Truncate(in.Start); err != nil {
			return in, err
		}
	}
	if found := formatOf(io.NewSectionReader(f, 0, in.Start)); found != Auto && found != format {
		return in, fmt.Errorf("the file's format is not %s, so nothing is added to it", format)
	}
	if in.Start > 0 {
		var first, last [1]byte
		_, firstErr := f.ReadAt(first[:], 0)
		_, lastErr := f.ReadAt(last[:], in.Start-1)
		switch err := errors.Join(firstErr, lastErr); {
		case err != nil:
			return in, err
		case first[0] >= 0xFE:
			return in, errors.New("the file is in UTF-16, so nothing is added to it")
		case last[0] != '\n':
			s.text = append([]byte{'\n'}, s.text...)
		}
	}
	in.End = in.Start + int64(len(s.text))
	in.Check, err = checkBefore(f, in.Start)
	return in, err
}

// Close implements bridge.Sink.
func (s *sink) Close(context.Context) error { return nil }
