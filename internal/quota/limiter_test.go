package quota

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// waitInBackground queues for a slot, and returns a function that reports whether the slot has been granted.
func waitInBackground(ctx context.Context, slots *Limiter, cluster kdu.ClusterID) (granted func() bool) {
	done := make(chan struct{})
	go func() {
		slots.Acquire(ctx, cluster)
		close(done)
	}()
	synctest.Wait()
	return func() bool {
		synctest.Wait()
		select {
		case <-done:
			return true
		default:
			return false
		}
	}
}

func TestSlotsAreLimitedPerClusterAndInTotal(t *testing.T) {
	slots := NewLimiter(Quota{Total: 3, PerCluster: 2})
	require.True(t, slots.TryAcquire("a"))
	require.True(t, slots.TryAcquire("a"))
	require.False(t, slots.TryAcquire("a"), "the cluster is at its limit")
	require.True(t, slots.TryAcquire("b"))
	require.False(t, slots.TryAcquire("c"), "the total is at its limit")

	slots.Release("a")
	require.True(t, slots.TryAcquire("c"))
	require.False(t, slots.TryAcquire("a"), "one release frees one slot")
}

func TestWaitersAreServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
		require.True(t, waitInBackground(t.Context(), slots, "a")(), "a free slot is granted at once")
		first := waitInBackground(t.Context(), slots, "c")
		second := waitInBackground(t.Context(), slots, "b")
		require.False(t, first())

		slots.Release("a")
		require.True(t, first())
		require.False(t, second())
		require.False(t, slots.TryAcquire("d"), "a newcomer does not overtake a waiter")

		slots.Release("c")
		require.True(t, second())
	})
}

func TestClusterAtItsLimitDoesNotDelayOtherClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 2, PerCluster: 1})
		require.True(t, slots.TryAcquire("slow"))
		slow := waitInBackground(t.Context(), slots, "slow")
		other := waitInBackground(t.Context(), slots, "other")
		require.True(t, other())
		require.False(t, slow())

		slots.Release("other")
		require.False(t, slow(), "another cluster's slot does not help")
		slots.Release("slow")
		require.True(t, slow())
	})
}

func TestSlotsOverAClustersLimitDoNotCountTowardsTheTotal(t *testing.T) {
	slots := NewLimiter(Quota{Total: 2, PerCluster: 1})
	for range 3 {
		slots.AcquireOverLimit("busy")
	}
	require.True(t, slots.TryAcquire("a"))

	slots.Release("busy")
	slots.Release("busy")
	require.False(t, slots.TryAcquire("b"), "releasing the slots over the limit frees nothing")
	slots.Release("busy")
	require.True(t, slots.TryAcquire("b"))
}

func TestCancelledWaiterHoldsASlotOverTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
		require.True(t, slots.TryAcquire("a"))
		ctx, cancel := context.WithCancel(t.Context())
		granted := waitInBackground(ctx, slots, "b")
		require.False(t, granted())

		cancel()
		require.True(t, granted())
		slots.Release("a")
		require.False(t, slots.TryAcquire("c"), "the cancelled waiter holds a slot")
		slots.Release("b")
		require.True(t, slots.TryAcquire("c"), "the cancelled waiter has left the queue")
	})
}

func TestCancelledWaiterTakesAFreeSlotOnlyOnce(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
	// Acquire sees both a free slot and a cancelled context, and select picks either.
	for range 100 {
		slots.Acquire(ctx, "a")
		slots.Release("a")
	}
	require.True(t, slots.TryAcquire("a"))
	require.False(t, slots.TryAcquire("b"))
}
