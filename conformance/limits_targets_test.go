//go:build lab

package conformance

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/adapters/amqp/amqptest"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// limitsSend runs a route from JSON lines to an address of an endpoint. The bridge ends once all are delivered.
func limitsSend(t *testing.T, lines, endpoint, address string) limitsBridge {
	return limitsRun(t, limitsFolder(t, lines), limitsMemoryMiB,
		fmt.Sprintf("endpoints: {f: {connect: 'file://.'}, e: {%s}}\nroutes: {r: {from: 'f:in.jsonl', to: 'e:%s'}}", endpoint, address))
}

// Messages go twice round some queues, so the second round attaches links only if the first has closed them.
func TestLimitsOfAnAMQPTargetsLinks(t *testing.T) {
	for queues, want := range map[int]int{128: 128, 129: 258, 1000: 2000} {
		var attached atomic.Int64
		broker, err := amqptest.Start(amqptest.Config{Admit: func(amqptest.Link) bool { return attached.Add(1) > 0 }})
		mustSucceed(t, err)
		t.Cleanup(broker.Close)
		round := limitsList(queues, `{"properties":{"n":%d}}`, "\n") + "\n"
		limitsSend(t, round+round, "connect: 'amqp://"+broker.Addr()+"', idle_timeout: 1m", "q${field:n}").Wait()
		if got := int(attached.Load()); got != want {
			t.Errorf("%d queues: %d links were attached, want %d", queues, got, want)
		}
		for n := range queues {
			if held := len(broker.Messages(fmt.Sprint("q", n))); held != 2 {
				t.Fatalf("queue %d of %d holds %d messages", n, queues, held)
			}
		}
	}
}

func TestLimitsOfAnMQTTProperty(t *testing.T) {
	broker, topic := lab.Get(t).MQTT, lab.Name("limits")
	under := strings.Repeat("v", 65_535)
	line := func(value string) string { return `{"properties":{"p":"` + value + `"},"text":"x"}` + "\n" }
	mustSucceed(t, limitsPatient(t, lab.Addr(broker)).peer("", packets.Properties{}, func(p limitsPeer) error {
		mustSucceed(t, p.subscribe(topic))
		bridge := limitsSend(t, line(under+"v")+line(strings.Repeat("v", 20<<20))+line(under), "connect: '"+broker+"'", topic)
		bridge.Wait()
		bridge.WaitLog("has 65536 bytes, and as written that is more than the target holds", 1)
		bridge.expectStored(t, "dead-letters", 2)
		m, err := limitsNext[*packets.Publish](p)
		if err == nil && (len(m.Properties.User) != 1 || m.Properties.User[0].Value != under) {
			t.Errorf("the properties are %.100v", m.Properties.User)
		}
		return err
	}))
}

// The message waits while the broker's metadata is too large.
func TestLimitsOfAKafkaResponse(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "out"))
	mustSucceed(t, err)
	t.Cleanup(cluster.Close)
	address := cluster.ListenAddrs()[0]
	host, digits, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(digits)
	var size atomic.Int64
	size.Store(64 << 20)
	cluster.ControlKey(int16(kmsg.Metadata), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response, other := request.ResponseKind().(*kmsg.MetadataResponse), strings.Repeat("t", 16<<10-16)
		response.Brokers = []kmsg.MetadataResponseBroker{{Host: host, Port: int32(port)}}
		response.Topics = []kmsg.MetadataResponseTopic{{Topic: new("out"), Partitions: []kmsg.MetadataResponseTopicPartition{{Replicas: []int32{0}, ISR: []int32{0}}}}}
		for range size.Load() >> 14 {
			response.Topics = append(response.Topics, kmsg.MetadataResponseTopic{Topic: &other})
		}
		return response, nil, true
	})
	bridge := limitsSend(t, `{"text":"waits"}`, "connect: 'kafka://"+address+"', idle_timeout: 30s", "out")
	bridge.awaitStatus(t, "and the limit is 16777216")
	size.Store(16<<20 - 16<<10)
	bridge.Wait()
	size.Store(0)
	if got := lab.Crossmq(t, "", "get", "kafka://"+address, "out", "-n", "1", "--timeout", "1m"); !strings.Contains(got, `"waits"`) {
		t.Errorf("the topic has %s", got)
	}
}

