package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/adapters/mqtt/mqtttest"
)

// oneRoute is a file to fill in with two brokers, the route's targets and its store.
const oneRoute = "name: n\ndata_dir: data\ndrain_timeout: 1s\nendpoints: {q: {connect: '%s'}, k: {connect: '%s'}}\n" +
	"routes: {r: {from: 'q:IN', to: %s, store: %v}}"

// leaveStored has route r store the JSON lines, and stops the bridge before it has delivered any.
func leaveStored(t *testing.T, path, amqp string, lines ...string) {
	t.Helper()
	stop := running(t, path)
	crossmq(t, "", "pause", "r", "-c", path)
	crossmq(t, strings.Join(lines, "\n"), "put", amqp, "IN")
	eventually(t, fmt.Sprintf(`"messages":%d`, len(lines)), "queue", "list", "-c", path, "--json")
	stop()
}

func TestAReplayKeepsToTheTargetThatFailed(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	crossmq(t, "", "put", amqp, "IN", "--text", "once")
	path := write(t, dir, oneRoute, amqp, kafka, "['q:OUT', 'k:missing']", "yes")
	stop := running(t, path)
	contains(t, crossmq(t, "", "get", amqp, "OUT", "-n", "1", "--timeout", "30s"), `"once"`)
	stop()

	write(t, dir, oneRoute, amqp, kafka, "['q:OUT', 'k:orders']", "yes")
	running(t, path)
	list := crossmq(t, "", "queue", "list", "-c", path)
	queue := strings.Fields(list[strings.Index(list, "route/r/k"):])[0]
	if !strings.Contains(queue, "missing") {
		t.Fatalf("no queue for the old target:\n%s", list)
	}
	fails(t, "name one of [q:OUT k:orders] with --to", "queue", "replay", queue, "-c", path, "--route", "r")
	fails(t, "has no target k:other", "queue", "replay", queue, "-c", path, "--to", "k:other")
	contains(t, crossmq(t, "", "queue", "replay", queue, "-c", path, "--to", "k:orders"), "1 replayed")
	contains(t, crossmq(t, "", "get", kafka, "orders", "-n", "1", "--timeout", "30s"), `"once"`)
	fails(t, "only 0 of 1", "get", amqp, "OUT", "-n", "1", "--timeout", "500ms")
}

func TestARouteThatCeasesToStoreDeliversItsBacklogFirst(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	const to = "'k:orders'"
	leaveStored(t, write(t, dir, oneRoute, amqp, kafka, to, true), amqp, `{"text":"1"}`, `{"text":"2"}`)

	crossmq(t, "", "put", amqp, "IN", "--text", "3")
	running(t, write(t, dir, oneRoute, amqp, kafka, to, false))
	for i, line := range strings.Split(strings.TrimSpace(crossmq(t, "", "get", kafka, "orders", "-n", "3", "--timeout", "30s")), "\n") {
		contains(t, line, fmt.Sprintf(`"text":"%d"`, i+1))
	}
}

// The backlog's lane and the route's own have the same MQTT client ids, for the target and for dead letters.
func TestABacklogAndItsDeadLettersGoFirstToMQTT(t *testing.T) {
	amqp, _ := brokers(t)
	mqtt, err := mqtttest.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(mqtt.Close)
	dir := t.TempDir()
	const endpoints = "data_dir: data\ndrain_timeout: 1s\nendpoints: {q: {connect: '%s'}, m: {connect: '%s'}}\n"
	watcher := write(t, t.TempDir(), endpoints+"name: w\nroutes: {w: {from: 'm:t/#', to: 'q:SEEN'}}", amqp, mqtt.URL())
	running(t, watcher)
	eventually(t, `"state":"running"`, "status", "-c", watcher, "--json")
	const file = endpoints + "name: n\nroutes: {r: {from: 'q:IN', to: 'm:t/out', dead_letter: 'm:t/dead', convert: {ccsid: 819}, store: %t}}"
	leaveStored(t, write(t, dir, file, amqp, mqtt.URL(), true), amqp, `{"text":"1"}`, `{"text":"2€"}`, `{"text":"3"}`)

	crossmq(t, `{"text":"4€"}`+"\n"+`{"text":"5"}`, "put", amqp, "IN")
	running(t, write(t, dir, file, amqp, mqtt.URL(), false))
	lines := strings.Split(crossmq(t, "", "get", amqp, "SEEN", "-n", "5", "--timeout", "30s"), "\n")
	for i, text := range []string{"1", "2€", "3", "4€", "5"} {
		contains(t, lines[i], `"text":"`+text+`"`)
		if dead := strings.Contains(lines[i], "JMS_IBM_ExceptionReason"); dead != strings.Contains(text, "€") {
			t.Errorf("dead letter is %t in %s", dead, lines[i])
		}
	}
}

func TestGetNamesTheFolderOfAMissingFile(t *testing.T) {
	dir := t.TempDir()
	fails(t, dir, "get", "file://"+dir, "missing.jsonl")
}

func TestABacklogHoldsUpOnlyItsOwnTarget(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	const to = "['k:missing', 'q:OUT']"
	leaveStored(t, write(t, dir, oneRoute, amqp, kafka, to, true), amqp, `{"text":"stored"}`)

	running(t, write(t, dir, oneRoute, amqp, kafka, to, false))
	crossmq(t, "", "put", amqp, "IN", "--text", "direct")
	first, second, _ := strings.Cut(crossmq(t, "", "get", amqp, "OUT", "-n", "2", "--timeout", "30s"), "\n")
	contains(t, first, "stored")
	contains(t, second, "direct")
}

