package client

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var errResetByEnvoy = status.Error(codes.Internal, "stream terminated by RST_STREAM with error code: NO_ERROR")

// lossyConn drops what is written to it while lost is set.
type lossyConn struct {
	net.Conn
	lost *atomic.Bool
}

func (c lossyConn) Write(data []byte) (int, error) {
	if c.lost.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

// serveInMemory returns a client whose every call goes to handle. lost makes the server deaf to the client.
func serveInMemory(t *testing.T, handle func(grpc.ServerStream) error) (_ *Client, lost *atomic.Bool) {
	listener, lost := bufconn.Listen(1<<16), &atomic.Bool{}
	server := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handle(stream) }))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c, err := New(Settings{Server: "passthrough:///memory"}, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := listener.DialContext(ctx)
		return lossyConn{conn, lost}, err
	}))
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c, lost
}

func TestOnlyAProxysResetsAndTimeoutsCountAsEndedByAProxy(t *testing.T) {
	serversOwn, err := status.New(codes.InvalidArgument, "unexpected EOF").WithDetails(&errdetails.ErrorInfo{Reason: "INVALID_CHART"})
	require.NoError(t, err)
	for err, want := range map[error]bool{
		errResetByEnvoy: true,
		status.Error(codes.Internal, "stream terminated by RST_STREAM with error code: INTERNAL_ERROR"): true,
		status.Error(codes.Canceled, "stream terminated by RST_STREAM with error code: CANCEL"):         true,
		status.Error(codes.Unknown, "stream timeout"):                                                   true,
		status.Error(codes.DeadlineExceeded, "downstream duration timeout"):                             true,
		status.Error(codes.Internal, "grpc: failed to unmarshal the received message"):                  false,
		status.Error(codes.Canceled, "context canceled"):                                                false,
		serversOwn.Err():    false,
		io.ErrUnexpectedEOF: false,
		nil:                 false,
	} {
		require.Equal(t, want, isEndedByProxy(err), err)
	}
}

func TestWatchOutlastsAProxyThatResetsItEvery15Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		end := time.Now().Add(30 * time.Minute)
		c, _ := serveInMemory(t, func(stream grpc.ServerStream) error {
			req := &kdumgrv1.WatchOperationRequest{}
			_ = stream.RecvMsg(req)
			if req.GetAfterEvent() == 0 {
				_ = stream.SendMsg(&kdumgrv1.WatchOperationResponse{Event: &kdumgrv1.OperationEvent{Number: 1}})
			}
			if time.Now().After(end) {
				return stream.SendMsg(&kdumgrv1.WatchOperationResponse{Event: &kdumgrv1.OperationEvent{Number: 2}})
			}
			if req.GetHeartbeatInterval() != nil {
				_ = stream.SendMsg(&kdumgrv1.WatchOperationResponse{Heartbeat: true})
			}
			time.Sleep(15 * time.Second)
			return errResetByEnvoy
		})
		var events []int32
		require.NoError(t, c.FollowOperation(t.Context(), "op1", func(resp *kdumgrv1.WatchOperationResponse) {
			events = append(events, resp.GetEvent().GetNumber())
		}))
		require.Equal(t, []int32{1, 2}, events)
	})
}

func TestDownloadStartsAnewAfterAResetButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var resets atomic.Int32
		c, _ := serveInMemory(t, func(stream grpc.ServerStream) error {
			_ = stream.SendMsg(&kdumgrv1.DownloadChartResponse{Chunk: []byte("chart")})
			if resets.Add(-1) < 0 {
				return nil
			}
			time.Sleep(15 * time.Second)
			return errResetByEnvoy
		})
		resets.Store(2)
		archive, _, err := c.Download(t.Context(), &kdumgrv1.DownloadChartRequest{})
		require.NoError(t, err)
		require.Equal(t, "chart", string(archive))

		resets.Store(100)
		_, _, err = c.Download(t.Context(), &kdumgrv1.DownloadChartRequest{})
		require.ErrorContains(t, err, "RST_STREAM")
	})
}

func TestKeepaliveNoticesAServerThatHasVanished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, lost := serveInMemory(t, func(stream grpc.ServerStream) error {
			<-stream.Context().Done()
			return nil
		})
		stream, err := c.WatchOperation(t.Context(), &kdumgrv1.WatchOperationRequest{})
		require.NoError(t, err)
		vanishes := time.Now().Add(10 * time.Minute)
		time.AfterFunc(time.Until(vanishes), func() { lost.Store(true) })
		_, err = stream.Recv()
		require.True(t, isServerUnavailable(err), err)
		require.WithinRange(t, time.Now(), vanishes, vanishes.Add(time.Minute))
	})
}
