// Package quota limits concurrent work both in total and per cluster, so that one slow cluster cannot use up a server.
package quota

import (
	"context"
	"slices"
	"sync"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Quota is a number of slots for the whole server, and how many of them one cluster may hold.
type Quota struct{ Total, PerCluster int }

// Limiter is a semaphore that enforces a Quota. It is safe for concurrent use.
//
// Waiters get their slots in the order of their arrival, but a cluster that is at its own limit never delays another
// cluster: its waiters are skipped, and the slots that it holds over its limit do not count towards the total.
type Limiter struct {
	quota Quota

	mu sync.Mutex
	// total is the sum of held, with each cluster counted up to quota.PerCluster.
	total   int
	held    map[kdu.ClusterID]int
	waiters []*waiter
}

type waiter struct {
	cluster kdu.ClusterID
	granted chan struct{}
}

// NewLimiter returns a Limiter whose slots are all free.
func NewLimiter(quota Quota) *Limiter { return &Limiter{quota: quota, held: map[kdu.ClusterID]int{}} }

// TryAcquire takes a slot if one is free, and reports whether it did.
func (l *Limiter) TryAcquire(cluster kdu.ClusterID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.takeIfFree(cluster)
}

// AcquireOverLimit takes a slot at once, even if none is free. It is for work that was admitted earlier.
func (l *Limiter) AcquireOverLimit(cluster kdu.ClusterID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.take(cluster)
}

// Acquire waits for a free slot and takes it. If ctx ends first, Acquire takes a slot over the limit, so that
// cancelled work can finish without waiting. Either way, the caller must call Release.
func (l *Limiter) Acquire(ctx context.Context, cluster kdu.ClusterID) {
	w := &waiter{cluster: cluster, granted: make(chan struct{})}
	l.mu.Lock()
	l.waiters = append(l.waiters, w)
	l.grantFreeSlots()
	l.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		// A waiter that has left the queue was granted a slot meanwhile.
		if i := slices.Index(l.waiters, w); i >= 0 {
			l.waiters = slices.Delete(l.waiters, i, i+1)
			l.take(cluster)
		}
	}
}

// Release gives a slot back.
func (l *Limiter) Release(cluster kdu.ClusterID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[cluster] <= l.quota.PerCluster {
		l.total--
	}
	l.held[cluster]--
	if l.held[cluster] == 0 {
		delete(l.held, cluster)
	}
	l.grantFreeSlots()
}

func (l *Limiter) grantFreeSlots() {
	l.waiters = slices.DeleteFunc(l.waiters, func(w *waiter) bool {
		granted := l.takeIfFree(w.cluster)
		if granted {
			close(w.granted)
		}
		return granted
	})
}

func (l *Limiter) takeIfFree(cluster kdu.ClusterID) bool {
	free := l.total < l.quota.Total && l.held[cluster] < l.quota.PerCluster
	if free {
		l.take(cluster)
	}
	return free
}

func (l *Limiter) take(cluster kdu.ClusterID) {
	l.held[cluster]++
	if l.held[cluster] <= l.quota.PerCluster {
		l.total++
	}
}
