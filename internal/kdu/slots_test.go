package kdu

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// waitInBackground queues for a slot, and returns a function that reports whether the slot has been granted.
func waitInBackground(ctx context.Context, slots *Slots, cluster ClusterID) (granted func() bool) {
	done := make(chan struct{})
	go func() {
		slots.Wait(ctx, cluster)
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
	slots := NewSlots(Quota{Total: 3, PerCluster: 2})
	require.True(t, slots.Try("a"))
	require.True(t, slots.Try("a"))
	require.False(t, slots.Try("a"), "the cluster is at its limit")
	require.True(t, slots.Try("b"))
	require.False(t, slots.Try("c"), "the total is at its limit")

	slots.Give("a")
	require.True(t, slots.Try("c"))
	require.False(t, slots.Try("a"), "one release frees one slot")
}

func TestWaitersAreServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(Quota{Total: 1, PerCluster: 1})
		require.True(t, waitInBackground(t.Context(), slots, "a")(), "a free slot is granted at once")
		first := waitInBackground(t.Context(), slots, "c")
		second := waitInBackground(t.Context(), slots, "b")
		require.False(t, first())

		slots.Give("a")
		require.True(t, first())
		require.False(t, second())
		require.False(t, slots.Try("d"), "a newcomer does not overtake a waiter")

		slots.Give("c")
		require.True(t, second())
	})
}

func TestClusterAtItsLimitDoesNotDelayOtherClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(Quota{Total: 2, PerCluster: 1})
		require.True(t, slots.Try("slow"))
		slow := waitInBackground(t.Context(), slots, "slow")
		other := waitInBackground(t.Context(), slots, "other")
		require.True(t, other())
		require.False(t, slow())

		slots.Give("other")
		require.False(t, slow(), "another cluster's slot does not help")
		slots.Give("slow")
		require.True(t, slow())
	})
}

func TestSlotsOverAClustersLimitDoNotCountTowardsTheTotal(t *testing.T) {
	slots := NewSlots(Quota{Total: 2, PerCluster: 1})
	for range 3 {
		slots.Force("busy")
	}
	require.True(t, slots.Try("a"))

	slots.Give("busy")
	slots.Give("busy")
	require.False(t, slots.Try("b"), "releasing the slots over the limit frees nothing")
	slots.Give("busy")
	require.True(t, slots.Try("b"))
}

func TestCancelledWaiterHoldsASlotOverTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(Quota{Total: 1, PerCluster: 1})
		require.True(t, slots.Try("a"))
		ctx, cancel := context.WithCancel(t.Context())
		granted := waitInBackground(ctx, slots, "b")
		require.False(t, granted())

		cancel()
		require.True(t, granted())
		slots.Give("a")
		require.False(t, slots.Try("c"), "the cancelled waiter holds a slot")
		slots.Give("b")
		require.True(t, slots.Try("c"), "the cancelled waiter has left the queue")
	})
}

func TestCancelledWaiterTakesAFreeSlotOnlyOnce(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	slots := NewSlots(Quota{Total: 1, PerCluster: 1})
	// Wait sees both a free slot and a cancelled context, and select picks either.
	for range 100 {
		slots.Wait(ctx, "a")
		slots.Give("a")
	}
	require.True(t, slots.Try("a"))
	require.False(t, slots.Try("b"))
}
