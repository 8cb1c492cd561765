package server

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type panicking struct {
	kdumgrv1.UnimplementedOperationServiceServer
}

func (panicking) GetOperation(context.Context, *kdumgrv1.GetOperationRequest) (*kdumgrv1.GetOperationResponse, error) {
	panic("a detail for the log")
}

func (panicking) WatchOperation(*kdumgrv1.WatchOperationRequest, kdumgrv1.OperationService_WatchOperationServer) error {
	panic("a detail for the log")
}

func TestPanicIsAnInternalErrorWhoseDetailStaysInTheLog(t *testing.T) {
	var log bytes.Buffer
	settings := Settings{CallsPerCaller: 1, StreamsPerCaller: 1, Metrics: telemetry.NewMetrics(nil)}
	logger := slog.New(slog.NewTextHandler(&log, nil))
	unary, streaming := interceptors(settings, newAuthInterceptor(settings, auth.NewAuthorizer(nil), logger), logger)
	server := grpc.NewServer(grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(streaming))
	kdumgrv1.RegisterOperationServiceServer(server, panicking{})
	listener, err := Listen("--listen", "127.0.0.1:0", false)
	require.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	client := kdumgrv1.NewOperationServiceClient(conn)

	_, unaryErr := client.GetOperation(t.Context(), &kdumgrv1.GetOperationRequest{})
	stream, err := client.WatchOperation(t.Context(), &kdumgrv1.WatchOperationRequest{})
	require.NoError(t, err)
	_, streamErr := stream.Recv()
	for _, err := range []error{unaryErr, streamErr} {
		require.Equal(t, codes.Internal, status.Code(err))
		require.NotContains(t, err.Error(), "detail")
	}
	require.NoError(t, conn.Close())
	server.GracefulStop()
	require.NoError(t, <-served)
	require.Equal(t, 2, bytes.Count(log.Bytes(), []byte("a detail for the log")))
}
