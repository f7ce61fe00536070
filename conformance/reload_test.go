//go:build lab

package conformance

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/message"
)

// reloadConfig takes a client of each listener through a broker, and back to one subscriber of the MQTT listener.
// Each word in braces is changed in its turn. The routes named still never change.
// Narrow windows on the way in keep messages waiting at the listeners whenever a reload comes.
const reloadConfig = `name: NAME
admin: 127.0.0.1:ADMIN_PORT
data_dir: data
watch: false
endpoints:
  mqtt: {listen: "mqtt://127.0.0.1:MQTT_PORT"}
  amqp: {listen: "amqp://127.0.0.1:AMQP_PORT"}
  kafka: {listen: "kafka://127.0.0.1:KAFKA_PORT"}
  native: {listen: "cmq://127.0.0.1:NATIVE_PORT"}
  door: {listen: "cmq://127.0.0.1:DOOR_PORT", max_queued: {listener}}
  artemis: {connect: "ARTEMIS", dialect: artemis, reconnect_attempts: {endpoint}}
  rabbitmq: {connect: "RABBITMQ", dialect: rabbitmq}
  log: {connect: "KAFKA"}
  mosquitto: {connect: "MOSQUITTO"}
  still: {connect: "PROXY", dialect: artemis}
exits:
  mask: {command: ["MASK"], data: "card{exit}"}
routes:
  mqtt-in: {from: "mqtt:in/{filter}", to: "artemis:NAME.mqtt", max_in_flight: 3}
  mqtt-out: {from: "artemis:NAME.mqtt", to: "mqtt:out/mqtt"}
  amqp-in: {from: "amqp:in", to: "rabbitmq:NAME", exits: [mask], max_in_flight: 3}
  amqp-out: {from: "rabbitmq:NAME", to: "mqtt:out/amqp", max_in_flight: {routes-out}}
  kafka-in: {from: "kafka:in", to: "mosquitto:NAME", store: true, max_in_flight: {routes-in}}
  kafka-out: {from: "mosquitto:NAME", to: "mqtt:out/kafka", max_in_flight: {routes-out}}
  native-in: {from: "native:in", to: "log:NAME", max_in_flight: {routes-in}}
  native-out: {from: "log:NAME", to: "mqtt:out/native", max_in_flight: {routes-out}}
  door-in: {from: "door:in", to: "artemis:NAME.door", delivery: exactly_once}
  door-out: {from: "artemis:NAME.door", to: "mqtt:out/door"}
  still-in: {from: "native:still", to: "still:NAME.still"}
  still-out: {from: "still:NAME.still", to: "mqtt:out/still"}
  extra{name}: {from: "amqp:extra{name}", to: "mqtt:extra"}
`

var reloadChanges = []string{"routes-in", "endpoint", "exit", "filter", "listener", "routes-out", "name"}

// reloadEdition returns the configuration after n changes.
func reloadEdition(base string, n int) string {
	for i, word := range reloadChanges {
		times := (n + len(reloadChanges) - 1 - i) / len(reloadChanges)
		value := strconv.Itoa(50 + times)
		switch word {
		case "filter":
			value = []string{"+", "#"}[times%2]
		case "routes-in":
			value = []string{"3", "4"}[times%2]
		}
		base = strings.ReplaceAll(base, "{"+word+"}", value)
	}
	return base
}

// reloadStream is one client's numbered messages.
type reloadStream struct {
	send                   func(body []byte) error // it need not wait for the acknowledgement
	sent, highest, repeats atomic.Int64
}

