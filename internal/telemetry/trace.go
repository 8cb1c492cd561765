package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// TraceParentHeader is the W3C header in which a caller passes its trace and span.
const TraceParentHeader = "traceparent"

// StartTracing exports spans as the standard OTEL_* environment variables configure. If they name no endpoint and no
// exporter, tracing stays off. stop flushes the remaining spans.
func StartTracing(ctx context.Context, log *slog.Logger) (stop func(), err error) {
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return func() {}, err
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "kdumgr")), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.TraceContext{})
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export spans", "error", err) }))
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		// A collector that is down must not delay the server's exit.
		_ = provider.Shutdown(ctx)
	}, nil
}

// newExporter returns nil if tracing is off.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	kind, protocol := os.Getenv("OTEL_TRACES_EXPORTER"), setting("PROTOCOL")
	disabled := strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || kind == "none"
	configured := kind != "" || setting("ENDPOINT") != ""
	switch {
	case disabled || !configured:
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp or none", kind)
	case protocol == "grpc":
		return otlptracegrpc.New(ctx)
	case protocol == "", protocol == "http/protobuf":
		return otlptracehttp.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q: use grpc or http/protobuf", protocol)
	}
}

// StartSpan starts a child of the span in ctx.
func StartSpan(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	return otel.Tracer("kdumgr").Start(ctx, name, options...)
}

// EndSpan ends a span. A reason that is not empty marks the span as failed.
func EndSpan(span trace.Span, reason kdu.Reason) {
	if reason != "" {
		span.SetStatus(codes.Error, string(reason))
	}
	span.End()
}

// TraceParent returns the W3C traceparent of the span in ctx, or "" if ctx is not traced.
func TraceParent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	otel.GetTextMapPropagator().Inject(ctx, carrier)
	return carrier[TraceParentHeader]
}

// WithTraceParent returns a context whose new spans are children of a W3C traceparent.
func WithTraceParent(ctx context.Context, parent string) context.Context {
	return otel.GetTextMapPropagator().Extract(ctx, propagation.MapCarrier{TraceParentHeader: parent})
}
