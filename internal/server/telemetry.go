package server

import (
	"context"
	"strings"
	"time"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// telemetryInterceptor times, counts and traces calls. OpenTelemetry's own gRPC handler is not used, because it
// would copy an error's message into the span, and the message may quote values.
type telemetryInterceptor struct {
	metrics *telemetry.Metrics
}

func (t telemetryInterceptor) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, end := t.start(ctx, info.FullMethod)
	resp, err := handler(ctx, req)
	end(err)
	return resp, err
}

func (t telemetryInterceptor) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, end := t.start(stream.Context(), info.FullMethod)
	err := handler(server, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
	end(err)
	return err
}

// start begins a call's span. end takes the call's error, which must be a gRPC status or nil.
func (t telemetryInterceptor) start(ctx context.Context, fullMethod string) (_ context.Context, end func(error)) {
	if isHealthMethod(fullMethod) {
		return ctx, func(error) {}
	}
	for _, parent := range metadata.ValueFromIncomingContext(ctx, telemetry.TraceParentHeader) {
		ctx = telemetry.WithTraceParent(ctx, parent)
	}
	began, method := time.Now(), strings.TrimPrefix(fullMethod, "/")
	ctx, span := telemetry.StartSpan(ctx, method, trace.WithSpanKind(trace.SpanKindServer))
	if span.IsRecording() {
		logging.AddFields(ctx, logging.Fields{"trace", span.SpanContext().TraceID().String()})
	}
	return ctx, func(err error) {
		result := status.Convert(err)
		reason := reasonOf(result)
		t.metrics.Calls.WithLabelValues(method, result.Code().String(), string(reason)).Inc()
		t.metrics.CallSeconds.WithLabelValues(method).Observe(time.Since(began).Seconds())
		span.SetAttributes(attribute.String("rpc.system", "grpc"), attribute.Int("rpc.grpc.status_code", int(result.Code())))
		telemetry.EndSpan(span, reason)
	}
}

// reasonOf returns the reason that toStatus put into a status, or "".
func reasonOf(result *status.Status) kdu.Reason {
	for _, detail := range result.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return kdu.Reason(info.GetReason())
		}
	}
	return ""
}
