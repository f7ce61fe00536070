//go:build lab

package conformance

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// tracingContext is a message's traceparent and tracestate.
type tracingContext struct{ parent, state string }

const tracingID, tracingSender = "7a0c5e1f9b3d4c6e8a2f0b1d3c5e7f90", "1f2e3d4c5b6a7988"

var tracingSent = tracingContext{"00-" + tracingID + "-" + tracingSender + "-01", "shop=a1,bank=b2"}

// tracingPeer puts the context where instrumented clients of its protocol do, and looks for it only there.
type tracingPeer interface {
	sendTraced(t *testing.T, address string, c tracingContext)
	awaitTraced(t *testing.T, address string) (receive func() tracingContext)
}

func (c qpidJMS) sendTraced(t *testing.T, address string, sent tracingContext) {
	properties := map[string]string{"traceparent": "String:" + sent.parent, "tracestate": "String:" + sent.state}
	c.sendViews(t, address, []jmsView{{Kind: "text", Body: []string{"String:secret"}, Properties: properties}})
}

func tracingTyped(t *testing.T, fields map[string]string, prefix string) tracingContext {
	parent, parentIsText := strings.CutPrefix(fields[prefix+"traceparent"], "String:")
	state, stateIsText := strings.CutPrefix(fields[prefix+"tracestate"], "String:")
	if !parentIsText || !stateIsText {
		t.Fatalf("the context is not in string properties: %v", fields)
	}
	return tracingContext{parent, state}
}

func (c qpidJMS) awaitTraced(t *testing.T, address string) func() tracingContext {
	return func() tracingContext { return tracingTyped(t, c.receiveViews(t, address, 1)[0].Properties, "") }
}

func (c kafkaJava) sendTraced(t *testing.T, address string, sent tracingContext) {
	views := []kafkaView{{"key", "secret", map[string]string{"traceparent": sent.parent, "tracestate": sent.state}}}
	kafkaPeer.call(t, "send", map[string]any{"url": c.addr, "address": address, "messages": views}, new(any))
}

func (c kafkaJava) awaitTraced(t *testing.T, address string) func() tracingContext {
	return func() tracingContext {
		headers := c.receiveViews(t, address, 1)[0].Headers
		return tracingContext{headers["traceparent"], headers["tracestate"]}
	}
}

func (c mosquitto5) sendTraced(t *testing.T, address string, sent tracingContext) {
	c.run(t, c.lab.MosquittoPub, address, "secret", "-s",
		"-D", "publish", "user-property", "traceparent", sent.parent, "-D", "publish", "user-property", "tracestate", sent.state)
}

func (c mosquitto5) awaitTraced(t *testing.T, address string) func() tracingContext {
	lines := c.watch(t, address, "%P")
	return func() tracingContext {
		properties := map[string]string{}
		for property := range strings.FieldsSeq(lines(1)[0]) {
			name, value, _ := strings.Cut(property, ":")
			properties[name] += value
		}
		return tracingContext{properties["traceparent"], properties["tracestate"]}
	}
}

func (c mosquittoMQ) sendTraced(t *testing.T, address string, sent tracingContext) {
	view := mqView{
		Priority: 4, Persistence: 1, Format: "MQSTR", CCSID: 500, Text: "secret",
		Fields: map[string]string{"usr.traceparent": "String:" + sent.parent, "usr.tracestate": "String:" + sent.state},
	}
	var payload string
	mqPeer.call(t, "wrap", map[string]any{"message": view}, &payload)
	c.run(t, c.lab.MosquittoPub, address, fromHex(t, payload), "-s")
}

func (c mosquittoMQ) awaitTraced(t *testing.T, address string) func() tracingContext {
	views := c.subscribeViews(t, address)
	return func() tracingContext { return tracingTyped(t, views(1)[0].Fields, "usr.") }
}

// tracingCollector reads OTLP with the OpenTelemetry Collector's own decoder.
type tracingCollector struct {
	url   string
	mu    sync.Mutex
	spans map[string]ptrace.Span // by id
}

