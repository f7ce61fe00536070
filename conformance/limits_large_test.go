//go:build lab && limits

package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/adapters/amqp/amqptest"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

const (
	largeLimit  = 1 << 30
	largeUnder  = largeLimit - 4<<10 // a body that leaves room for what goes with it
	largeCapMiB = 12 << 10
	largeSizes  = "max_message_size: 4GiB" // so that the fixed limit is the one that counts
	largeFiles  = "endpoints: {e: {connect: 'file://.', " + largeSizes + "}}\n"
)

type largeLetters struct{}

func (largeLetters) Read(p []byte) (int, error) {
	for n := copy(p, "x"); n < len(p); {
		n += copy(p[n:], p[:n])
	}
	return len(p), nil
}

// largeLine returns the JSON line of a text of n bytes.
func largeLine(n int) io.Reader {
	return io.MultiReader(strings.NewReader(`{"text":"`), io.LimitReader(largeLetters{}, int64(n)), strings.NewReader("\"}\n"))
}

// largeFolder returns a folder whose file in.jsonl has a text of n bytes.
func largeFolder(t *testing.T, n int) string {
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "in.jsonl"))
	mustSucceed(t, err)
	_, err = io.Copy(file, largeLine(n))
	mustSucceed(t, err)
	mustSucceed(t, file.Close())
	return dir
}

func largeExpectFile(t *testing.T, dir string, n int) {
	t.Helper()
	line, err := os.ReadFile(filepath.Join(dir, "out.jsonl"))
	mustSucceed(t, err)
	_, text, _ := bytes.Cut(line, []byte(`"text":"`))
	if len(text) != n+len("\"}\n") || bytes.Count(text, []byte("x")) != n {
		t.Errorf("a text of %d bytes came out as a line of %d: %.100s", n, len(line), line)
	}
	t.Cleanup(debug.FreeOSMemory)
}

type largeQueue struct {
	Name            string
	Messages, Bytes int
}

func largeQueues(t *testing.T, dir string) (queues []largeQueue) {
	list := lab.Output(t, limitsCommand(t, dir, largeCapMiB, "queue", "list", "--json", "--verify"), "")
	for line := range strings.Lines(list) {
		var q largeQueue
		mustSucceed(t, json.Unmarshal([]byte(line), &q))
		queues = append(queues, q)
	}
	return queues
}

// largeExpectOne wants the folder's queues to hold only one message, of at least n bytes, in this queue.
func largeExpectOne(t *testing.T, dir, queue string, n int) {
	t.Helper()
	queues, messages, found := largeQueues(t, dir), 0, false
	for _, q := range queues {
		messages, found = messages+q.Messages, found || q.Name == queue && q.Bytes >= n
	}
	if messages != 1 || !found {
		t.Errorf("want one message of %d bytes in %s, got %+v", n, queue, queues)
	}
}

func TestLargeJSONLine(t *testing.T) {
	const longest = largeLimit - len(`{"text":""}`)
	put := func(t *testing.T, n int) (dir, said string, err error) {
		dir = t.TempDir()
		cmd := limitsCommand(t, dir, largeCapMiB, "put", "file://.?max_message_size=4GiB", "out.jsonl")
		cmd.Stdin = largeLine(n)
		out, err := cmd.CombinedOutput()
		return dir, string(out), err
	}
	t.Run("under", func(t *testing.T) {
		dir, said, err := put(t, longest)
		if err != nil {
			t.Fatalf("%v: %.500s", err, said)
		}
		largeExpectFile(t, dir, longest)
	})
	t.Run("over", func(t *testing.T) {
		for _, n := range []int{longest + 1, 1 << 40} {
			if _, said, err := put(t, n); err == nil || !strings.Contains(said, "line 1 is longer than 1073741824 bytes") {
				t.Errorf("%d: %v: %.500s", n, err, said)
			}
		}
	})
	t.Run("over, in a file", func(t *testing.T) {
		bridge := limitsRun(t, largeFolder(t, 2*largeLimit), largeCapMiB, largeFiles+"routes: {r: {from: 'e:in.jsonl', to: 'local:kept'}}")
		bridge.WaitLog("line 1: it is longer than 1073741824 bytes", 1)
	})
}

