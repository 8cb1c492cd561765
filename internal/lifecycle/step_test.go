package lifecycle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// blockUntilDone is a step that only ends with its context.
func blockUntilDone(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestGracePeriodOutlivesACancellationAndNeverShortensADeadline(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{-time.Second: gracePeriod, time.Hour: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			cancel()
			start := time.Now()
			err := withGracePeriod(blockUntilDone)(ctx)
			require.True(t, kdu.Is(err, kdu.Timeout), err)
			require.Equal(t, want, time.Since(start))
		})
	}
}

func TestGracePeriodEndsWithTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, held := lease.New(t.Context(), "op/1", start.Add(time.Second))
		defer held.GiveUp()
		err := withGracePeriod(blockUntilDone)(ctx)
		require.True(t, kdu.Is(err, kdu.Interrupted), err)
		require.Equal(t, time.Second, time.Since(start))
	})
}

func TestUndoHasItsOwnTimeout(t *testing.T) {
	deadline := time.Now().Add(-time.Second)
	c := changeWithJournal(&recordv1.Journal{Deadline: timestamppb.New(deadline)})
	c.options = kdu.Options{Options: &kdumgrv1.Options{Timeout: durationpb.New(time.Hour)}}
	undoDeadline := func() time.Time {
		ctx, cancel := c.undoContext(t.Context())
		defer cancel()
		at, _ := ctx.Deadline()
		return at
	}
	require.WithinDuration(t, deadline.Add(time.Hour), undoDeadline(), 0, "before a failure is saved")
	c.journal.UndoDeadline = timestamppb.New(deadline.Add(time.Minute))
	require.WithinDuration(t, deadline.Add(time.Minute), undoDeadline(), 0)
}

func TestResumedOperationGoesStraightToTheUndoOfAFailedChange(t *testing.T) {
	failure := kdu.Errorf(kdu.Stuck, "amf is stuck")
	c := changeWithJournal(&recordv1.Journal{Change: &recordv1.Pass{Phase: phaseWait, Failure: failure.Proto()}})
	_, err := c.planOrResume(t.Context(), c.forward(), func() (*connector.DeployPlan, error) {
		t.Error("the change was planned again")
		return nil, errors.New("planned")
	})
	require.Equal(t, failure, kdu.AsError(err))
}
