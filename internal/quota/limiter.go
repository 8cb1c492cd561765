package quota

import (
	"context"
	"slices"
	"sync"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Quota bounds something in all, and for each cluster.
type Quota struct{ Total, PerCluster int }

// Limiter counts the users of something against a Quota. Those who wait are served in order, except
// that a cluster at its own limit holds up no other: what it has past that limit is not in the total.
type Limiter struct {
	limit Quota

	mu      sync.Mutex
	total   int
	used    map[kdu.ClusterID]int
	waiting []*slotWaiter
}

type slotWaiter struct {
	cluster kdu.ClusterID
	served  chan struct{}
}

// NewLimiter returns slots that are all free.
func NewLimiter(limit Quota) *Limiter { return &Limiter{limit: limit, used: map[kdu.ClusterID]int{}} }

func (s *Limiter) takeIfFree(cluster kdu.ClusterID) bool {
	free := s.total < s.limit.Total && s.used[cluster] < s.limit.PerCluster
	if free {
		s.take(cluster)
	}
	return free
}

func (s *Limiter) take(cluster kdu.ClusterID) {
	if s.used[cluster]++; s.used[cluster] <= s.limit.PerCluster {
		s.total++
	}
}

// TryAcquire takes a slot if one is free.
func (s *Limiter) TryAcquire(cluster kdu.ClusterID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeIfFree(cluster)
}

// AcquireOverLimit takes a slot even past the limit, for work that was admitted before.
func (s *Limiter) AcquireOverLimit(cluster kdu.ClusterID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.take(cluster)
}

// Acquire takes a slot when its turn comes, or by force when ctx ends.
func (s *Limiter) Acquire(ctx context.Context, cluster kdu.ClusterID) {
	waiter := &slotWaiter{cluster: cluster, served: make(chan struct{})}
	s.mu.Lock()
	s.waiting = append(s.waiting, waiter)
	s.serve()
	s.mu.Unlock()
	select {
	case <-waiter.served:
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		if i := slices.Index(s.waiting, waiter); i >= 0 {
			s.waiting = slices.Delete(s.waiting, i, i+1)
			s.take(cluster)
		}
	}
}

// Release returns a slot.
func (s *Limiter) Release(cluster kdu.ClusterID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used[cluster] <= s.limit.PerCluster {
		s.total--
	}
	if s.used[cluster]--; s.used[cluster] == 0 {
		delete(s.used, cluster)
	}
	s.serve()
}

func (s *Limiter) serve() {
	s.waiting = slices.DeleteFunc(s.waiting, func(waiter *slotWaiter) bool {
		served := s.takeIfFree(waiter.cluster)
		if served {
			close(waiter.served)
		}
		return served
	})
}