func TestLargeStoredMessage(t *testing.T) {
	t.Run("under", func(t *testing.T) {
		dir := largeFolder(t, largeUnder)
		limitsRun(t, dir, largeCapMiB, largeFiles+"routes: {r: {from: 'e:in.jsonl', to: 'local:kept'}}").Wait()
		bridge := limitsRun(t, dir, largeCapMiB, largeFiles+"routes: {r: {from: 'local:kept', to: 'e:out.jsonl'}}")
		bridge.awaitStatus(t, `"delivered":1,`)
		bridge.Stop()
		largeExpectFile(t, dir, largeUnder)
	})
	// No source brings much over 1 GiB, but UTF-16 doubles a text.
	t.Run("over", func(t *testing.T) {
		const n = 900 << 20
		bridge := limitsRun(t, largeFolder(t, n), largeCapMiB, largeFiles+"routes: {r: {from: 'e:in.jsonl', to: 'local:kept', convert: {ccsid: 1200}}}")
		bridge.Wait()
		bridge.WaitLog("the limit on disk is 1073741824", 1)
		largeExpectOne(t, bridge.dir, "dead-letters", n)
	})
}

// largeExit builds an exit, and returns its path.
func largeExit(t *testing.T, pkg string) string {
	exit := filepath.Join(t.TempDir(), "exit")
	lab.Output(t, exec.CommandContext(t.Context(), "go", "-C", "..", "build", "-o", exit, pkg), "")
	return exit
}

func TestLargeMessageThroughAnExit(t *testing.T) {
	const limit = 1023 << 20
	exit := largeExit(t, "./exits/host/testdata/edit")
	run := func(t *testing.T, n int) limitsBridge {
		bridge := limitsRun(t, largeFolder(t, n), largeCapMiB, largeFiles+fmt.Sprintf(
			"exits: {x: {command: [%q], data: both, timeout: 1m}}\nroutes: {r: {from: 'e:in.jsonl', to: 'local:kept', exits: [x]}}", exit))
		bridge.Wait()
		return bridge
	}
	t.Run("under", func(t *testing.T) { largeExpectOne(t, run(t, limit-4<<10).dir, "kept", limit-4<<10) })
	t.Run("over", func(t *testing.T) {
		bridge := run(t, largeUnder)
		bridge.WaitLog(fmt.Sprint("too many for an exit, which takes ", limit), 1)
		largeExpectOne(t, bridge.dir, "dead-letters", largeUnder)
	})
}

// largeReader stores what it reads from the address "in" at a URL.
func largeReader(t *testing.T, url string) limitsBridge {
	t.Cleanup(debug.FreeOSMemory)
	// A broker in the test's own process is silent while it copies so much.
	return limitsRun(t, t.TempDir(), largeCapMiB,
		fmt.Sprintf("endpoints: {e: {connect: %q, idle_timeout: 30s, %s}}\nroutes: {r: {from: 'e:in', to: 'local:kept'}}", url, largeSizes))
}

func TestLargeAMQPMessage(t *testing.T) {
	fromBroker := func(t *testing.T, n int) limitsBridge {
		broker, err := amqptest.Start(amqptest.Config{})
		mustSucceed(t, err)
		t.Cleanup(broker.Close)
		section := make([]byte, 8+n)
		binary.BigEndian.PutUint32(section[copy(section, "\x00\x53\x75\xb0"):], uint32(n))
		broker.Put("in", section)
		return largeReader(t, "amqp://"+broker.Addr())
	}
	t.Run("under, from a broker", func(t *testing.T) {
		bridge := fromBroker(t, largeUnder)
		bridge.awaitStatus(t, `"delivered":1,`)
		bridge.Stop()
		largeExpectOne(t, bridge.dir, "kept", largeUnder)
	})
	t.Run("over, from a broker", func(t *testing.T) {
		bridge := fromBroker(t, 2*largeLimit)
		bridge.WaitLog("a message of more than 1073741824 bytes", 1)
		bridge.Stop()
	})
	t.Run("at a listener", func(t *testing.T) {
		t.Cleanup(debug.FreeOSMemory)
		bridge, address := limitsListener(t, "amqp", largeSizes, largeCapMiB)
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		client := limitsClient{ctx, address}
		if err := client.amqpBody(2 * largeLimit); !strings.Contains(fmt.Sprint(err), "size") {
			t.Errorf("2 GiB: %v", err)
		}
		mustSucceed(t, client.amqpBody(largeUnder))
		bridge.Stop()
		largeExpectOne(t, bridge.dir, "kept", largeUnder)
	})
}

