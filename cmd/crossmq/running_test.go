package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/porttest"
)

func fails(t *testing.T, want string, args ...string) {
	t.Helper()
	_, err := execute(t.Context(), "", args...)
	contains(t, fmt.Sprint(err), want)
}

func TestAHeldRouteShowsWhyAndWhere(t *testing.T) {
	amqp, _ := brokers(t)
	dir, address := t.TempDir(), porttest.Addr(t)
	t.Setenv("XDG_STATE_HOME", dir)
	path := write(t, dir, "name: n\nadmin: %s\ndrain_timeout: 10ms\nendpoints: {q: {connect: '%s'}}\nroutes: {r: {from: 'q:IN', to: 'q:OUT', convert: {ccsid: 37}}}", address, amqp)
	fails(t, "no admin token", "status", "-c", path)
	crossmq(t, `{"properties":{"a\u001b[1m":1},"text":"€ \u001b[2J\u009b\u202e"}`, "put", amqp, "IN")
	background(t, "run", "-c", path)
	eventually(t, "crossmq stuck r", "status", "-c", path)
	contains(t, crossmq(t, "", "status", "--admin", address, "--json"), `"state":"held"`, `"ready":false`, "CCSID 37")
	for _, out := range []string{crossmq(t, "", "stuck", "r", "-c", path), crossmq(t, "", "stuck", "r", "-c", path, "--json")} {
		if contains(t, out, "€ ", `[2J\u009b\u202e`); strings.ContainsAny(out, "\x1b\u009b\u202e") {
			t.Errorf("a terminal would act on %q", out)
		}
	}
	for _, command := range []string{"status", "stuck", "tap", "pause", "resume"} {
		fails(t, `no route "typo"`, command, "typo", "-c", path)
	}
	contains(t, crossmq(t, "", "status", "-c", path), "PER SECOND")
	fails(t, "selector", "tap", "r", "-c", path, "--selector", "a =")
}

func TestPauseAndTapThroughTheSocketWithABrokenFile(t *testing.T) {
	amqp, _ := brokers(t)
	dir := t.TempDir()
	path := write(t, dir, "name: n\ndata_dir: data\nendpoints: {q: {connect: '%s'}}\nroutes: {r: {from: 'q:IN', to: 'q:OUT', store: true}}", amqp)
	fails(t, "no bridge answers", "status", "-c", path)
	stop := running(t, path)
	eventually(t, "running", "status", "-c", path)
	fails(t, "stands at no message", "stuck", "r", "-c", path)

	write(t, dir, "name: ${UNSET_HERE}\r\ndata_dir: data\r\n  misplaced: 1\r\nroutes: {r: [")
	contains(t, crossmq(t, "", "pause", "r", "-c", path), "r is paused")
	crossmq(t, "", "put", amqp, "IN", "--text", "waits")
	eventually(t, `"queued":1`, "status", "--data-dir", filepath.Join(dir, "data"), "--json")
	contains(t, crossmq(t, "", "queue", "list", "-c", path), "route/r")
	fails(t, "only 0 of 1", "get", amqp, "OUT", "-n", "1", "--timeout", "200ms")
	crossmq(t, "", "resume", "r", "-c", path)
	contains(t, crossmq(t, "", "get", amqp, "OUT", "-n", "1", "--timeout", "30s"), "waits")

	tap := func(flags ...string) (ended chan string) {
		ended = make(chan string, 1)
		go func() {
			out, err := execute(t.Context(), "", append([]string{"tap", "r", "-c", path}, flags...)...)
			ended <- fmt.Sprint(out, err)
		}()
		return ended
	}
	endless, first := tap(), ""
	// A tap that starts while a message is on the disk sees that one first, and is tried again.
	for try := 0; try < 10 && (first == "" || strings.Contains(first, "read from disk")); try++ {
		short := tap("--selector", "n = 2", "-n", "1")
		for deadline := time.Now().Add(30 * time.Second); len(short) == 0; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the tap showed nothing")
			}
			crossmq(t, `{"properties":{"n":1}}`+"\n"+`{"properties":{"n":2},"text":"<seen>"}`, "put", amqp, "IN")
		}
		first = <-short
	}
	stop()
	contains(t, first, `"point":"received"`, `"text":"<seen>"}}`+"\n<nil>")
	contains(t, <-endless, "bridge")
}

