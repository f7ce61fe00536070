package tracing

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

func newExporter(o Options) (sdk.SpanExporter, error) {
	target, err := o.tracesURL()
	switch {
	case err != nil:
		return nil, err
	case target != "":
		return otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(target))
	case variable("PROTOCOL") == "grpc":
		return nil, errors.New("OTEL_EXPORTER_OTLP_PROTOCOL is grpc, and spans are sent only over HTTP: set tracing to the collector's HTTP port")
	default:
		return otlptracehttp.New(context.Background())
	}
}
