//go:build lab

package conformance

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/internal/heapfloor"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

const pythonSDK = "../exits/python"

// installPython makes a virtual environment with the SDK's dependencies and linters, and returns its interpreter.
var installPython = sync.OnceValues(func() (string, error) {
	project, err := os.ReadFile(filepath.Join(pythonSDK, "pyproject.toml"))
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	venv := filepath.Join(cache, "crossmq", fmt.Sprintf("python-%.6x", sha256.Sum256(project)))
	python, ready := filepath.Join(venv, "bin", "python"), filepath.Join(venv, "ready")
	if _, err := os.Stat(ready); err == nil {
		return python, nil
	}
	// The SDK is installed as users install it, and then taken out, so that the tests run this checkout's.
	source, err := os.MkdirTemp("", "")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	if err := os.CopyFS(source, os.DirFS(pythonSDK)); err != nil {
		return "", err
	}
	for _, step := range [][]string{
		{"python3", "-m", "venv", "--clear", venv},
		{python, "-m", "pip", "install", source + "[dev]"},
		{python, "-c", "import crossmq_exit"},
		{python, "-m", "pip", "uninstall", "--yes", "crossmq-exit"},
	} {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s (Python 3.11 or later is needed): %w\n%s", step, err, out)
		}
	}
	return python, os.WriteFile(ready, nil, 0o600)
})

func exitsCheck(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startedExit(t testing.TB, data string, command ...string) *host.Exit {
	t.Helper()
	options := host.DefaultOptions()
	options.Command, options.Data, options.Env = command, data, []string{"PYTHONPATH=.", "PYTHONDONTWRITEBYTECODE=1"}
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	if _, measuring := t.(*testing.B); measuring {
		log = slog.New(slog.DiscardHandler)
	}
	exit, err := host.New("x", pythonSDK, options, log)
	exitsCheck(t, err)
	t.Cleanup(func() { exitsCheck(t, exit.Close()) })
	exitsCheck(t, exit.Start(t.Context()))
	return exit
}

func pythonExit(t testing.TB, args ...string) *host.Exit {
	t.Helper()
	python, err := installPython()
	exitsCheck(t, err)
	return startedExit(t, "", append([]string{python}, args...)...)
}

func TestPythonLint(t *testing.T) {
	python, err := installPython()
	exitsCheck(t, err)
	for _, dir := range []string{pythonSDK, "python"} {
		for _, tool := range []string{"ruff check --no-cache", "ruff format --check --no-cache", "mypy --cache-dir " + os.DevNull} {
			cmd := exec.CommandContext(t.Context(), python, strings.Fields("-m "+tool)...)
			cmd.Dir = dir
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%s in %s: %v\n%s", tool, dir, err, out)
			}
		}
	}
}

// Classes that protoc made from the published schema read and write every message, as a check of our own codec.
func TestExitPythonRebuildsEveryMessage(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	before := make([]bridge.Passage, 5000)
	for i := range before {
		m := messagetest.Random(r)
		m.Address, m.Partition = "Q", -2
		before[i].Message = &m
	}
	after := slices.Clone(before)
	exitsCheck(t, host.Messages(pythonExit(t, "testdata/obedient.py")).Apply(t.Context(), "r", after))
	for i, p := range after {
		want := before[i].Message.Edit()
		want.Properties = want.Properties.With("seen", message.StringValue("r Q -2"))
		if got := messagetest.Canonical(p.Message); got != messagetest.Canonical(&want) {
			t.Fatalf("%v\ngot  %s\nwant %s", p.Fault, got, messagetest.Canonical(&want))
		}
	}
}

func expectTried(t *testing.T, exit *host.Exit, cases [][2]string) {
	t.Helper()
	var in, out strings.Builder
	for _, c := range cases {
		in.WriteString(c[0] + "\n")
	}
	exitsCheck(t, host.Try(t.Context(), exit, "message", message.NewLineReader(strings.NewReader(in.String())).Read, &out))
	for i, shown := range strings.Split(out.String(), "before: ")[1:] {
		if _, got, _ := strings.Cut(shown, "\nafter:  "); got != cases[i][1]+"\n" {
			t.Errorf("%s\ngot  %swant %s", cases[i][0], got, cases[i][1])
		}
	}
}

func TestExitPythonVerdictsAndEdits(t *testing.T) {
	order := func(order, rest string) string { return `{"properties":{"order":"` + order + `"` + rest + `}` }
	expectTried(t, pythonExit(t, "testdata/obedient.py"), [][2]string{
		{order("upper", `},"text":"é"`), `{"text":"É"}`},
		{order("upper", `},"text":{"bytes":"81"},"ccsid":500`), "rejected with feedback 268: exit x: ValueError"},
		{order("add entry", `},"map":{"n":{"int":1}}`), `{"map":{"n":{"int":1},"added":{"list":[{"short":1},2.5]}}}`},
		{order("mask", `,"card":1,"card":2}`), `{"headers":{"JMSPriority":9},"properties":{"card":"****","card":"****"}}`},
		{order("elsewhere", `}`), "{}\nto:     \"OTHER\""},
		{order("fail", `},"text":"secret"`), "rejected with feedback 268: exit x: ValueError"},
		{order("crash", `}`), "rejected with feedback 268: exit x failed on this 2 times: the process ended (exit status 3)"},
		{order("drop", `}`), "dropped"},
		{order("reject", `}`), "rejected with feedback 70000: exit x: no good"},
		{order("retry", `}`), "to be retried: exit x: later"},
		{order("stop", `}`), "route stopped: exit x: enough"},
	})
}

