package client

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

var errConnectionRefused = status.Error(codes.Unavailable, "connection refused")

func unavailable(t *testing.T, reason string) error {
	refusal, err := status.New(codes.Unavailable, "").WithDetails(&errdetails.ErrorInfo{Reason: reason})
	require.NoError(t, err)
	return refusal.Err()
}

func TestOnlyTheServersOwnOutageIsRetried(t *testing.T) {
	failedOperation, err := status.New(codes.Unavailable, "").
		WithDetails(&errdetails.ErrorInfo{Reason: "STORE_UNAVAILABLE", Metadata: map[string]string{"operation_id": "op1"}})
	require.NoError(t, err)
	require.True(t, isServerUnavailable(errConnectionRefused))
	require.True(t, isServerUnavailable(unavailable(t, "SHUTTING_DOWN")))
	require.True(t, isServerUnavailable(unavailable(t, "STORE_UNAVAILABLE")))
	require.False(t, isServerUnavailable(failedOperation.Err()))
	require.False(t, isServerUnavailable(unavailable(t, "CLUSTER_UNREACHABLE")))
	require.False(t, isServerUnavailable(status.Error(codes.Internal, "")))
	require.False(t, isServerUnavailable(nil))
}

func TestServerThatHasAnsweredIsRetriedForLonger(t *testing.T) {
	for answeredBefore, want := range map[bool]time.Duration{false: 5 * time.Second, true: 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := &Client{settings: Settings{Server: "kdumgr.test:50051"}}
			if answeredBefore {
				require.NoError(t, s.Retry(t.Context(), func(func()) error { return nil }))
			}
			start := time.Now()
			err := s.Retry(t.Context(), func(func()) error { return errConnectionRefused })
			require.ErrorContains(t, err, "kdumgr.test:50051 does not answer")
			require.WithinDuration(t, start.Add(want), time.Now(), time.Second)
		})
	}
}

func TestStreamThatKeepsAnsweringIsRetriedUntilTheCommandEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		err := new(Client).Retry(ctx, func(answered func()) error {
			answered()
			return errConnectionRefused
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestCommandRetriesWhenTheServerSaysThatItWillHaveMemory(t *testing.T) {
	refusal := func(reason string) error {
		refused, err := status.New(codes.ResourceExhausted, "").
			WithDetails(&errdetails.ErrorInfo{Reason: reason}, &errdetails.RetryInfo{RetryDelay: durationpb.New(3 * time.Second)})
		require.NoError(t, err)
		return refused.Err()
	}
	synctest.Test(t, func(t *testing.T) {
		start, outcomes := time.Now(), []error{refusal("MEMORY_FULL"), refusal("MEMORY_FULL"), refusal("TOO_MANY_CALLS")}
		err := new(Client).Retry(t.Context(), func(func()) (next error) {
			next, outcomes = outcomes[0], outcomes[1:]
			return next
		})
		require.Equal(t, "TOO_MANY_CALLS", ErrorInfo(err).GetReason())
		require.Equal(t, 6*time.Second, time.Since(start))

		require.Error(t, new(Client).Retry(t.Context(), func(func()) error { return refusal("MEMORY_FULL") }))
		require.WithinDuration(t, start.Add(memoryTimeout), time.Now(), 10*time.Second)
	})
}
