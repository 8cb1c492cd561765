package server

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// interceptors run in this order, outermost first:
//
//  1. logging, so that it sees the code that the caller gets;
//  2. metrics and traces, around the error mapper;
//  3. the gate, so that its refusals are mapped and logged, and it audits every outcome;
//  4. recovery, so that a panic is an internal error like any other.
func interceptors(settings Settings, records *store.Store, log *slog.Logger) []grpc.ServerOption {
	logger := logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		// A template's or a schema's error may quote values. Its caller may read that; a log may not.
		kept := logging.Fields(slices.Clone(fields))
		kept.Delete("grpc.error")
		log.Log(ctx, slog.Level(level), message, kept...)
	})
	logOptions := []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall),
		logging.WithDisableLoggingFields(logging.ComponentFieldKey, logging.SystemTag[0], logging.MethodTypeFieldKey),
	}
	asError := recovery.WithRecoveryHandler(func(recovered any) error { return fmt.Errorf("panic: %v\n%s", recovered, debug.Stack()) })
	g := &gate{Settings: settings, records: records, log: log, open: map[opening]int{}}
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(
			logging.UnaryServerInterceptor(logger, logOptions...),
			func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
				err = measure(ctx, settings.Metrics, info.FullMethod, func(ctx context.Context) error {
					if resp, err = handler(ctx, req); err == nil {
						err = checkSize(resp)
					}
					return toStatus(ctx, log, err)
				})
				return resp, err
			},
			g.unary,
			recovery.UnaryServerInterceptor(asError),
		),
		grpc.ChainStreamInterceptor(
			logging.StreamServerInterceptor(logger, logOptions...),
			func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
				return measure(stream.Context(), settings.Metrics, info.FullMethod, func(ctx context.Context) error {
					return toStatus(ctx, log, handler(server, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx}))
				})
			},
			g.stream,
			recovery.StreamServerInterceptor(asError),
		),
	}
}

// checkSize gives a reason to the refusal of a reply that is too large, as gRPC's own has none.
func checkSize(resp any) error {
	if message, ok := resp.(proto.Message); ok && proto.Size(message) > kdumgrv1.MaxMessageSize {
		return kdu.Errorf(kdu.LimitExceeded, "the reply is larger than the limit of %s for a message: ask for less", kdu.Bytes(kdumgrv1.MaxMessageSize))
	}
	return nil
}