func TestLargeKafkaFetch(t *testing.T) {
	broker := func(t *testing.T) *kfake.Cluster {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in"),
			kfake.BrokerConfigs(map[string]string{"message.max.bytes": fmt.Sprint(largeLimit)}))
		mustSucceed(t, err)
		t.Cleanup(cluster.Close)
		return cluster
	}
	t.Run("under", func(t *testing.T) {
		address := broker(t).ListenAddrs()[0]
		producer, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.BrokerMaxWriteBytes(largeLimit), kgo.ProducerBatchMaxBytes(largeLimit),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProduceRequestTimeout(lab.Patience), kgo.RequestTimeoutOverhead(time.Minute))
		mustSucceed(t, err)
		err = producer.ProduceSync(t.Context(), &kgo.Record{Topic: "in", Value: make([]byte, largeUnder)}).FirstErr()
		producer.Close()
		mustSucceed(t, err)
		debug.FreeOSMemory()
		bridge := largeReader(t, "kafka://"+address)
		bridge.awaitStatus(t, `"delivered":1,`)
		bridge.Stop()
		largeExpectOne(t, bridge.dir, "kept", largeUnder)
	})
	t.Run("over", func(t *testing.T) {
		cluster, batches := broker(t), make([]byte, 1536<<20)
		cluster.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
			cluster.KeepControl()
			response := request.ResponseKind().(*kmsg.FetchResponse)
			response.Topics = []kmsg.FetchResponseTopic{{Topic: "in", Partitions: []kmsg.FetchResponseTopicPartition{{RecordBatches: batches}}}}
			return response, nil, true
		})
		bridge := largeReader(t, "kafka://"+cluster.ListenAddrs()[0])
		bridge.awaitStatus(t, "and the limit is 1073741824")
		bridge.Stop()
	})
}

// One queue is the place for dead letters. A message for a queue past the limit waits at its source.
func TestLargeNumberOfQueues(t *testing.T) {
	const limit, capMiB = 65_536, 1024
	dir := t.TempDir()
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "in.jsonl"), []byte(limitsList(4*limit, `{"properties":{"n":%d}}`, "\n")), 0o600))
	for range 2 { // the second run opens them all
		bridge := limitsRun(t, dir, capMiB, largeFiles+"drain_timeout: 1s\nroutes: {r: {from: 'e:in.jsonl', to: 'local:q${field:n}'}}")
		for began := time.Now(); !strings.Contains(bridge.Log(), "has 65536 queues, which is the limit"); time.Sleep(time.Second) {
			if time.Since(began) > limitsPatience || strings.Contains(bridge.Log(), "fatal error") {
				t.Fatal("the limit was not reached")
			}
		}
		bridge.Stop()
	}
	held := map[string]int{}
	for _, q := range largeQueues(t, dir) {
		held[q.Name] = q.Messages
	}
	for n := range limit - 1 {
		if name := fmt.Sprint("q", n); held[name] != 1 {
			t.Fatalf("%s holds %d messages", name, held[name])
		}
	}
	if len(held) > limit {
		t.Errorf("there are %d queues", len(held))
	}
}

func TestLargeLimitsOfListeners(t *testing.T) {
	t.Cleanup(debug.FreeOSMemory)
	limitsTry(t, limitsPatience, []limitsCase{
		{name: "max_durable_subscriptions", scheme: "cmq", under: 100_000, over: 10_000_000, refusal: "max_durable_subscriptions", try: limitsClient.durables, capMiB: 1024},
		{name: "a body", scheme: "cmq", settings: largeSizes, under: 512 << 20, over: largeLimit, refusal: "536870912", try: limitsClient.nativeBody, stores: true, capMiB: 4096},
	})
}