func TestExitPythonInTheDocs(t *testing.T) {
	docs, err := os.ReadFile("../docs/exits.md")
	exitsCheck(t, err)
	program := regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(docs)[1]
	expectTried(t, pythonExit(t, "-c", string(program)), [][2]string{
		{`{"text":"hi"}`, `{"properties":{"route":"test"},"text":"hi"}`},
		{`{}`, "rejected with feedback 65536: exit x: the message has no body"},
	})
}

func TestExitPythonOtherKinds(t *testing.T) {
	exit := pythonExit(t, "testdata/obedient.py")
	large := strings.Repeat("x", 100<<20)
	sent, err := host.SendBytes(exit)(t.Context(), []byte(large))
	exitsCheck(t, err)
	if received, err := host.ReceiveBytes(exit)(t.Context(), sent); string(sent) != "<"+large || string(received) != large {
		t.Errorf("sent %d bytes, received %d, %v", len(sent), len(received), err)
	}
	c := host.Connection{Protocol: "mqtt", RemoteAddress: "here", User: "u", Password: "secret", ClientID: "c", CertificateSubject: "CN=x"}
	if identity, err := host.Security(exit)(t.Context(), c); identity != "mqtt here u c CN=x" {
		t.Errorf("got %q, %v", identity, err)
	}
	if _, err := host.Security(exit)(t.Context(), host.Connection{}); err == nil {
		t.Error("admitted without a password")
	}
	for cause, want := range map[string]time.Duration{"full": 3 * time.Second, "other": 0} {
		again, after, err := host.Retry(exit)(t.Context(), "r", &message.Message{Body: message.Text("full")}, 2, cause)
		if err != nil || after != want || again != (want > 0) {
			t.Errorf("%s: got %v, %v, %v", cause, again, after, err)
		}
	}
}

// BenchmarkExit passes messages of 1 KiB with 8 properties through exits that edit each one. cpu-µs/msg is the user
// and system time of host and exits together, the exits' start included.
func BenchmarkExit(b *testing.B) {
	heapfloor.Keep() // as the binary does
	program := filepath.Join(b.TempDir(), "edit")
	if out, err := exec.CommandContext(b.Context(), "go", "-C", "..", "build", "-o", program, "./exits/host/testdata/edit").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	_, err := installPython()
	exitsCheck(b, err)
	for _, c := range []struct {
		name, edits  string
		exits, batch int
	}{
		{"go/property", "property", 1, 1024},
		{"go/body", "body", 1, 1024},
		{"go/both", "both", 1, 1024},
		{"go/chain-of-3", "both", 3, 1024},
		{"go/lone", "both", 1, 1},
		{"python/both", "", 1, 1024},
	} {
		b.Run(c.name, func(b *testing.B) {
			began := exitsCPU(b)
			exits := make([]*host.Exit, c.exits)
			for i := range exits {
				if c.edits == "" {
					exits[i] = pythonExit(b, "testdata/edit.py")
				} else {
					exits[i] = startedExit(b, c.edits, program)
				}
			}
			delays := driveExits(b, host.Messages(exits...), c.batch)
			for _, exit := range exits {
				exitsCheck(b, exit.Close()) // only then does a child's time count
			}
			b.ReportMetric((exitsCPU(b)-began).Seconds()*1e6/float64(len(delays)*c.batch), "cpu-µs/msg")
			if slices.Sort(delays); c.batch == 1 {
				b.ReportMetric(delays[len(delays)/2].Seconds()*1e6, "p50-µs")
			}
		})
	}
}

func driveExits(b *testing.B, chain bridge.Exit, size int) (delays []time.Duration) {
	messages, batch := make([]message.Message, size), make([]bridge.Passage, size)
	for i := range messages {
		m := message.Message{Address: "PAYMENTS.IN", Body: message.Binary(make([]byte, 1024))}
		for n := range 4 {
			m.Properties = m.Properties.With("text"+strconv.Itoa(n), message.StringValue("north-west")).
				With("number"+strconv.Itoa(n), message.LongValue(int64(i)))
		}
		messages[i] = m
	}
	for b.Loop() {
		for i := range batch {
			batch[i] = bridge.Passage{Message: &messages[i]}
		}
		began := time.Now()
		err := chain.Apply(b.Context(), "route", batch)
		delays = append(delays, time.Since(began))
		for i, p := range batch {
			if err != nil || p.Verdict != bridge.Pass || p.Message == &messages[i] {
				b.Fatalf("message %d was not edited: %v, %v", i, err, p.Fault)
			}
		}
	}
	return delays
}

func exitsCPU(b *testing.B) (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		exitsCheck(b, syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}
