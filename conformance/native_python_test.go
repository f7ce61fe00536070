//go:build lab

package conformance

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// The Python client knows the protocol from its page alone.
func TestNativePythonClient(t *testing.T) {
	t.Parallel()
	l, topic := lab.Get(t), lab.Name("python")
	url := "cmq://" + porttest.Addr(t)
	lab.Run(t, fmt.Sprintf(`name: %[1]s
data_dir: %[2]q
endpoints: {app: {listen: %[3]q}, kafka: {connect: %[4]q}}
routes:
  there: {from: "app:in", to: "kafka:%[1]s", delivery: exactly_once}
  back: {from: "kafka:%[1]s", to: "app:out"}
`, topic, t.TempDir(), url, l.Kafka)).WaitConnected(2)
	python := func(stdin string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), "python3", append([]string{"-X", "utf8", "python/cmq_client.py", lab.Port(url)}, args...)...)
		return lab.Output(t, cmd, stdin)
	}

	var lines []string
	for i := range 300 {
		lines = append(lines, fmt.Sprintf(`{"properties":{"line":%d,"who":"<Müller & Co>"},"text":"n%d"}`+"\n", i/10, i))
	}
	lines[7] = `{"properties":{},"text":"` + strings.Repeat("segments ", 80_000) + `"}` + "\n"
	for _, run := range []struct{ lines, sent int }{{100, 100}, {300, 200}} {
		if got, want := python(strings.Join(lines[:run.lines], ""), "send", "in", "ledger"), fmt.Sprintln(run.sent, "sent"); got != want {
			t.Fatalf("got %q, want %q: a channel resumes where it stopped", got, want)
		}
	}
	if got := python("", "receive", "out", "300"); got != strings.Join(lines, "") {
		t.Errorf("the messages came back changed:\n%.600s", got)
	}
	if got := lab.Crossmq(t, "", "get", l.Kafka, topic, "-n", "1", "--timeout", "1m"); !strings.Contains(got, `{"line":{"int":0},"who":"<Müller & Co>"},"text":"n0"`) {
		t.Errorf("Kafka has %s", got)
	}
}
