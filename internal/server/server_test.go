package server

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/kdumgr/kdumgr/internal/telemetry"
)

func TestServerPermitsTheMostFrequentPingsThatGRPCSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPI(Settings{Metrics: telemetry.NewMetrics(nil)}, Services{}, slog.New(slog.DiscardHandler)).grpc
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
		listener := bufconn.Listen(1 << 16)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second}))
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, cancel)
		stream, err := grpc_health_v1.NewHealthClient(conn).Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
		for err == nil {
			_, err = stream.Recv()
		}
		require.Equal(t, codes.Canceled, status.Code(err), err)
	})
}
