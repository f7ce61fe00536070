package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

// fileClient follows a file of JSON lines.
type fileClient struct {
	dir, name string
	offset    int64 // of the first line that it has not seen
}

func (*fileClient) produce(context.Context, *feed) error {
	return errors.New("a route ends with its file, and so cannot be fed through one")
}

func (c *fileClient) consume(ctx context.Context, subscribed func(), see func(judge.Message)) error {
	subscribed()
	for {
		text, err := c.appended()
		if err != nil {
			return err
		}
		c.offset += int64(len(text))
		for line := range bytes.Lines(text) {
			see(messageInLine(line))
		}
		if err := sleep(ctx, tick); err != nil {
			return err
		}
	}
}

// lock blocks until it has shut the file's writers out. Closing it lets them in.
func (c *fileClient) lock() (*os.File, error) {
	lock, err := os.Open(filepath.Join(c.dir, "."+c.name+".lock"))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_SH); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// appended returns what is new, unless an append is unfinished: the next writer would remove that one.
func (c *fileClient) appended() ([]byte, error) {
	lock, err := c.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if note, err := io.ReadAll(lock); err != nil || len(note) > 1 { // the first byte is no part of a note
		return nil, err
	}
	file, err := os.Open(filepath.Join(c.dir, c.name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(c.offset, io.SeekStart); err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}

// messageInLine makes a line that is not the JSON form a message that was never sent.
func messageInLine(line []byte) judge.Message {
	var m struct {
		Headers, Properties map[string]any
		Bytes               string
	}
	jsonErr := json.Unmarshal(line, &m)
	body, hexErr := hex.DecodeString(m.Bytes)
	if jsonErr != nil || hexErr != nil {
		return judge.Message{Body: line}
	}
	return messageOf(body, func(name string) string {
		fields := m.Properties
		if name == idField {
			fields = m.Headers
		}
		text, _ := fields[name].(string)
		return text
	})
}
