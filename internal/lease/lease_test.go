package lease

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// advanceClock moves synctest's clock, and lets the timers that are due run.
func advanceClock(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestExpiredLeaseCancelsItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, held := New(t.Context(), "op/1", time.Now().Add(time.Minute))
		require.Same(t, held, FromContext(ctx))
		advanceClock(time.Minute - time.Nanosecond)
		require.NoError(t, held.Check())

		advanceClock(time.Nanosecond)
		require.ErrorIs(t, context.Cause(ctx), kdu.ErrSuspended)
		require.ErrorIs(t, held.Check(), kdu.ErrSuspended)
	})
}

func TestLeaseCheckDoesNotDependOnTheTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, held := New(t.Context(), "op/1", time.Now().Add(time.Minute))
		// In a process that was frozen, a goroutine can run before the timer does.
		held.timer.Stop()
		advanceClock(time.Minute)
		require.NoError(t, ctx.Err())
		require.ErrorIs(t, held.Check(), kdu.ErrSuspended)
		require.ErrorIs(t, context.Cause(ctx), kdu.ErrSuspended)
	})
}

func TestExtendedLeaseExpiresAtTheNewTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, held := New(t.Context(), "op/1", time.Now().Add(time.Minute))
		held.Extend(time.Now().Add(time.Hour))
		advanceClock(time.Hour - time.Nanosecond)
		require.NoError(t, held.Check())
		advanceClock(time.Nanosecond)
		require.ErrorIs(t, context.Cause(ctx), kdu.ErrSuspended)
	})
}

func TestLostLeaseCannotBeExtended(t *testing.T) {
	for name, lose := range map[string]func(*Lease, context.CancelFunc){
		"expired":          func(*Lease, context.CancelFunc) { advanceClock(time.Minute) },
		"given up":         func(held *Lease, _ context.CancelFunc) { held.GiveUp() },
		"parent cancelled": func(_ *Lease, cancelParent context.CancelFunc) { cancelParent() },
		"expired before its timer ran": func(held *Lease, _ context.CancelFunc) {
			held.timer.Stop()
			advanceClock(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				parent, cancelParent := context.WithCancel(t.Context())
				defer cancelParent()
				ctx, held := New(parent, "op/1", time.Now().Add(time.Minute))
				lose(held, cancelParent)
				held.Extend(time.Now().Add(time.Hour))
				require.ErrorIs(t, held.Check(), kdu.ErrSuspended)
				require.Error(t, ctx.Err())
			})
		})
	}
}

func TestWorkOutsideAnOperationNeedsNoLease(t *testing.T) {
	require.Nil(t, FromContext(t.Context()))
	require.NoError(t, FromContext(t.Context()).Check())
}

func TestDetachedContextIgnoresItsParentButHasItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leased, held := New(t.Context(), "op/1", time.Now().Add(time.Hour))
		parent, cancelParent := context.WithTimeout(leased, time.Second)
		defer cancelParent()
		detached, cancel := Detach(parent, time.Now().Add(time.Minute))
		defer cancel()
		require.Same(t, held, FromContext(detached))

		advanceClock(time.Minute - time.Nanosecond)
		require.Error(t, parent.Err())
		require.NoError(t, detached.Err())
		advanceClock(time.Nanosecond)
		require.ErrorIs(t, detached.Err(), context.DeadlineExceeded)
	})
}

func TestDetachedContextEndsWithTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leased, _ := New(t.Context(), "op/1", time.Now().Add(time.Minute))
		withDeadline, cancelFirst := Detach(leased, time.Now().Add(time.Hour))
		defer cancelFirst()
		withoutDeadline, cancelSecond := Detach(leased, time.Time{})
		defer cancelSecond()
		require.NoError(t, withoutDeadline.Err())

		advanceClock(time.Minute)
		require.ErrorIs(t, withDeadline.Err(), context.Canceled)
		require.ErrorIs(t, withoutDeadline.Err(), context.Canceled)
	})
}

func TestCancellingADetachedContextKeepsTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leased, held := New(t.Context(), "op/1", time.Now().Add(time.Minute))
		detached, cancel := Detach(leased, time.Time{})
		cancel()
		require.ErrorIs(t, detached.Err(), context.Canceled)
		require.NoError(t, held.Check())
	})
}

func TestDetachWorksWithoutALease(t *testing.T) {
	parent, cancelParent := context.WithCancel(t.Context())
	cancelParent()
	detached, cancel := Detach(parent, time.Time{})
	require.NoError(t, detached.Err())
	cancel()
	require.ErrorIs(t, detached.Err(), context.Canceled)
}
