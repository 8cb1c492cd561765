package memory

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func reserve(t *testing.T, pool *Pool, size kdu.Bytes) *Reservation {
	t.Helper()
	reservation := pool.NewReservation()
	require.NoError(t, reservation.Add(t.Context(), size))
	return reservation
}

func TestSmallReservationsNeverWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, start := NewPool(8*kdu.MiB), time.Now()
		reserve(t, pool, 8*kdu.MiB)
		reserve(t, pool, Small)
		reserve(t, nil, 100*kdu.MiB).Release()
		require.Zero(t, time.Since(start))
	})
}

func TestCallIsRefusedOnceNoMemoryComesFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, start := NewPool(8*kdu.MiB), time.Now()
		first := reserve(t, pool, 7*kdu.MiB)
		second := pool.NewReservation()
		require.True(t, kdu.Is(second.Add(t.Context(), 2*kdu.MiB), kdu.MemoryFull))
		require.Equal(t, stallTimeout, time.Since(start))

		first.Shrink(6 * kdu.MiB)
		require.NoError(t, second.Add(t.Context(), 2*kdu.MiB), "the refused size is not a part of the reservation")
	})
}

func TestCallsWaitInTurnForAsLongAsTheQueueMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, served := NewPool(8*kdu.MiB), make(chan int)
		for i := range 10 {
			go func() {
				// Each needs more than the pool has, and so gets all of it.
				reservation := pool.NewReservation()
				if err := reservation.Add(t.Context(), 9*kdu.MiB); err != nil {
					t.Error(err)
				}
				time.Sleep(stallTimeout - time.Second)
				reservation.Release()
				served <- i
			}()
			synctest.Wait()
		}
		start := time.Now()
		for i := range 10 {
			require.Equal(t, i, <-served)
		}
		require.Equal(t, 10*(stallTimeout-time.Second), time.Since(start))
	})
}

func TestAcceptedWorkWaitsUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(8 * kdu.MiB)
		reserve(t, pool, 8*kdu.MiB)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, pool.NewReservation().AddWhenFree(ctx, 2*kdu.MiB), context.DeadlineExceeded)
	})
}

func TestSmallAdditionsCountOnceTheirSumIsLarge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(4 * kdu.MiB)
		growing := pool.NewReservation()
		for range 3 {
			require.NoError(t, growing.Add(t.Context(), Small))
		}
		require.True(t, kdu.Is(pool.NewReservation().Add(t.Context(), 2*kdu.MiB), kdu.MemoryFull))
		growing.Release()
		reserve(t, pool, 4*kdu.MiB)
	})
}

func TestGrowingReservationsDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, start := NewPool(8*kdu.MiB), time.Now()
		first, second := reserve(t, pool, 3*kdu.MiB), reserve(t, pool, 3*kdu.MiB)
		require.NoError(t, first.Add(t.Context(), 3*kdu.MiB))
		require.NoError(t, first.Add(t.Context(), kdu.MiB))
		grown := make(chan error, 1)
		go func() { grown <- second.Add(t.Context(), 3*kdu.MiB) }()
		synctest.Wait()
		require.Empty(t, grown, "only one reservation at a time exceeds the pool")

		first.Release()
		require.NoError(t, <-grown)
		second.Release()
		reserve(t, pool, 8*kdu.MiB)
		require.Zero(t, time.Since(start))
	})
}
