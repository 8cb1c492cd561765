package server

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// recordedStream notes each line or heartbeat with its time. Its Send returns err.
type recordedStream struct {
	grpc.ServerStream
	ctx   context.Context
	start time.Time
	sent  []string
	err   error
}

func (s *recordedStream) Context() context.Context { return s.ctx }

func (s *recordedStream) Send(resp *kdumgrv1.GetLogsResponse) error {
	s.sent = append(s.sent, fmt.Sprint(time.Since(s.start), " heartbeat=", resp.GetHeartbeat()))
	return s.err
}

// serveTwoLines runs a handler that sends a line after 25 s and after 30 s, and ends after 45 s.
func serveTwoLines(t *testing.T, interval *durationpb.Duration, sendErr error) (sent []string, err error) {
	synctest.Test(t, func(t *testing.T) {
		stream := &recordedStream{ctx: t.Context(), start: time.Now(), err: sendErr}
		handle := func(ctx context.Context, _ *kdumgrv1.GetLogsRequest, send func(*kdumgrv1.GetLogsResponse) error) error {
			for _, pause := range []time.Duration{25 * time.Second, 5 * time.Second} {
				select {
				case <-time.After(pause):
					require.NoError(t, send(&kdumgrv1.GetLogsResponse{}))
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			time.Sleep(15 * time.Second)
			return nil
		}
		err = withHeartbeats(&kdumgrv1.GetLogsRequest{HeartbeatInterval: interval}, stream, &kdumgrv1.GetLogsResponse{Heartbeat: true}, handle)
		time.Sleep(time.Minute)
		sent = stream.sent
	})
	return sent, err
}

func TestHeartbeatsFillOnlyTheSilenceOfAStreamThatAsks(t *testing.T) {
	sent, err := serveTwoLines(t, durationpb.New(10*time.Second), nil)
	require.NoError(t, err)
	require.Equal(t,
		[]string{"10s heartbeat=true", "20s heartbeat=true", "25s heartbeat=false", "30s heartbeat=false", "40s heartbeat=true"}, sent)

	sent, err = serveTwoLines(t, nil, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"25s heartbeat=false", "30s heartbeat=false"}, sent)
}

func TestHeartbeatIntervalBelowASecondIsRefused(t *testing.T) {
	for _, interval := range []time.Duration{-time.Minute, 0, 999 * time.Millisecond} {
		sent, err := serveTwoLines(t, durationpb.New(interval), nil)
		require.True(t, kdu.Is(err, kdu.InvalidArgument), err)
		require.Empty(t, sent)
	}
}

func TestHeartbeatThatThePolicyDeniesEndsTheStream(t *testing.T) {
	denied := kdu.Errorf(kdu.Forbidden, "the role is gone")
	sent, err := serveTwoLines(t, durationpb.New(10*time.Second), denied)
	require.Equal(t, denied, err)
	require.Equal(t, []string{"10s heartbeat=true"}, sent)
}

func TestEveryStreamOfResponsesOffersHeartbeats(t *testing.T) {
	streams := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("kdumgr.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				if method := methods.Get(j); method.IsStreamingServer() {
					streams++
					require.NotNil(t, method.Input().Fields().ByName("heartbeat_interval"), method.Name())
					require.NotNil(t, method.Output().Fields().ByName("heartbeat"), method.Name())
				}
			}
		}
		return true
	})
	require.Positive(t, streams)
}
