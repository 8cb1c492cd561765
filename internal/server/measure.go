package server

import (
	"context"
	"strings"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// measure times, counts and traces a call whose error is a status. OpenTelemetry's own handler would
// put that status's message into the span.
func measure(ctx context.Context, metrics *telemetry.Metrics, method string, call func(context.Context) error) error {
	if isHealth(method) {
		return call(ctx)
	}
	for _, parent := range metadata.ValueFromIncomingContext(ctx, telemetry.TraceParentHeader) {
		ctx = telemetry.WithTraceParent(ctx, parent)
	}
	began, method := time.Now(), strings.TrimPrefix(method, "/")
	ctx, span := telemetry.StartSpan(ctx, method, trace.WithSpanKind(trace.SpanKindServer))
	if span.IsRecording() {
		logging.AddFields(ctx, logging.Fields{"trace", span.SpanContext().TraceID().String()})
	}
	err := call(ctx)
	told, reason := status.Convert(err), ""
	for _, detail := range told.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			reason = info.GetReason()
		}
	}
	metrics.Calls.WithLabelValues(method, told.Code().String(), reason).Inc()
	metrics.CallSeconds.WithLabelValues(method).Observe(time.Since(began).Seconds())
	span.SetAttributes(attribute.String("rpc.system", "grpc"), attribute.Int("rpc.grpc.status_code", int(told.Code())))
	telemetry.EndSpan(span, kdu.Reason(reason))
	return err
}
