//go:build lab

package disk_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/message"
)

// A route ends with its file, so the fault suite's steady feed cannot have one as its source.
func TestARouteBetweenFilesOutlivesKills(t *testing.T) {
	const kills, perRun = 20, 500
	for _, store := range []bool{false, true} {
		t.Run(fmt.Sprint("store ", store), func(t *testing.T) {
			t.Parallel()
			dir, j := t.TempDir(), judge.New(judge.Script{Tag: "file", Streams: 1, Bare: true})
			config, in, out := filepath.Join(dir, "crossmq.yaml"), filepath.Join(dir, "in.jsonl"), filepath.Join(dir, "out.jsonl")
			check(t, os.WriteFile(config, fmt.Appendf(nil, `name: files
data_dir: data
endpoints: {f: {connect: "file://."}}
routes: {r: {from: "f:in.jsonl", to: "f:out.jsonl", store: %t, max_in_flight: 16}}
`, store), 0o600))
			var lines []byte
			for killed, sent := 0, uint64(0); killed < kills; {
				for range perRun {
					sent++
					m := message.Message{Body: message.Binary(j.Message(sent).Body)}
					lines = append(m.AppendJSON(lines), '\n')
				}
				j.Sent(sent)
				j.Acked(sent)
				check(t, os.WriteFile(in, lines, 0o600))
				if killOnceItWrites(t, config, out) {
					killed++
				}
			}
			lab.Crossmq(t, "", "run", "-c", config)

			written, err := os.ReadFile(out)
			check(t, err)
			for line := range bytes.Lines(written) {
				m, err := message.ParseJSON(line)
				check(t, err)
				j.Delivered(judge.Message{Body: m.Body.Data})
			}
			j.Close()
			if violations := j.Violations(); len(violations) > 0 {
				t.Errorf("%+v", violations)
			}
			t.Logf("%+v", j.Tally())
		})
	}
}

// killOnceItWrites runs a bridge, and reports whether the kill came before its own end.
func killOnceItWrites(t *testing.T, config, out string) bool {
	size := func() int64 {
		info, err := os.Stat(out)
		if err != nil {
			return 0
		}
		return info.Size()
	}
	var log bytes.Buffer
	before, cmd := size(), lab.Command(t, "run", "-c", config)
	cmd.Stderr = &log
	check(t, cmd.Start())
	for deadline := time.Now().Add(lab.Patience); size() <= before && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	_ = cmd.Process.Kill() // it may have ended
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() > 0 || size() <= before {
		t.Fatalf("the bridge failed, or wrote nothing: %v\n%s", err, &log)
	}
	return !cmd.ProcessState.Exited()
}
