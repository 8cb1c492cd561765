package server

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
)

// interceptors returns the chains for unary calls and for streams. Both run in this order, outermost first:
//
//  1. logging, which must see the status code that the caller gets;
//  2. metrics and traces, which need that code too;
//  3. the error mapper, which turns errors into statuses. For streams, the memory budget follows it;
//  4. authentication and authorization, whose refusals are then mapped and logged like other errors;
//  5. recovery, so that a panic is audited and reported like any other internal error.
func interceptors(settings Settings, authorizing *authInterceptor, log *slog.Logger) (grpc.UnaryServerInterceptor, grpc.StreamServerInterceptor) {
	logOptions := []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall),
		logging.WithDisableLoggingFields(logging.ComponentFieldKey, logging.SystemTag[0], logging.MethodTypeFieldKey),
	}
	measuring := telemetryInterceptor{metrics: settings.Metrics}
	mapping := errorInterceptor{log: log}
	panicToError := recovery.WithRecoveryHandler(func(recovered any) error { return fmt.Errorf("panic: %v\n%s", recovered, debug.Stack()) })
	unary := chainUnary(
		logging.UnaryServerInterceptor(callLogger(log), logOptions...),
		measuring.unary,
		mapping.unary,
		authorizing.unary,
		recovery.UnaryServerInterceptor(panicToError),
	)
	stream := chainStream(
		logging.StreamServerInterceptor(callLogger(log), logOptions...),
		measuring.stream,
		mapping.stream,
		budgetStreams(settings.Memory),
		authorizing.stream,
		recovery.StreamServerInterceptor(panicToError),
	)
	return unary, stream
}

// chainUnary joins interceptors, outermost first. gRPC can do so only for the calls that it carries itself.
func chainUnary(outer grpc.UnaryServerInterceptor, rest ...grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if len(rest) == 0 {
		return outer
	}
	inner := chainUnary(rest[0], rest[1:]...)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return outer(ctx, req, info, func(ctx context.Context, req any) (any, error) { return inner(ctx, req, info, handler) })
	}
}

// chainStream is chainUnary for streams.
func chainStream(outer grpc.StreamServerInterceptor, rest ...grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	if len(rest) == 0 {
		return outer
	}
	inner := chainStream(rest[0], rest[1:]...)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return outer(server, stream, info, func(server any, stream grpc.ServerStream) error { return inner(server, stream, info, handler) })
	}
}

// callLogger logs calls without their error messages. An error from a template or a schema may quote
// values, which the caller may read but the log must not have.
func callLogger(log *slog.Logger) logging.Logger {
	return logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		kept := logging.Fields(slices.Clone(fields))
		kept.Delete("grpc.error")
		log.Log(ctx, slog.Level(level), message, kept...)
	})
}
