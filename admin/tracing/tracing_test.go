package tracing

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

const (
	traceID   = "0123456789abcdef0123456789abcdef"
	senderID  = "00000000000000a1"
	sampled   = "00-" + traceID + "-" + senderID + "-01"
	unsampled = "00-" + traceID + "-" + senderID + "-00"
)

var hop = &bridge.Hop{Route: "r", From: "app:pay/#", To: "events:payments", FromProtocol: "mqtt", ToProtocol: "kafka"}

func with(namesAndValues ...string) *message.Message {
	m := &message.Message{Address: "pay/secret", Body: message.Text("secret"), Original: message.Original{Format: "mq", Data: []byte{1}}}
	for i := 0; i < len(namesAndValues); i += 2 {
		m.Properties = append(m.Properties, message.Field{Name: namesAndValues[i], Value: message.StringValue(namesAndValues[i+1])})
	}
	return m
}

func recording(sample float64) (*tracer, *tracetest.SpanRecorder) {
	recorder := tracetest.NewSpanRecorder()
	return newTracer(sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)), sample, false), recorder
}

func TestAHopContinuesTheTrace(t *testing.T) {
	tracer, recorder := recording(0)
	m := with("traceparent", "stale", "card", "secret", "TraceParent", sampled, "tracestate", "a=1", "tracestate", "b=2")
	m.Headers = message.Fields{{Name: message.MessageID, Value: message.BytesValue([]byte{0xff, 1})}}
	arrived := time.Now().Add(-time.Second)
	traced, span := tracer.Start(hop, m, arrived)
	span.End(bridge.DeadLettered, message.Faultf(message.ReasonTooBig, "secret"))

	send, process := recorder.Ended()[0], recorder.Ended()[1]
	if process.Name() != "process pay/#" || process.SpanKind() != trace.SpanKindConsumer || !process.StartTime().Equal(arrived) ||
		process.Parent().SpanID().String() != senderID || process.SpanContext().TraceState().String() != "a=1,b=2" {
		t.Errorf("the consumer's span is %+v", tracetest.SpanStubFromReadOnlySpan(process))
	}
	if send.Name() != "send payments" || send.SpanKind() != trace.SpanKindProducer || !send.Parent().Equal(process.SpanContext()) || send.Status().Code != codes.Error {
		t.Errorf("the producer's span is %+v", tracetest.SpanStubFromReadOnlySpan(send))
	}
	next := "00-" + traceID + "-" + send.SpanContext().SpanID().String() + "-01"
	want := with("traceparent", next, "card", "secret", "TraceParent", next, "tracestate", "a=1", "tracestate", "b=2")
	if want.Headers = m.Headers; !bytes.Equal(traced.AppendJSON(nil), want.AppendJSON(nil)) || traced.Original.Data != nil {
		t.Errorf("the message goes on as %s, with the original %v", traced.AppendJSON(nil), traced.Original)
	}
	if lastParent(m.Properties) != sampled {
		t.Error("the shared message was changed")
	}
	said := process.Status().Description
	for _, a := range append(process.Attributes(), send.Attributes()...) {
		said += " " + string(a.Key) + "=" + a.Value.String()
	}
	for _, attribute := range []string{
		"messaging.system=mqtt", "messaging.destination.template=pay/#", "messaging.system=kafka", "messaging.destination.name=payments",
		"messaging.operation.type=send", "messaging.message.id=ff01", "crossmq.route=r", "crossmq.reason=2030", "error.type=dead-lettered",
	} {
		if !strings.Contains(said, attribute) || strings.Contains(said, "secret") {
			t.Errorf("want %s and no content in: %s", attribute, said)
		}
	}
}

func TestOtherMessagesAreLeftAlone(t *testing.T) {
	tracer, recorder := recording(0)
	broken := with("traceparent", sampled)
	broken.Fault = message.Faultf(message.ReasonFormat, "unreadable")
	for _, m := range []*message.Message{
		with(), with("tracestate", "a=1"), with("traceparent", unsampled), with("traceparent", sampled[:40]), broken,
		with("traceparent", "00-"+strings.Repeat("0", 32)+"-"+senderID+"-01"), with("traceparent", strings.Repeat("-", 1<<20)),
		{Properties: message.Fields{{Name: "traceparent", Value: message.LongValue(1)}}},
	} {
		if traced, span := tracer.Start(hop, m, time.Now()); traced != m || span != nil || len(recorder.Started()) > 0 {
			t.Errorf("%.200s was traced", m.AppendJSON(nil))
		}
	}
	plain := with("region", "north")
	if n := testing.AllocsPerRun(100, func() { tracer.Start(hop, plain, time.Time{}) }); n > 0 {
		t.Errorf("an untraced message costs %v allocations", n)
	}
}

func TestSamplingStartsTraces(t *testing.T) {
	tracer, recorder := recording(1)
	if _, span := tracer.Start(hop, with("traceparent", unsampled), time.Now()); span != nil {
		t.Error("the sender's decision was overruled")
	}
	traced, _ := tracer.Start(hop, with(), time.Now())
	if root := recorder.Started()[0]; root.Parent().IsValid() || !strings.Contains(lastParent(traced.Properties), root.SpanContext().TraceID().String()) {
		t.Errorf("the message goes on as %s", traced.AppendJSON(nil))
	}
}