func TestAnswersReturnWhileABacklogIsDelivered(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	const file = "name: n\ninstance: a\ndata_dir: data\ndrain_timeout: 1s\nendpoints: {q: {connect: '%s'}, o: {connect: '%[1]s'}, k: {connect: '%s'}}\n" +
		"routes: {r: {from: 'q:IN', to: 'o:OUT', replies: ANSWERS, replicas: one, election: k, max_pending: 1, store: %t}}"
	ask := func(id string) string { return `{"headers":{"JMSMessageID":"ID:` + id + `","JMSReplyTo":"BACK"}}` }
	leaveStored(t, write(t, dir, file, amqp, kafka, true), amqp, ask("1"), ask("2"), ask("3"))

	stop := running(t, write(t, dir, file, amqp, kafka, false))
	var request struct {
		Headers struct{ JMSMessageID, JMSCorrelationID string }
	}
	if err := json.Unmarshal([]byte(crossmq(t, "", "get", amqp, "OUT", "-n", "1", "--timeout", "30s")), &request); err != nil {
		t.Fatal(err)
	}
	id := cmp.Or(request.Headers.JMSCorrelationID, request.Headers.JMSMessageID)
	crossmq(t, `{"headers":{"JMSCorrelationID":"`+id+`"},"text":"answer"}`, "put", amqp, "ANSWERS")
	contains(t, crossmq(t, "", "get", amqp, "BACK", "-n", "1", "--timeout", "30s"), "answer")
	stop() // with the third request still on disk
}

func TestSpellingsOfAQueueAreOneQueue(t *testing.T) {
	amqp, _ := brokers(t)
	dir := t.TempDir()
	const file = "name: n\nendpoints: {q: {connect: '%s'}}\nroutes: {%s}"
	for routes, want := range map[string]string{
		"r: {from: 'q:A', to: 'q:queue://B'}, s: {from: 'q:queue:///B', to: 'q:A'}":                      "a queue for each direction",
		"r: {from: 'q:A', to: 'q:B'}, s: {from: 'q:queue://A', to: 'q:C', delivery: at_most_once}":       "shares the consumer",
		"r: {from: 'q:A', to: 'q:B', replies: 'queue://A', dead_letter: 'q:DEAD'}":                       "answers alone",
		"r: {from: 'q:A', to: 'q:B', replies: R, dead_letter: 'q:D'}, s: {from: 'q:queue://R', to: q:C}": "from: q:queue://R serves route r.replies alone",
	} {
		fails(t, want, "check", "-c", write(t, dir, file, amqp, routes))
	}
	contains(t, crossmq(t, "", "check", "-c", write(t, dir, file, amqp, "r: {from: 'q:queue://A', to: 'q:topic://A'}")), "ok")
}

func TestARecordIsNotLabelledAsText(t *testing.T) {
	const file = "name: n\nendpoints: {f: {connect: 'file://.'}}\n" +
		"routes: {r: {from: 'f:in.jsonl', to: 'f:out.dump', set: {%s}, convert: {copybook: r.cpy, to: record, ccsid: 37}}}"
	for _, c := range []struct {
		picture, set string
		text         bool
	}{
		{"S999 COMP-3", "a: b", false},
		{"S999 COMP-3", "JMS_IBM_Format: MQSTR", true},
		{"S999 COMP-3", "JMS_IBM_MQMD_Format: MQSTR", true},
		{"999", "a: b", true},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{
			"r.cpy":    "01 R. 05 N PIC " + c.picture + ".",
			"in.jsonl": `{"headers":{"content-type":"application/json"},"properties":{"JMS_IBM_Format":"MQSTR","JMS_IBM_MQMD_Format":"MQSTR"},"text":"{\"N\":1}"}`,
		} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		crossmq(t, "", "run", "-c", write(t, dir, file, c.set))
		out := crossmq(t, "", "inspect", "--json", filepath.Join(dir, "out.dump"))
		if strings.Contains(out, "MQSTR") != c.text || strings.Contains(out, "json") {
			t.Errorf("PIC %s, set %s: %s", c.picture, c.set, out)
		}
	}
}

func TestEmptyDeletesThroughAnEnvelope(t *testing.T) {
	_, kafka := brokers(t)
	crossmq(t, `{"key":"k","bytes":""}`, "put", kafka+"?envelope=mq&empty_deletes=true", "orders")
	contains(t, crossmq(t, "", "get", kafka, "orders", "-n", "1", "--timeout", "30s"), `"key":"k"}`)
}

func TestAStoredMessageKeepsItsOwnCauseInAReplay(t *testing.T) {
	amqp, kafka := brokers(t)
	dir := t.TempDir()
	const cause = `"JMS_IBM_ExceptionReason":{"int":2053}`
	leaveStored(t, write(t, dir, oneRoute, amqp, kafka, "'q:OLD'", true), amqp, `{"properties":{`+cause+`}}`)

	path := write(t, dir, oneRoute, amqp, kafka, "'q:NEW'", true)
	running(t, path)
	list := crossmq(t, "", "queue", "list", "-c", path)
	crossmq(t, "", "queue", "replay", strings.Fields(list[strings.Index(list, "route/r/q_OLD"):])[0], "-c", path, "--route", "r")
	contains(t, crossmq(t, "", "get", amqp, "NEW", "-n", "1", "--timeout", "30s"), cause)
}