func TestLargeCompressedKafkaRecord(t *testing.T) {
	const limit = 128 << 20
	read := func(t *testing.T, n int) limitsBridge {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in"))
		mustSucceed(t, err)
		t.Cleanup(cluster.Close)
		address := cluster.ListenAddrs()[0]
		mustSucceed(t, limitsClient{t.Context(), address}.kafkaBody(n))
		return limitsRun(t, t.TempDir(), 1024, fmt.Sprintf("endpoints: {e: {connect: 'kafka://%s', %s}}\nroutes: {r: {from: 'e:in', to: 'local:kept'}}", address, largeSizes))
	}
	t.Run("under", func(t *testing.T) {
		bridge := read(t, limit-100)
		bridge.awaitStatus(t, `"delivered":1,`)
		bridge.Stop()
		largeExpectOne(t, bridge.dir, "kept", limit-100)
	})
	t.Run("over", func(t *testing.T) {
		bridge := read(t, 500<<20)
		bridge.WaitLog("and the limit is 134217728", 1)
		bridge.Stop()
	})
}

// Nobody answers the requests, so those past the limit wait.
func TestLargeNumberOfPendingRequests(t *testing.T) {
	const limit = 100_000
	broker, err := amqptest.Start(amqptest.Config{})
	mustSucceed(t, err)
	t.Cleanup(broker.Close)
	for n := range 5 * limit {
		request, err := (&amqp.Message{Properties: &amqp.MessageProperties{MessageID: uint64(n), ReplyTo: new("asker")}, Value: "x"}).MarshalBinary()
		mustSucceed(t, err)
		broker.Put("in", request)
	}
	bridge := limitsRun(t, t.TempDir(), limitsMemoryMiB,
		fmt.Sprintf("endpoints: {e: {connect: 'amqp://%s'}}\nroutes: {r: {from: 'e:in', to: 'e:out', replies: answers, reply_timeout: 1h}}", broker.Addr()))
	eventually(t, "the limit to be reached", func() bool { return len(broker.Messages("out")) >= limit })
	time.Sleep(time.Second)
	bridge.awaitStatus(t, fmt.Sprintf(`"delivered":%d,`, limit))
	bridge.Kill()
}

// Those past the limit are dead letters. A message is retained only once it has a subscriber.
func TestLargeNumberOfRetainedMessages(t *testing.T) {
	for name, c := range map[string]struct{ size, sent, kept, capMiB int }{
		"max_retained": {1, 200_000, 100_000, limitsMemoryMiB}, "max_retained_bytes": {1<<20 - 1000, 512, 256, 2 * limitsMemoryMiB},
	} {
		t.Run(name, func(t *testing.T) {
			dir, address := t.TempDir(), porttest.Addr(t)
			lines := limitsList(c.sent, `{"properties":{"n":%d,"JMS_MQTT_Retain":true},"text":"`+strings.Repeat("x", c.size)+`"}`, "\n")
			mustSucceed(t, os.WriteFile(filepath.Join(dir, "in.jsonl"), []byte(lines), 0o600))
			bridge := limitsRun(t, dir, c.capMiB, fmt.Sprintf("endpoints: {f: {connect: 'file://.'}, e: {listen: 'mqtt://%s'}}\n"+
				"routes: {r: {from: 'f:in.jsonl', to: 'e:t/${field:n}', accept_loss: true}, open: {from: 'e:in', to: 'local:kept'}}", address))
			client := limitsClient{t.Context(), address}
			mustSucceed(t, client.mqtt(paho.NewClientOptions(), func(subscriber paho.Client) error {
				mustSucceed(t, client.await(subscriber.Subscribe("t/#", 0, func(paho.Client, paho.Message) {})))
				bridge.awaitStatus(t, fmt.Sprintf(`"dead_letters":%d,`, c.sent-c.kept))
				bridge.awaitStatus(t, fmt.Sprintf(`"delivered":%d,`, c.kept))
				return nil
			}))
			bridge.WaitLog("max_retained", 1)
			bridge.Stop()
		})
	}
}
