package file_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/config"
	"github.com/crossmq/crossmq/mapping/dump"
	"github.com/crossmq/crossmq/message"
)

// The example turns a dump into JSON. The same route, reversed, must give back each MQMD and record.
func TestTheCopybookExampleAndItsWayBack(t *testing.T) {
	dir := t.TempDir()
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		check(err)
		return data
	}
	check(os.CopyFS(dir, os.DirFS("../../examples/copybook")))
	check(os.RemoveAll(filepath.Join(dir, "data")))
	check(os.RemoveAll(filepath.Join(dir, "out")))
	back := strings.NewReplacer("dumps:payments.dump", "out:payments.jsonl", "out:payments.jsonl", "out:back.dump", "to: json", "to: record\n      ccsid: 500")
	check(os.WriteFile(filepath.Join(dir, "back.yaml"), []byte(back.Replace(string(read("crossmq.yaml")))), 0o600))
	for _, name := range []string{"crossmq.yaml", "crossmq.yaml", "back.yaml"} {
		service, err := config.Load(filepath.Join(dir, name), slog.New(slog.DiscardHandler))
		check(err)
		check(service.Run(t.Context()))
	}

	var objects []byte
	for line := range bytes.Lines(read("out/payments.jsonl")) {
		m, err := message.ParseJSON(line)
		check(err)
		objects = append(append(objects, m.Body.Data...), '\n')
	}
	if !bytes.Equal(objects, read("payments.jsonl")) {
		t.Errorf("got %s", objects)
	}
	before, after := dump.NewReader(bytes.NewReader(read("payments.dump"))), dump.NewReader(bytes.NewReader(read("out/back.dump")))
	for range 3 {
		want, _ := before.Read()
		if got, err := after.Read(); !bytes.Equal(got, want) {
			t.Errorf("got\n%q, %v; want\n%q", got, err, want)
		}
	}
}