func TestCheck(t *testing.T) {
	for _, o := range []Options{{Sample: 1.5}, {Sample: -1}, {Collector: "collector:4318"}, {Collector: "grpc://c"}, {Collector: "http://u:secret@c"}, {Collector: "http://c/?key=secret"}, {Collector: "http://secret:x"}} {
		if err := o.Check(); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%v: %v", o, err)
		}
	}
}

// setVariables makes these the only OTEL_ variables.
func setVariables(t *testing.T, variables string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "") // restores it afterwards
			os.Unsetenv(name)
		}
	}
	for entry := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

func TestSettingsAndVariables(t *testing.T) {
	var mu sync.Mutex
	var requests string
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		requests += r.URL.Path + " " + r.Header.Get("Key") + " " + string(body)
	}))
	defer collector.Close()
	const off, silent = "off", ""
	for _, c := range []struct{ setting, variables, parent, want string }{
		{"", "", sampled, off},
		{"URL", "SDK_DISABLED=TRUE", sampled, off},
		{"URL", "TRACES_EXPORTER=none", sampled, off},
		{"", "EXPORTER_OTLP_ENDPOINT=URL EXPORTER_OTLP_PROTOCOL=grpc", sampled, off},
		{"URL", "EXPORTER_OTLP_PROTOCOL=grpc", sampled, "/v1/traces"},
		{"URL/", "", sampled, "billing"},
		{"URL/own", "EXPORTER_OTLP_ENDPOINT=URL/other", sampled, "/own"},
		{"", "EXPORTER_OTLP_ENDPOINT=URL/base EXPORTER_OTLP_HEADERS=key=k1", sampled, "/base/v1/traces k1"},
		{"", "EXPORTER_OTLP_TRACES_ENDPOINT=URL/whole SERVICE_NAME=renamed", sampled, "renamed"},
		{"URL", "RESOURCE_ATTRIBUTES=zone=north,oops", sampled, "north"},
		{"URL", "", "", silent},
		{"URL", "TRACES_SAMPLER=always_off", sampled, silent},
		{"URL", "TRACES_SAMPLER=always_on", unsampled, "send payments"},
		{"URL", "TRACES_SAMPLER=parentbased_traceidratio TRACES_SAMPLER_ARG=1", "", "send payments"},
	} {
		t.Run(c.setting+" "+c.variables, func(t *testing.T) {
			setVariables(t, strings.ReplaceAll(c.variables, "URL", collector.URL))
			tracer, stop, err := Start(Options{Collector: strings.ReplaceAll(c.setting, "URL", collector.URL)}, bridge.Options{Name: "billing"}, slog.New(slog.DiscardHandler))
			if err != nil || (tracer == nil) != (c.want == off) {
				t.Fatalf("tracer %v, error %v", tracer, err)
			}
			if tracer == nil {
				return
			}
			if _, span := tracer.Start(hop, with("traceparent", c.parent), time.Now()); span != nil {
				span.End(bridge.Forwarded, nil)
			}
			stop()
			mu.Lock()
			defer mu.Unlock()
			if !strings.Contains(requests, c.want) || c.want == silent && requests != "" {
				t.Errorf("want %q in %q", c.want, requests)
			}
			requests = ""
		})
	}
}

func TestACollectorThatHangsHoldsNothingUp(t *testing.T) {
	asked, release := make(chan struct{}), make(chan struct{})
	ask := sync.OnceFunc(func() { close(asked) })
	collector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		ask()
		<-release
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer collector.Close()
	setVariables(t, "BSP_MAX_QUEUE_SIZE=8 BSP_MAX_EXPORT_BATCH_SIZE=2 BSP_EXPORT_TIMEOUT=3600000 EXPORTER_OTLP_TIMEOUT=3600000")
	var log bytes.Buffer
	tracer, stop, err := Start(Options{Collector: collector.URL}, bridge.Options{}, slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	for range 1000 {
		_, span := tracer.Start(hop, with("traceparent", sampled), time.Now())
		span.End(bridge.Forwarded, nil)
		<-asked
	}
	close(release)
	if stop(); strings.Count(log.String(), "does not take spans") != 1 {
		t.Errorf("want one warning in: %s", &log)
	}
}

func BenchmarkHop(b *testing.B) {
	provider := sdk.NewTracerProvider(sdk.WithSyncer(tracetest.NewNoopExporter()))
	for name, parent := range map[string][]string{"untraced": nil, "unsampled": {"traceparent", unsampled}, "sampled": {"traceparent", sampled}} {
		b.Run(name, func(b *testing.B) {
			tracer, m := newTracer(provider, 0, false), with(append(parent, strings.Fields("a 1 b 2 c 3 d 4 e 5 f 6 g 7 h 8")...)...)
			b.ReportAllocs()
			for b.Loop() {
				if _, span := tracer.Start(hop, m, time.Time{}); span != nil {
					span.End(bridge.Forwarded, nil)
				}
			}
		})
	}
}
