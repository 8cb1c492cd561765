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
func interceptors(settings Settings, authorizing *authInterceptor, log *slog.Logger) []grpc.ServerOption {
	logOptions := []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall),
		logging.WithDisableLoggingFields(logging.ComponentFieldKey, logging.SystemTag[0], logging.MethodTypeFieldKey),
	}
	measuring := telemetryInterceptor{metrics: settings.Metrics}
	mapping := errorInterceptor{log: log}
	panicToError := recovery.WithRecoveryHandler(func(recovered any) error { return fmt.Errorf("panic: %v\n%s", recovered, debug.Stack()) })
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(
			logging.UnaryServerInterceptor(callLogger(log), logOptions...),
			measuring.unary,
			mapping.unary,
			authorizing.unary,
			recovery.UnaryServerInterceptor(panicToError),
		),
		grpc.ChainStreamInterceptor(
			logging.StreamServerInterceptor(callLogger(log), logOptions...),
			measuring.stream,
			mapping.stream,
			budgetStreams(settings.Memory),
			authorizing.stream,
			recovery.StreamServerInterceptor(panicToError),
		),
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
