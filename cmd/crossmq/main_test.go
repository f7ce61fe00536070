package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/crossmq/crossmq/adapters/amqp/amqptest"
)

func execute(ctx context.Context, stdin string, args ...string) (string, error) {
	var out bytes.Buffer
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err := root.ExecuteContext(ctx)
	return out.String(), err
}

func crossmq(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	out, err := execute(t.Context(), stdin, args...)
	if err != nil {
		t.Fatalf("crossmq %s: %v", strings.Join(args, " "), err)
	}
	return out
}

// background runs a command until the function that it returns is called, or the test ends.
func background(t *testing.T, args ...string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if _, err := execute(ctx, "", args...); err != nil {
			t.Errorf("crossmq %s: %v", args[0], err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

func eventually(t *testing.T, want string, args ...string) {
	t.Helper()
	var out string
	var err error
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if out, err = execute(t.Context(), "", args...); strings.Contains(out, want) {
			return
		}
	}
	t.Fatalf("crossmq %s: got %q, %v; want %q", strings.Join(args, " "), out, err, want)
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%s\nlacks %s", got, want)
		}
	}
}

func brokers(t *testing.T) (amqp, kafka string) {
	t.Helper()
	queues, err := amqptest.Start(amqptest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(queues.Close)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return "amqp://" + queues.Addr(), "kafka://" + cluster.ListenAddrs()[0]
}

func write(t *testing.T, dir, format string, args ...any) string {
	t.Helper()
	path := filepath.Join(dir, "crossmq.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// running waits until a bridge answers, so that a command does not take its data directory first.
func running(t *testing.T, file string) (stop func()) {
	stop = background(t, "run", "-c", file)
	eventually(t, `"routes"`, "status", "-c", file, "--json") // the socket's file is there before it takes connections
	return stop
}

func TestPutPipeAndGet(t *testing.T) {
	amqp, kafka := brokers(t)
	crossmq(t, "\ufeff"+`{"headers":{"JMSPriority":7},"properties":{"line":{"int":4}},"key":"k","text":"é"}`+"\r\n\r\n", "put", amqp, "IN")
	crossmq(t, "", "put", amqp, "IN", "--text", "second", "--timeout", "0")
	background(t, "pipe", amqp, "IN", kafka+"?envelope=mq", "orders")
	out := crossmq(t, "", "get", kafka+"?envelope=mq", "orders", "-n", "2", "--timeout", "30s")
	contains(t, out, `"JMSPriority":7`, `"line":{"int":4}`, `"key":"k","text":"é"}`+"\n", `"text":"second"`)
	contains(t, crossmq(t, "", "get", kafka, "orders", "-n", "1"), `"bytes":"4d442020`)
}

func TestGetEscapesWhatATerminalActsOn(t *testing.T) {
	amqp, _ := brokers(t)
	const text = `"text":"é\u001b\u007f\u009b\u202e"`
	crossmq(t, "{"+text+"}", "put", amqp, "IN")
	contains(t, crossmq(t, "", "get", amqp, "IN", "-n", "1"), text)
}

func TestFailuresSayWhatHappened(t *testing.T) {
	amqp, _ := brokers(t)
	_, err := execute(t.Context(), "{}\n\n{\"txt\":1}\n{}\n", "put", amqp, "IN")
	contains(t, fmt.Sprint(err), "line 3", `"txt"`, "(1 sent)")
	_, err = execute(t.Context(), "", "get", amqp, "IN", "-n", "2", "--timeout", "500ms")
	contains(t, fmt.Sprint(err), "only 1 of 2")
}

func TestDeadLettersAreBrowsedAndReplayed(t *testing.T) {
	amqp, _ := brokers(t)
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 30)) // too long for a socket's address
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	const file = "name: n\ndata_dir: data\nendpoints: {q: {connect: '%s'}}\nroutes: {r: {from: 'q:IN', to: 'q:OUT', convert: {ccsid: %d}}}"
	crossmq(t, `{"text":"€1"}`+"\n"+`{"text":"€2"}`+"\n"+`{"text":"€3"}`, "put", amqp, "IN")
	path := write(t, dir, file, amqp, 37)
	stop := running(t, path)
	eventually(t, `"name":"dead-letters","messages":3`, "queue", "list", "-c", path, "--json")
	contains(t, crossmq(t, "", "queue", "browse", "dead-letters", "-c", path), `"JMS_IBM_ExceptionReason":{"int":2119}`, `"text":"€1"`)
	_, err := execute(t.Context(), "", "queue", "replay", "dead-letters", "-c", path, "--route", "nowhere")
	contains(t, fmt.Sprint(err), `there is no route "nowhere"`)
	stop()

	write(t, dir, file, amqp, 1140)
	contains(t, crossmq(t, "", "queue", "replay", "dead-letters", "-c", path, "-n", "1"), "1 replayed")
	running(t, path)
	contains(t, crossmq(t, "", "queue", "replay", "local:dead-letters", "-c", path, "-n", "1"), "1 replayed")
	out := crossmq(t, "", "get", amqp, "OUT", "-n", "2", "--timeout", "30s")
	if contains(t, out, "€1", "€2"); strings.Contains(out, "Exception") {
		t.Errorf("the cause went along: %s", out)
	}
	contains(t, crossmq(t, "", "queue", "purge", "dead-letters", "--data-dir", filepath.Join(dir, "data")), "1 purged")
	fails(t, `there is no route "nowhere"`, "queue", "replay", "dead-letters", "-c", path, "--route", "nowhere")
}

func TestMessagesOfARenamedRouteAreKept(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	const file = "name: n\ndata_dir: data\nendpoints: {q: {connect: '%s'}, k: {connect: '%s'}}\nroutes: {%s: {from: 'q:IN', to: 'k:%s', store: true}}"
	crossmq(t, "", "put", amqp, "IN", "--text", "kept")
	path := write(t, dir, file, amqp, kafka, "old", "missing")
	stop := running(t, path)
	eventually(t, `"messages":1`, "queue", "list", "-c", path, "--json")
	stop()

	write(t, dir, file+"\ndrain_timeout: 1s", amqp, kafka, "new", "orders")
	running(t, path)
	list := crossmq(t, "", "queue", "list", "-c", path)
	contains(t, list, "no route reads it")
	queue := strings.Fields(list[strings.Index(list, "route/old"):])[0]
	crossmq(t, "", "queue", "replay", queue, "-c", path, "--route", "new")
	contains(t, crossmq(t, "", "get", kafka, "orders", "-n", "1", "--timeout", "30s"), `"text":"kept"`)
}

func TestExitsOnARouteAndItsEndpoints(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	path := write(t, dir, `name: n
endpoints:
  q: {connect: '%s'}
  k: {connect: '%s', send_exits: zstd, receive_exits: [zstd]}
exits:
  mask: {command: [./mask], data: card}
  zstd: {command: [./zstd]}
routes:
  there: {from: 'q:IN', to: 'k:orders', exits: [mask], selector: 'card IS NOT NULL', unmatched: 'q:REST'}
  back: {from: 'k:orders', to: 'q:OUT'}`, amqp, kafka)
	_, err := execute(t.Context(), "", "check", "-c", path)
	contains(t, fmt.Sprint(err), "crossmq.yaml:6", "mask")
	if out, err := exec.Command("go", "build", "-o", dir, "../../examples/exits/mask", "../../examples/exits/zstd").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	contains(t, crossmq(t, "", "check", "-c", path), "there: q:IN -> k:orders", "ok")

	crossmq(t, `{"properties":{"card":"4111111111111111"},"text":"paid"}`+"\n"+`{"text":"other"}`, "put", amqp, "IN")
	background(t, "run", "-c", path)
	out := crossmq(t, "", "get", amqp, "OUT", "-n", "1", "--timeout", "30s")
	if contains(t, out, `"card":`, `"text":"paid"`); strings.Contains(out, "4111111111111111") {
		t.Errorf("not masked: %s", out)
	}
	contains(t, crossmq(t, "", "get", kafka, "orders", "-n", "1"), `"bytes":"28b52ffd`)
	contains(t, crossmq(t, "", "get", amqp, "REST", "-n", "1"), `"text":"other"`)
}

func TestPasswdReadsAFileAsPeopleSaveIt(t *testing.T) {
	for _, saved := range []string{"pw\n", "\ufeffpw\r\n", "\xff\xfep\x00w\x00\r\x00\n\x00"} {
		cmd := passwd()
		cmd.SetIn(strings.NewReader(saved))
		if got, err := readPassword(cmd); got != "pw" || err != nil {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
}

func TestANewExitBuildsAndCanBeTried(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "stamp")
	contains(t, crossmq(t, "", "exit", "new", dir, "--sdk", "../.."), "Wrote an exit")
	if out, err := exec.Command("go", "-C", dir, "build").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	contains(t, crossmq(t, `{"text": "hi"}`, "exit", "test", filepath.Join(dir, "stamp")), `"text":"hi"`, `"properties":`)
}

func TestAnUnknownTopicOrShellFails(t *testing.T) {
	for _, words := range []string{"help nosuch", "help queue nosuch", "completion nosuch"} {
		fails(t, `unknown command "nosuch"`, strings.Fields(words)...)
	}
	for words, want := range map[string]string{"help": "Available Commands", "help queue purge": "Discard", "help stuck orders": "stands", "completion": "bash"} {
		contains(t, crossmq(t, "", strings.Fields(words)...), want)
	}
}
