package cli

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

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var errConnectionRefused = status.Error(codes.Unavailable, "connection refused")

func TestOnlyTheServersOwnOutageIsRetried(t *testing.T) {
	failedOperation, err := status.New(codes.Unavailable, "").
		WithDetails(&errdetails.ErrorInfo{Reason: "STORE_UNAVAILABLE", Metadata: map[string]string{"operation_id": "op1"}})
	require.NoError(t, err)
	require.True(t, isServerUnavailable(errConnectionRefused))
	require.True(t, isServerUnavailable(refuse(codes.Unavailable, "SHUTTING_DOWN", "", "").err))
	require.True(t, isServerUnavailable(refuse(codes.Unavailable, "STORE_UNAVAILABLE", "", "").err))
	require.False(t, isServerUnavailable(failedOperation.Err()))
	require.False(t, isServerUnavailable(refuse(codes.Unavailable, "CLUSTER_UNREACHABLE", "", "").err))
	require.False(t, isServerUnavailable(status.Error(codes.Internal, "")))
	require.False(t, isServerUnavailable(nil))
}

func TestServerThatHasAnsweredIsRetriedForLonger(t *testing.T) {
	for answeredBefore, want := range map[bool]time.Duration{false: 5 * time.Second, true: 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := &session{connection: connectionFlags{server: "kdumgr.test:50051"}}
			if answeredBefore {
				require.NoError(t, s.retryWhileUnavailable(t.Context(), func(func()) error { return nil }))
			}
			start := time.Now()
			err := s.retryWhileUnavailable(t.Context(), func(func()) error { return errConnectionRefused })
			require.ErrorContains(t, err, "kdumgr.test:50051 does not answer")
			require.ErrorContains(t, err, "KDUMGR_SERVER")
			require.WithinDuration(t, start.Add(want), time.Now(), time.Second)
		})
	}
}

func TestStreamThatKeepsAnsweringIsRetriedUntilTheCommandEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		err := new(session).retryWhileUnavailable(ctx, func(answered func()) error {
			answered()
			return errConnectionRefused
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestProgressResumesAfterTheLastEventShown(t *testing.T) {
	f := newFixture(t)
	f.on("WatchOperation",
		reply{responses: []string{`event {number: 7}`}, err: errConnectionRefused},
		respond(`operation {state: OPERATION_STATE_SUCCEEDED}`))
	f.succeeds("operation watch op1")
	require.EqualValues(t, 7, f.sent("WatchOperation")[1].(*kdumgrv1.WatchOperationRequest).GetAfterEvent())
}

func TestLogsPrintEachLineOnceAcrossAReconnection(t *testing.T) {
	f := newFixture(t)
	const first, sameTime = `pod: "p" container: "c" time {seconds: 1} line: "one"`, `pod: "p" container: "c" time {seconds: 1} line: "two"`
	f.on("GetLogs",
		reply{responses: []string{first, sameTime}, err: errConnectionRefused},
		respond(first, sameTime, `pod: "p" container: "c" time {seconds: 2} line: "three"`,
			`pod: "q" container: "c" time {seconds: 1} line: "other"`))
	require.Equal(t, "p/c one\np/c two\np/c three\nq/c other\n", f.succeeds("logs north"))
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
		err := new(session).retryWhileUnavailable(t.Context(), func(func()) (next error) {
			next, outcomes = outcomes[0], outcomes[1:]
			return next
		})
		require.Equal(t, "TOO_MANY_CALLS", errorInfo(err).GetReason())
		require.Equal(t, 6*time.Second, time.Since(start))

		require.Error(t, new(session).retryWhileUnavailable(t.Context(), func(func()) error { return refusal("MEMORY_FULL") }))
		require.WithinDuration(t, start.Add(memoryTimeout), time.Now(), 10*time.Second)
	})
}
