//go:build lab

package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// One JVM of each kind serves all tests, since they are slow to start. Each
// ends when its standard input does, with the test process.
var (
	jmsPeer   = &javaPeer{program: "JmsPeer"}
	kafkaPeer = &javaPeer{program: "KafkaPeer"}
	mqPeer    = &javaPeer{program: "MqPeer"}
)

// javaPeer is the other end of java/LineServer.java.
type javaPeer struct {
	program string
	once    sync.Once
	err     error
	stdin   io.Writer // an os.File, which keeps concurrent writes whole
	ended   chan struct{}
	waiting sync.Map // request id to chan javaAnswer
}

type javaAnswer struct {
	ID, Error string
	Result    json.RawMessage
}

func (j *javaPeer) start() error {
	cmd, err := lab.Java(context.Background(), j.program)
	if err != nil {
		return err
	}
	cmd.Stderr = os.Stderr
	if j.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	j.ended = make(chan struct{})
	go func() {
		defer close(j.ended)
		for answers := json.NewDecoder(stdout); ; {
			var answer javaAnswer
			if answers.Decode(&answer) != nil {
				return
			}
			if caller, ok := j.waiting.LoadAndDelete(answer.ID); ok {
				caller.(chan javaAnswer) <- answer
			}
		}
	}()
	return nil
}

// call sends one request, and decodes its answer into result.
func (j *javaPeer) call(t *testing.T, op string, request map[string]any, result any) {
	t.Helper()
	j.once.Do(func() { j.err = j.start() })
	mustSucceed(t, j.err)
	id, answered := lab.Name("request"), make(chan javaAnswer, 1)
	j.waiting.Store(id, answered)
	request["id"], request["op"] = id, op
	mustSucceed(t, json.NewEncoder(j.stdin).Encode(request))
	what := fmt.Sprintf("%s %s", j.program, op)
	select {
	case answer := <-answered:
		if answer.Error != "" {
			t.Fatalf("%s: %s", what, answer.Error)
		}
		mustSucceed(t, json.Unmarshal(answer.Result, result))
	case <-j.ended:
		t.Fatalf("%s: the program ended", what)
	case <-time.After(lab.Patience):
		t.Fatalf("%s: no answer", what)
	}
}

// jmsView is JmsPeer.View.
type jmsView struct {
	Kind       string            `json:"kind"`
	Headers    map[string]string `json:"headers,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Map        map[string]string `json:"map,omitempty"`
	Body       []string          `json:"body,omitempty"`
}

// kafkaView is KafkaPeer.View.
type kafkaView struct {
	Key     string            `json:"key"`
	Value   string            `json:"value"`
	Headers map[string]string `json:"headers,omitempty"`
}

// mqView is MqPeer.View.
type mqView struct {
	Priority    int               `json:"priority"`
	Persistence int               `json:"persistence"`
	ReplyToQ    string            `json:"replyToQ"`
	Format      string            `json:"format"`
	CCSID       int               `json:"ccsid"`
	Fields      map[string]string `json:"fields,omitempty"`
	Text        string            `json:"text"`
}