// flow keeps up to 100 messages on their way until ctx ends.
func (s *reloadStream) flow(ctx context.Context) error {
	for ; ctx.Err() == nil; time.Sleep(40 * time.Millisecond) {
		for i := 0; i < 50 && s.sent.Load()-s.highest.Load() < 100; i++ {
			if err := s.send(strconv.AppendInt(nil, s.sent.Add(1), 10)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *reloadStream) arrive(t *testing.T, p *paho.Publish) {
	switch n, _ := strconv.ParseInt(string(p.Payload), 10, 64); {
	case n < 1 || n > s.highest.Load()+1:
		t.Errorf("%s: %q came after %d", p.Topic, p.Payload, s.highest.Swap(n))
	case n <= s.highest.Load():
		s.repeats.Add(1)
	default:
		s.highest.Store(n)
	}
}

// reloadClients connects a sender to each listener. None may reconnect, but for that of the listener which changes.
func reloadClients(t *testing.T, port map[string]string) map[string]*reloadStream {
	ctx, streams := t.Context(), map[string]*reloadStream{}
	at := func(name string) string { return "127.0.0.1:" + port[name] }
	mqtt := func(arrive func(*paho.Publish)) *paho.Client {
		conn, err := net.Dial("tcp", at("MQTT"))
		mustSucceed(t, err)
		t.Cleanup(func() { conn.Close() })
		client := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(conn), OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(r paho.PublishReceived) (bool, error) { arrive(r.Packet); return true, nil },
		}})
		_, err = client.Connect(ctx, &paho.Connect{CleanStart: true, KeepAlive: 60})
		mustSucceed(t, err)
		return client
	}
	publisher := mqtt(nil)
	streams["mqtt"] = &reloadStream{send: func(body []byte) error {
		_, err := publisher.PublishWithOptions(ctx, &paho.Publish{Topic: "in/a", QoS: 1, Payload: body}, paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
		return err
	}}

	conn, err := amqp.Dial(ctx, "amqp://"+at("AMQP"), &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	mustSucceed(t, err)
	t.Cleanup(func() { conn.Close() })
	session, err := conn.NewSession(ctx, nil)
	mustSucceed(t, err)
	sender, err := session.NewSender(ctx, "in", nil)
	mustSucceed(t, err)
	streams["amqp"] = &reloadStream{send: func(body []byte) error {
		_, err := sender.SendWithReceipt(ctx, amqp.NewMessage(body), nil)
		return err
	}}

	producer, err := kgo.NewClient(kgo.SeedBrokers(at("KAFKA")), kgo.DefaultProduceTopic("in"), kgo.WithHooks(reloadKafkaWatch{t}))
	mustSucceed(t, err)
	t.Cleanup(producer.Close)
	streams["kafka"] = &reloadStream{send: func(body []byte) error {
		producer.Produce(ctx, kgo.SliceRecord(body), nil)
		return nil
	}}

	native := func(listener string, o cmq.Options, p cmq.ProducerOptions) *reloadStream {
		client, err := cmq.Dial(ctx, "cmq://"+at(listener), o)
		mustSucceed(t, err)
		t.Cleanup(func() { _ = client.Close(ctx) })
		producer, err := client.NewProducer(ctx, p)
		mustSucceed(t, err)
		return &reloadStream{send: func(body []byte) error { return producer.Post(ctx, &message.Message{Body: message.Text(string(body))}) }}
	}
	streams["native"] = native("NATIVE", cmq.Options{Reconnect: cmq.ReconnectNothing}, cmq.ProducerOptions{Address: "in"})
	streams["still"] = native("NATIVE", cmq.Options{Reconnect: cmq.ReconnectNothing}, cmq.ProducerOptions{Address: "still"})
	streams["door"] = native("DOOR", cmq.Options{}, cmq.ProducerOptions{Address: "in", Channel: "door", ExactlyOnce: true})

	subscriber := mqtt(func(p *paho.Publish) { streams[strings.TrimPrefix(p.Topic, "out/")].arrive(t, p) })
	_, err = subscriber.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "out/#", QoS: 1}}})
	mustSucceed(t, err)
	return streams
}

// reloadKafkaWatch notices a lost connection, which the client itself would mend.
type reloadKafkaWatch struct{ t *testing.T }

func (w reloadKafkaWatch) OnBrokerE2E(_ kgo.BrokerMetadata, _ int16, e kgo.BrokerE2E) {
	if e.Err() != nil && w.t.Context().Err() == nil {
		w.t.Errorf("a request of the Kafka producer failed: %v", e.Err())
	}
}

func reloadAwait(t *testing.T, unmet func() string) {
	t.Helper()
	for deadline := time.Now().Add(lab.Patience); unmet() != ""; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(unmet())
		}
	}
}

// reloadHoldings is what a process could leak.
type reloadHoldings struct{ goroutines, descriptors, children int }