func TestLimitsOfWhatAnExitSays(t *testing.T) {
	python, err := installPython()
	mustSucceed(t, err)
	sdk, err := filepath.Abs(pythonSDK)
	mustSucceed(t, err)
	const script = `from crossmq_exit import Reject, serve
def talk(m):
    print("~" * int(m.properties["line"]), flush=True)
    raise Reject("^" * int(m.properties["reason"]))
serve(message=talk)`
	for _, c := range []struct{ line, reason, lines int }{{8192, 1000, 1}, {8 << 20, 8 << 20, 1024}} {
		dir := limitsFolder(t, fmt.Sprintf(`{"properties":{"line":%d,"reason":%d}}`, c.line, c.reason))
		mustSucceed(t, os.WriteFile(filepath.Join(dir, "talk.py"), []byte(script), 0o600))
		bridge := limitsRun(t, dir, limitsMemoryMiB, fmt.Sprintf("endpoints: {f: {connect: 'file://.'}}\n"+
			"exits: {x: {command: [%q, talk.py], env: [%q, PYTHONDONTWRITEBYTECODE=1], timeout: 1m}}\n"+
			"routes: {r: {from: 'f:in.jsonl', to: 'local:kept', exits: [x]}}", python, "PYTHONPATH="+sdk))
		bridge.Wait()
		if log := bridge.Log(); strings.Count(log, "line="+strings.Repeat("~", 8192)+"\n") != c.lines || strings.Count(log, "~") != c.line {
			t.Errorf("a line of %d bytes is not logged as %d of 8 KiB", c.line, c.lines)
		}
		if letter := bridge.do(t, "queue", "browse", "dead-letters"); strings.Count(letter, "^") != 1000 {
			t.Errorf("a reason of %d bytes is kept as %d", c.reason, strings.Count(letter, "^"))
		}
	}
}

// The console gets the same sections as `stuck` prints.
func TestLimitsOfAShownMessage(t *testing.T) {
	cut := regexp.MustCompile(`\d+ more( bytes\))?`)
	for _, c := range []struct {
		name        string
		under, over int
		says        string
		line        func(n int) string
	}{
		{"text", 16 << 10, 20 << 20, "20955136 more bytes)", func(n int) string { return `{"text":"` + strings.Repeat("x", n) + `"}` }},
		{"bytes", 2 << 10, 10 << 20, "10483712 more bytes)", func(n int) string { return `{"bytes":"` + strings.Repeat("00", n) + `"}` }},
		{"a value in quotes", 2 << 10, 20 << 20, "20969472 more bytes)", func(n int) string { return `{"properties":{"p":"` + strings.Repeat("x", n-2) + `"}}` }},
		{"JMS fields", 200, 60_000, "59800 more", func(n int) string { return `{"properties":{` + limitsList(n, `"p%d":1`, ",") + "}}" }},
		{"MQ fields", 200, 1000, "800 more", func(n int) string {
			return fmt.Sprintf(`{"bytes":"%x"}`, limitsRFH2("MQSTR   ", strings.Fields(strings.Repeat("<f/> ", n-4))...))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			for n, want := range map[int]string{c.under: "", c.over: c.says} {
				bridge := limitsSend(t, c.line(n), "connect: 'amqp://"+porttest.Addr(t)+"'", "q")
				bridge.awaitStatus(t, `"stuck":true`)
				if shown := bridge.do(t, "stuck", "r"); cut.FindString(shown) != want || len(shown) > 20<<10 {
					t.Errorf("%d: want %q in these %d bytes: %.1000s", n, want, len(shown), shown)
				}
				bridge.Kill()
			}
		})
	}
}
