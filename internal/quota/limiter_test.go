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

// tryAcquire takes a slot if one is free for the cluster, and reports whether it did.
func tryAcquire(slots *Limiter, cluster kdu.ClusterID) bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	granted := waitInBackground(ctx, slots, cluster)
	if granted() {
		return true
	}
	cancel()
	synctest.Wait()
	slots.Release(cluster)
	return false
}

func TestSlotsAreLimitedPerClusterAndInTotal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 3, PerCluster: 2})
		require.True(t, tryAcquire(slots, "a"))
		require.True(t, tryAcquire(slots, "a"))
		require.False(t, tryAcquire(slots, "a"), "the cluster is at its limit")
		require.True(t, tryAcquire(slots, "b"))
		require.False(t, tryAcquire(slots, "c"), "the total is at its limit")

		slots.Release("a")
		require.True(t, tryAcquire(slots, "c"))
		require.False(t, tryAcquire(slots, "a"), "one release frees one slot")
	})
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
		require.False(t, tryAcquire(slots, "d"), "a newcomer does not overtake a waiter")

		slots.Release("c")
		require.True(t, second())
	})
}

func TestClusterAtItsLimitDoesNotDelayOtherClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 2, PerCluster: 1})
		require.True(t, tryAcquire(slots, "slow"))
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
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 2, PerCluster: 1})
		for range 3 {
			slots.AcquireOverLimit("busy")
		}
		require.True(t, tryAcquire(slots, "a"))

		slots.Release("busy")
		slots.Release("busy")
		require.False(t, tryAcquire(slots, "b"), "releasing the slots over the limit frees nothing")
		slots.Release("busy")
		require.True(t, tryAcquire(slots, "b"))
	})
}

func TestCancelledWaiterHoldsASlotOverTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
		require.True(t, tryAcquire(slots, "a"))
		ctx, cancel := context.WithCancel(t.Context())
		granted := waitInBackground(ctx, slots, "b")
		require.False(t, granted())

		cancel()
		require.True(t, granted())
		slots.Release("a")
		require.False(t, tryAcquire(slots, "c"), "the cancelled waiter holds a slot")
		slots.Release("b")
		require.True(t, tryAcquire(slots, "c"), "the cancelled waiter has left the queue")
	})
}

func TestCancelledWaiterTakesAFreeSlotOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
		// Acquire sees both a free slot and a cancelled context, and select picks either.
		for range 100 {
			slots.Acquire(ctx, "a")
			slots.Release("a")
		}
		require.True(t, tryAcquire(slots, "a"))
		require.False(t, tryAcquire(slots, "b"))
	})
}

func TestPausedSlotServesOnlyOtherClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
		require.True(t, tryAcquire(slots, "dead"))
		sameCluster := waitInBackground(t.Context(), slots, "dead")
		other := waitInBackground(t.Context(), slots, "healthy")
		slots.Pause("dead")
		require.True(t, other())
		require.False(t, sameCluster())

		slots.Resume("dead")
		slots.Release("healthy")
		require.False(t, tryAcquire(slots, "healthy"), "the resumed slot counts again")
		slots.Release("dead")
		require.True(t, sameCluster())
	})
}

func TestClusterWithLittleWorkGoesFirstButStarvesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 1, PerCluster: 1})
		slots.Load = func(cluster kdu.ClusterID) int { return map[kdu.ClusterID]int{"busy": 16}[cluster] }
		require.True(t, tryAcquire(slots, "idle"))
		served := make(chan kdu.ClusterID)
		for _, cluster := range []kdu.ClusterID{"busy", "idle", "idle", "idle", "idle"} {
			go func() {
				slots.Acquire(t.Context(), cluster)
				served <- cluster
				slots.Release(cluster)
			}()
			synctest.Wait()
		}
		slots.Release("idle")
		require.Equal(t, []kdu.ClusterID{"idle", "idle", "idle", "busy", "idle"},
			[]kdu.ClusterID{<-served, <-served, <-served, <-served, <-served})
	})
}

func TestClusterMustGetWorkDoneToStartMoreOnceTheTotalIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewLimiter(Quota{Total: 4, PerCluster: 4})
		startAll := func(cluster kdu.ClusterID) (started int) {
			for ; tryAcquire(slots, cluster); started++ {
				slots.Pause(cluster)
			}
			return started
		}
		require.Equal(t, 4, startAll("first"))
		require.Equal(t, firstWindow, startAll("second"))
		slots.Widen("second")
		require.Equal(t, 1, startAll("second"))
	})
}