func TestCommandsSayHowToReachABridge(t *testing.T) {
	dir := t.TempDir()
	fails(t, "with -c, --admin or --data-dir", "status", "-c", filepath.Join(dir, "missing.yaml"))
	fails(t, "neither admin nor data_dir", "status", "-c", write(t, dir, "name: n"))
	fails(t, "UNSET_HERE is not set\nname the bridge with --admin", "status", "-c", write(t, dir, "admin: ${UNSET_HERE}"))
	fails(t, "no admin address", "console", "-c", write(t, dir, "data_dir: data"))
	fails(t, "expected HOST:PORT", "status", "--admin", "9414")
}

func TestAnOperatorRemovesASubscriptionThatStallsItsRoute(t *testing.T) {
	amqp, _ := brokers(t)
	address := porttest.Addr(t)
	path := write(t, t.TempDir(), "name: n\ndata_dir: data\ndrain_timeout: 10ms\nendpoints: {q: {connect: '%s'}, app: {listen: 'mqtt://%s', max_queued: 1}}\n"+
		"routes: {r: {from: 'q:IN', to: 'app:out'}}", amqp, address)
	stop := running(t, path)
	// A route's MQTT source is a lasting session.
	reader := write(t, t.TempDir(), "name: gone\nendpoints: {q: {connect: '%s'}, m: {connect: 'mqtt://%s'}}\nroutes: {r: {from: 'm:out', to: 'q:OUT'}}", amqp, address)
	leave := background(t, "run", "-c", reader)
	eventually(t, `"filters":["out"],"consumers":1`, "subscription", "list", "-c", path, "--json")
	id := strings.Fields(strings.Split(crossmq(t, "", "subscription", "list", "-c", path), "\n")[1])[0]
	contains(t, crossmq(t, "", "subscription", "list", "-c", path, "--json"), `"id":"`+id+`"`) // as a number, JSON readers would round it
	fails(t, "has a consumer", "subscription", "remove", id, "-c", path)
	leave()
	eventually(t, `"consumers":0`, "subscription", "list", "-c", path, "--json")

	crossmq(t, `{"text":"held"}`+"\n"+`{"text":"waits"}`, "put", amqp, "IN")
	eventually(t, `"messages":1,"waiting":1,"full":true`, "subscription", "list", "-c", path, "--json")
	contains(t, crossmq(t, "", "subscription", "list", "-c", path), "1 (full)")
	fails(t, "no LISTENER:NUMBER", "subscription", "remove", "q:1", "-c", path)
	contains(t, crossmq(t, "", "subscription", "remove", id, "-c", path), "session/gone", "messages discarded: 1")
	fails(t, "has no durable subscription", "subscription", "remove", id, "-c", path)
	contains(t, crossmq(t, "", "get", "mqtt://"+address, "out", "-n", "1", "--timeout", "30s"), "waits")
	stop()

	running(t, path)
	eventually(t, "running", "status", "-c", path)
	if out := crossmq(t, "", "subscription", "list", "-c", path, "--json"); out != "" {
		t.Errorf("it came back: %s", out)
	}
}

func TestStuckGivesTheBytesThatWereRead(t *testing.T) {
	dir := t.TempDir()
	const line = `{"text":{"bytes":"c1123c1525"},"ccsid":37}` + "\n"
	if err := os.WriteFile(filepath.Join(dir, "in.jsonl"), []byte(line), 0o600); err != nil {
		t.Fatal(err)
	}
	path := write(t, dir, `name: n
data_dir: data
drain_timeout: 10ms
endpoints: {f: {connect: 'file://.'}, away: {connect: 'cmq+unix://none.sock'}}
routes: {r: {from: 'f:in.jsonl', to: 'away:OUT'}}`)
	running(t, path)
	eventually(t, `"text"`, "stuck", "r", "-c", path, "--json")
	contains(t, crossmq(t, "", "stuck", "r", "-c", path, "--json"), line)
}
