package kdu

import (
	"context"
	"slices"
	"sync"
)

// Quota bounds something in all, and for each cluster.
type Quota struct{ Total, PerCluster int }

// Slots counts the users of something against a Quota. Those who wait are served in order, except
// that a cluster at its own limit holds up no other: what it has past that limit is not in the total.
type Slots struct {
	limit Quota

	mu      sync.Mutex
	total   int
	used    map[ClusterID]int
	waiting []*slotWaiter
}

type slotWaiter struct {
	cluster ClusterID
	served  chan struct{}
}

// NewSlots returns slots that are all free.
func NewSlots(limit Quota) *Slots { return &Slots{limit: limit, used: map[ClusterID]int{}} }

func (s *Slots) takeIfFree(cluster ClusterID) bool {
	free := s.total < s.limit.Total && s.used[cluster] < s.limit.PerCluster
	if free {
		s.take(cluster)
	}
	return free
}

func (s *Slots) take(cluster ClusterID) {
	if s.used[cluster]++; s.used[cluster] <= s.limit.PerCluster {
		s.total++
	}
}

// Try takes a slot if one is free.
func (s *Slots) Try(cluster ClusterID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeIfFree(cluster)
}

// Force takes a slot even past the limit, for work that was admitted before.
func (s *Slots) Force(cluster ClusterID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.take(cluster)
}

// Wait takes a slot when its turn comes, or by force when ctx ends.
func (s *Slots) Wait(ctx context.Context, cluster ClusterID) {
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

// Give returns a slot.
func (s *Slots) Give(cluster ClusterID) {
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

func (s *Slots) serve() {
	s.waiting = slices.DeleteFunc(s.waiting, func(waiter *slotWaiter) bool {
		served := s.takeIfFree(waiter.cluster)
		if served {
			close(waiter.served)
		}
		return served
	})
}
