// Package tracing records each message's hop as OpenTelemetry spans, and exports them over OTLP.
// The context travels in the W3C properties traceparent and tracestate, which every mapping carries like any others.
package tracing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/crossmq/crossmq/bridge"
)

// flushTime is how long a stopping bridge waits for the collector.
const flushTime = 2 * time.Second

// Options holds the settings of tracing. The zero Options leaves them to the OTEL_ variables.
type Options struct {
	Collector string  `yaml:"tracing" help:"The URL of an OTLP/HTTP collector, such as http://127.0.0.1:4318. [Tracing](metrics.md#tracing) is off unless this or OTEL_EXPORTER_OTLP_ENDPOINT is set."`
	Sample    float64 `yaml:"tracing_sample" help:"The share, from 0 to 1, of the messages without a trace context that start a new trace. Those gain a traceparent property."`
}

// Check says what is wrong with the settings.
func (o Options) Check() error {
	if !(o.Sample >= 0 && o.Sample <= 1) {
		return fmt.Errorf("tracing_sample: %v is not between 0 and 1", o.Sample)
	}
	_, err := o.tracesURL()
	return err
}

// tracesURL returns where the settings send spans, or "".
func (o Options) tracesURL() (string, error) {
	if o.Collector == "" {
		return "", nil
	}
	u, err := url.Parse(o.Collector)
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return "", errors.New("tracing: must be an http or https URL, such as http://127.0.0.1:4318")
	case u.User != nil || u.RawQuery != "":
		return "", errors.New("tracing: the URL takes no user or query; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	case strings.Trim(u.Path, "/") == "":
		u.Path = tracesPath
	}
	return u.String(), nil
}

const tracesPath = "/v1/traces"

// variable returns one of the exporter's variables, in its form for traces if that is set.
func variable(name string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name)))
}

func (o Options) enabled() bool {
	exporters := strings.ToLower(cmp.Or(os.Getenv("OTEL_TRACES_EXPORTER"), "otlp"))
	return cmp.Or(o.Collector, variable("ENDPOINT")) != "" && strings.Contains(exporters, "otlp") &&
		!strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true")
}

// Start returns a tracer, which is nil if tracing is off. It does not wait for the collector, and neither does the
// tracer: spans that find the queue full are dropped. Call stop once the routes have ended, to send what is left.
func Start(o Options, names bridge.Options, log *slog.Logger) (_ bridge.Tracer, stop func(), err error) {
	if err := o.Check(); err != nil || !o.enabled() {
		return nil, func() {}, err
	}
	exporter, err := newExporter(o)
	if err != nil && o.Collector == "" { // the variables may be there for other programs
		log.Warn("tracing is off", "error", err)
		return nil, func() {}, nil
	}
	if err != nil {
		return nil, func() {}, fmt.Errorf("tracing: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(&logged{SpanExporter: exporter, log: log}), sdk.WithResource(service(names, log)))
	return newTracer(provider, o.Sample, os.Getenv("OTEL_TRACES_SAMPLER") != ""), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTime)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("the last spans did not reach the collector", "error", err)
		}
	}, nil
}

func service(names bridge.Options, log *slog.Logger) *resource.Resource {
	own := []attribute.KeyValue{semconv.ServiceName(names.Name)}
	if names.Instance != "" {
		own = append(own, semconv.ServiceInstanceID(names.Instance))
	}
	r, err := resource.New(context.Background(), resource.WithAttributes(own...), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		log.Warn("part of OTEL_RESOURCE_ATTRIBUTES is not KEY=VALUE, and is left out")
	}
	return r
}

// logged reports the start and the end of an outage, where the SDK would print each failure to standard error.
// The SDK makes one call at a time.
type logged struct {
	sdk.SpanExporter
	log     *slog.Logger
	failing bool
}

func (l *logged) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := l.SpanExporter.ExportSpans(ctx, spans)
	if err != nil && !l.failing {
		l.log.Warn("the trace collector does not take spans, so they are dropped", "error", err)
	} else if err == nil && l.failing {
		l.log.Info("the trace collector takes spans again")
	}
	l.failing = err != nil
	return nil
}