func newTracingCollector(t *testing.T) *tracingCollector {
	c := &tracingCollector{spans: map[string]ptrace.Span{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		request := ptraceotlp.NewExportRequest()
		body, err := io.ReadAll(r.Body)
		if err != nil || r.URL.Path != "/v1/traces" || request.UnmarshalProto(body) != nil || bytes.Contains(body, []byte("secret")) {
			t.Errorf("%s was sent %q: %v", r.URL.Path, body, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, resource := range request.Traces().ResourceSpans().All() {
			for _, scope := range resource.ScopeSpans().All() {
				for _, span := range scope.Spans().All() {
					c.spans[span.SpanID().String()] = span
				}
			}
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// path follows the spans from a received context back to the sender, and returns them in the message's order.
func (c *tracingCollector) path(t *testing.T, received tracingContext) (path string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	part := strings.Split(received.parent, "-")
	if len(part) != 4 || part[1] != tracingID || part[3] != "01" || received.state != tracingSent.state {
		t.Fatalf("%v arrived as %v", tracingSent, received)
	}
	for id := part[2]; id != tracingSender; {
		span, exported := c.spans[id]
		if !exported || span.TraceID().String() != tracingID || span.Status().Code() == ptrace.StatusCodeError {
			t.Fatalf("before %q, the span %s is missing or has failed", path, id)
		}
		path, id = fmt.Sprintf("%s:%v %s", span.Kind(), span.Attributes().AsRaw()["messaging.system"], path), span.ParentSpanID().String()
	}
	return strings.TrimSpace(path)
}

// Each broker is the source once and the target once.
func TestTracingAcrossBrokers(t *testing.T) {
	t.Parallel()
	brokers := suiteBrokers(t)
	for i, source := range brokers {
		target := brokers[(i+2)%len(brokers)]
		for _, on := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s to %s, tracing %v", source.name, target.name, on), func(t *testing.T) {
				t.Parallel()
				from, to, collector := source.address(t), target.address(t), newTracingCollector(t)
				config := oneRoute(source, from, target, to)
				if on {
					config += "tracing: " + collector.url + "\n"
				}
				receive, bridge := target.outsider.(tracingPeer).awaitTraced(t, to), runConnected(t, config)
				source.outsider.(tracingPeer).sendTraced(t, from, tracingSent)
				received := receive()
				bridge.Stop()
				want := ""
				if on {
					fromProtocol, _, _ := strings.Cut(source.listener, ":")
					toProtocol, _, _ := strings.Cut(target.listener, ":")
					want = "Consumer:" + fromProtocol + " Producer:" + toProtocol
				}
				if got := collector.path(t, received); got != want {
					t.Errorf("the spans are %q, not %q", got, want)
				}
			})
		}
	}
}

// An application's message enters a sidecar's listener, rests on its disk, and crosses cmq:// and a gateway.
func TestTracingThroughListenersDiskAndChannel(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	for protocol, peer := range map[string]func(url string) tracingPeer{
		"amqp":  func(url string) tracingPeer { return qpidJMS{url: url} },
		"kafka": func(url string) tracingPeer { return kafkaJava{lab.Addr(url)} },
		"mqtt": func(url string) tracingPeer {
			return mosquitto5{mosquittoTools{&lab.Lab{MQTT: url, MosquittoPub: l.MosquittoPub}, "5"}}
		},
	} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			app, channel, topic, collector := protocol+"://"+porttest.Addr(t), "cmq://"+porttest.Addr(t), lab.Name("traced"), newTracingCollector(t)
			receive := mosquitto5{mosquittoTools{l, "5"}}.awaitTraced(t, topic)
			file := filepath.Join(t.TempDir(), "gateway.yaml")
			mustSucceed(t, os.WriteFile(file, fmt.Appendf(nil, `name: %s
endpoints: {branches: {listen: %q}, broker: {connect: %q}}
routes: {in: {from: "branches:pay", to: "broker:%[1]s"}}
`, topic, channel, l.MQTT), 0o600))
			cmd := lab.Command(t, "run", "-c", file)
			cmd.Env = append(os.Environ(), "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.url)
			gateway := lab.Start(t, cmd)
			gateway.WaitConnected(1)
			sidecar := runConnected(t, fmt.Sprintf(`name: sidecar
data_dir: %q
tracing: %s
endpoints: {app: {listen: %q}, hq: {connect: %q}}
routes: {out: {from: "app:pay", to: "hq:pay", store: true}}
`, t.TempDir(), collector.url, app, channel))
			peer(app).sendTraced(t, "pay", tracingSent)
			received := receive()
			sidecar.Stop()
			gateway.Stop()
			want := "Consumer:" + protocol + " Producer:local Consumer:local Producer:cmq Consumer:cmq Producer:mqtt"
			if got := collector.path(t, received); got != want {
				t.Errorf("the spans are %q, not %q", got, want)
			}
		})
	}
}

// A message that comes again has other span ids, and must still count as a repeat.
func TestTracingKeepsExactlyOnce(t *testing.T) {
	t.Parallel()
	l, in, out := lab.Get(t), lab.Name("traced"), lab.Name("traced")
	broker, kafka := suiteBroker{listener: l.MQTT}, suiteBroker{listener: l.Kafka}
	mustSucceed(t, l.CreateTopic(t.Context(), out, 1, nil))
	got := kafka.get(t, out)
	runConnected(t, oneRoute(broker, in, kafka, out)+"    store: true\n    delivery: exactly_once\n"+
		fmt.Sprintf("data_dir: %q\ntracing: %s\n", t.TempDir(), newTracingCollector(t).url))
	line := func(n, span int) string {
		return fmt.Sprintf(`{"headers": {"JMSMessageID": "ID:%d"}, "properties": {"traceparent": "00-%s-%016x-01"}, %s`, n, tracingID, span, numbered(n, n)[0][1:])
	}
	broker.put(t, in, line(1, 1), line(1, 1), line(1, 2), line(2, 3))
	got.expectExactly(1, 2)
}

func TestTracingWithTheCollectorDown(t *testing.T) {
	t.Parallel()
	l, in, out := lab.Get(t), lab.Name("traced"), lab.Name("traced")
	broker := suiteBroker{listener: l.Artemis, settings: "dialect=artemis"}
	bridge := runConnected(t, oneRoute(broker, in, broker, out)+"tracing_sample: 1\ntracing: http://"+newFaultProxy(t, porttest.Addr(t)).addr()+"\n")
	got := broker.get(t, out)
	broker.put(t, in, numbered(1, loadSize)...)
	got.expectExactly(1, loadSize)
	bridge.Stop()
	bridge.WaitLog("collector", 1)
}