func reloadCount(t *testing.T, pid int, adminPort string) (h reloadHoldings) {
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	mustSucceed(t, err)
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	mustSucceed(t, err)
	for _, path := range threads {
		children, _ := os.ReadFile(path) // a thread may have ended
		h.children += len(strings.Fields(string(children)))
	}
	response, err := http.Get("http://127.0.0.1:" + adminPort + "/metrics")
	mustSucceed(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	mustSucceed(t, err)
	_, err = fmt.Sscanf(string(regexp.MustCompile(`(?m)^go_goroutines \d+`).Find(text)), "go_goroutines %d", &h.goroutines)
	mustSucceed(t, err)
	h.descriptors = len(descriptors)
	return h
}

func TestReloadAHundredTimesUnderLoad(t *testing.T) {
	l, name, dir := lab.Get(t), lab.Name("reload"), t.TempDir()
	mustSucceed(t, l.CreateTopic(t.Context(), name, 1, nil))
	mustSucceed(t, l.DeclareQueue(t.Context(), name, nil))
	t.Cleanup(func() {
		mustSucceed(t, l.DeleteTopic(context.Background(), name))
		mustSucceed(t, l.DeleteQueue(context.Background(), name))
	})
	mask, path := filepath.Join(dir, "mask"), filepath.Join(dir, "crossmq.yaml")
	lab.Output(t, exec.CommandContext(t.Context(), "go", "build", "-o", mask, "github.com/crossmq/crossmq/examples/exits/mask"), "")
	proxy, port, base := newFaultProxy(t, lab.Addr(l.Artemis)), map[string]string{}, reloadConfig
	for _, listener := range []string{"ADMIN", "MQTT", "AMQP", "KAFKA", "NATIVE", "DOOR"} {
		port[listener] = mqttFreePort(t)
		base = strings.Replace(base, listener+"_PORT", port[listener], 1)
	}
	base = strings.NewReplacer("NAME", name, "ARTEMIS", l.Artemis, "RABBITMQ", l.RabbitMQ, "KAFKA", l.Kafka, "MOSQUITTO", l.MQTT,
		"PROXY", "amqp://"+proxy.addr(), "MASK", mask).Replace(base)
	mustSucceed(t, os.WriteFile(path, []byte(reloadEdition(base, 0)), 0o600))
	cmd := lab.Command(t, "run", "-c", path)
	bridge := lab.Start(t, cmd)
	bridge.WaitConnected(strings.Count(base, "from:"))
	streams := reloadClients(t, port)

	// underLoad returns once every message has arrived, and each route has opened all that it needs.
	underLoad := func(work func()) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var flows errgroup.Group
		for _, s := range streams {
			flows.Go(func() error { return s.flow(ctx) })
		}
		work()
		for listener, s := range streams {
			sent := s.sent.Load()
			reloadAwait(t, func() string {
				if s.highest.Load() <= sent {
					return fmt.Sprintf("%s: %d of %d arrived", listener, s.highest.Load(), s.sent.Load())
				}
				return ""
			})
		}
		stop()
		mustSucceed(t, flows.Wait())
		for listener, s := range streams {
			reloadAwait(t, func() string {
				if s.highest.Load() != s.sent.Load() {
					return fmt.Sprintf("%s: %d of %d arrived", listener, s.highest.Load(), s.sent.Load())
				}
				return ""
			})
		}
	}
	proxied := func() int {
		proxy.mu.Lock()
		defer proxy.mu.Unlock()
		return len(proxy.conns)
	}
	reload := func(first, last int) {
		for n := first; n <= last; n++ {
			mustSucceed(t, os.WriteFile(path, []byte(reloadEdition(base, n)), 0o600))
			mustSucceed(t, cmd.Process.Signal(syscall.SIGHUP))
			bridge.WaitLog("reloaded", n)
			time.Sleep(50 * time.Millisecond)
		}
	}
	underLoad(func() {})
	stillConnections := proxied()
	underLoad(func() { reload(1, len(reloadChanges)) })
	reloadCount(t, cmd.Process.Pid, port["ADMIN"]) // which opens the connection that the next count includes
	before := reloadCount(t, cmd.Process.Pid, port["ADMIN"])
	began := time.Now()
	underLoad(func() { reload(len(reloadChanges)+1, len(reloadChanges)+100) })
	t.Logf("100 reloads took %v", time.Since(began))

	// A leak in any one kind of change would add 14.
	const slack = 3
	var after reloadHoldings
	reloadAwait(t, func() string {
		after = reloadCount(t, cmd.Process.Pid, port["ADMIN"])
		if after.goroutines > before.goroutines+slack || after.descriptors > before.descriptors+slack || after.children != before.children {
			return fmt.Sprintf("the bridge held %+v, and now holds %+v", before, after)
		}
		return ""
	})
	t.Logf("before: %+v, after: %+v", before, after)
	if proxied() != stillConnections {
		t.Errorf("the routes that never changed made %d more connections", (proxied()-stillConnections)/2)
	}
	for line := range strings.Lines(bridge.Log()) {
		if strings.Contains(line, "reloaded") && (strings.Contains(line, "still") || strings.Contains(line, "started=[] restarted=[]")) {
			t.Errorf("the wrong routes restarted: %s", line)
		}
	}
	for listener, s := range streams {
		t.Logf("%s: %d messages, %d repeats", listener, s.sent.Load(), s.repeats.Load())
	}
	if n := streams["still"].repeats.Load(); n > 0 {
		t.Errorf("the routes that never changed repeated %d messages", n)
	}
	bridge.Stop()
}
