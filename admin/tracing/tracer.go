package tracing

import (
	"context"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

const (
	parentName = "traceparent"
	stateName  = "tracestate"
	// maxID bounds the bytes of a message id in a span.
	maxID = 128
	// formerSystemKey is the name before version 1.45 of the conventions, by which older tools know a messaging span.
	formerSystemKey = attribute.Key("messaging.system")
)

type tracer struct {
	spans trace.Tracer
	// roots is the share of messages without a context that are put to the sampler.
	roots float64
	// ownSampler says that the user chose one, which may sample what the sender did not.
	ownSampler bool
}

func newTracer(provider trace.TracerProvider, sample float64, ownSampler bool) *tracer {
	if ownSampler && sample == 0 {
		sample = 1
	}
	return &tracer{provider.Tracer("github.com/crossmq/crossmq", trace.WithSchemaURL(semconv.SchemaURL)), sample, ownSampler}
}

// Start implements bridge.Tracer. A hop is a consumer's span with a producer's inside, whose context goes on.
func (t *tracer) Start(hop *bridge.Hop, m *message.Message, arrived time.Time) (*message.Message, bridge.Span) {
	ctx, wanted := t.parent(m)
	if !wanted {
		return m, nil
	}
	ctx, process := t.start(ctx, "process", trace.SpanKindConsumer, hop.From, hop.FromProtocol, arrived)
	if !process.IsRecording() {
		return m, nil
	}
	_, send := t.start(ctx, "send", trace.SpanKindProducer, hop.To, hop.ToProtocol, time.Now())
	about := describe(hop, m)
	process.SetAttributes(about...)
	send.SetAttributes(about...)
	return withContext(m, send.SpanContext()), spans{send, process}
}

// parent returns the sender's context, and whether the message is worth the SDK's time.
func (t *tracer) parent(m *message.Message) (ctx context.Context, wanted bool) {
	if m.Fault != nil || len(m.Properties) >= message.MaxFields {
		return nil, false
	}
	ctx = context.Background()
	if parent := lastParent(m.Properties); parent != "" {
		if strings.HasSuffix(parent, "-00") && !t.ownSampler { // the usual "not sampled", without the cost of parsing
			return nil, false
		}
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{parentName: parent, stateName: state(m.Properties)})
		if sender := trace.SpanContextFromContext(ctx); sender.IsValid() {
			return ctx, sender.IsSampled() || t.ownSampler
		}
	}
	return ctx, t.roots > 0 && rand.Float64() < t.roots
}

func (t *tracer) start(ctx context.Context, operation string, kind trace.SpanKind, port, protocol string, at time.Time) (context.Context, trace.Span) {
	endpoint, address, _ := strings.Cut(port, ":")
	destination := semconv.MessagingDestinationNameKey
	if strings.ContainsAny(address, "#+*") || strings.Contains(address, "${") {
		destination = semconv.MessagingDestinationTemplateKey
	}
	return t.spans.Start(ctx, operation+" "+address, trace.WithSpanKind(kind), trace.WithTimestamp(at), trace.WithAttributes(
		semconv.MessagingSystemNameKey.String(protocol), formerSystemKey.String(protocol),
		destination.String(address), attribute.String("crossmq.endpoint", endpoint),
		semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeKey.String(operation)))
}

func describe(hop *bridge.Hop, m *message.Message) []attribute.KeyValue {
	about := []attribute.KeyValue{attribute.String("crossmq.route", hop.Route), semconv.MessagingMessageBodySize(len(m.Body.Data))}
	id := m.Headers.Get(message.MessageID)
	text := id.Text()
	if text = text[:min(len(text), maxID)]; id.Type() == message.Bytes {
		text = hex.EncodeToString([]byte(text))
	}
	if text != "" {
		// The copy lets the message's buffer go while the span waits for the collector.
		about = append(about, semconv.MessagingMessageID(strings.Clone(strings.ToValidUTF8(text, "\ufffd"))))
	}
	return about
}

func named(f *message.Field, name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// lastParent follows Kafka's clients, where a header that is added again replaces the earlier one.
func lastParent(properties message.Fields) string {
	for i := len(properties) - 1; i >= 0; i-- {
		if named(&properties[i], parentName) {
			return properties[i].Value.Str()
		}
	}
	return ""
}

func state(properties message.Fields) string {
	var parts []string
	for i := range properties {
		if named(&properties[i], stateName) {
			parts = append(parts, properties[i].Value.Str())
		}
	}
	return strings.Clone(strings.Join(parts, ",")) // spans outlive the message
}

// withContext returns a copy of m in which each traceparent names the span, whichever of them a consumer reads.
func withContext(m *message.Message, span trace.SpanContext) *message.Message {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), span), carrier)
	parent, replaced := message.StringValue(carrier[parentName]), false
	traced := m.Edit()
	traced.Properties = append(make(message.Fields, 0, len(m.Properties)+1), m.Properties...)
	for i := range traced.Properties {
		if named(&traced.Properties[i], parentName) {
			traced.Properties[i].Value, replaced = parent, true
		}
	}
	if !replaced {
		traced.Properties = append(traced.Properties, message.Field{Name: parentName, Value: parent})
	}
	return &traced
}

// spans are those of one hop, innermost first.
type spans [2]trace.Span

// End leaves out the fault's text, which an exit or a broker may have written.
func (s spans) End(fate bridge.Fate, fault *message.Fault) {
	for _, span := range s {
		span.SetAttributes(attribute.String("crossmq.fate", fate.String()))
		if fault != nil {
			span.SetAttributes(semconv.ErrorTypeKey.String(fate.String()), attribute.Int("crossmq.reason", int(fault.Reason)))
			span.SetStatus(codes.Error, fate.String())
		}
		span.End()
	}
}
