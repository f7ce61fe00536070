// Command audit is a message exit that adds a JSON line about each message to the file named in its data string.
// A line has a digest of the body, never the body. While the file cannot be written, messages wait.
package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/message"
)

func main() { exits.Serve(new(trail).exit()) }

type entry struct {
	Time          time.Time `json:"time"`
	Route         string    `json:"route"`
	Address       string    `json:"address,omitempty"`
	MessageID     string    `json:"message_id,omitempty"`
	CorrelationID string    `json:"correlation_id,omitempty"`
	User          string    `json:"user,omitempty"`
	Bytes         int       `json:"bytes"`
	SHA256        string    `json:"sha256"`
}

type trail struct {
	file *os.File
	torn bool // the last line was cut short
}

func (t *trail) exit() exits.Exit {
	return exits.Exit{
		Start: func(path string) (err error) {
			t.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
			return err
		},
		End:     func() error { return errors.Join(t.file.Sync(), t.file.Close()) },
		Message: t.record,
	}
}

func (t *trail) record(m *exits.Message) error {
	body := m.Body.Data
	if m.Body.Value.Present() {
		body = []byte(m.Body.Value.Text())
	}
	sum := sha256.Sum256(body)
	line, err := json.Marshal(entry{
		time.Now().UTC(), m.Route, m.Address, id(m.Get(message.MessageID)), id(m.Get(message.CorrelationID)),
		m.Get(message.UserID).Text(), len(body), hex.EncodeToString(sum[:]),
	})
	if err != nil {
		return err
	}
	if t.torn {
		line = append([]byte{'\n'}, line...)
	}
	n, err := t.file.Write(append(line, '\n'))
	if t.torn = err != nil && (t.torn || n > 0); err != nil {
		return exits.Retry(err.Error())
	}
	return nil
}

func id(v message.Value) string {
	if v.Type() == message.Bytes {
		return "ID:" + hex.EncodeToString(v.Data())
	}
	return v.Text()
}
