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

// fairTurn is how often a free slot goes to the oldest waiter whatever its cluster's load, so that no cluster starves.
const fairTurn = 4

// firstWindow is how many slots a cluster may hold at first while paused slots have used up the total.
const firstWindow = 2

// Limiter is a semaphore that enforces a Quota. It is safe for concurrent use.
//
// A cluster that is at its own limit never delays another cluster: its waiters are skipped, and the slots that it holds over
// its limit do not count towards the total. Of the other clusters, the one with the least load goes first.
//
// Work that is paused still takes memory, and it took time to start. So once the paused and the other slots together reach the total,
// a cluster may hold only firstWindow slots, and one more for each call of Widen. A dead cluster then starts little of its work.
type Limiter struct {
	quota Quota
	// Load, if set, returns how much work a cluster has. Set it before the first call.
	Load func(kdu.ClusterID) int

	mu sync.Mutex
	// total counts the slots that are not paused, and occupied counts all.
	total, occupied int
	clusters        map[kdu.ClusterID]*share
	// arrivals and grants count the waiters that have come and gone.
	arrivals, grants int
}

// share is one cluster's part of a Limiter.
type share struct {
	// paused is how many of the held slots do not count towards the total.
	held, paused int
	widened      int
	waiters      []*waiter
}

type waiter struct {
	arrival int
	granted chan struct{}
}

// NewLimiter returns a Limiter whose slots are all free.
func NewLimiter(quota Quota) *Limiter {
	return &Limiter{quota: quota, clusters: map[kdu.ClusterID]*share{}}
}

// AcquireOverLimit takes a slot at once, even if none is free. It is for work that was admitted earlier.
func (l *Limiter) AcquireOverLimit(cluster kdu.ClusterID) {
	l.change(cluster, func(s *share) { s.held++ })
}

// Acquire waits for a free slot and takes it. If ctx ends first, Acquire takes a slot over the limit, so that
// cancelled work can finish without waiting. Either way, the caller must call Release.
func (l *Limiter) Acquire(ctx context.Context, cluster kdu.ClusterID) {
	w := &waiter{granted: make(chan struct{})}
	l.change(cluster, func(s *share) {
		l.arrivals++
		w.arrival = l.arrivals
		s.waiters = append(s.waiters, w)
	})
	select {
	case <-w.granted:
	case <-ctx.Done():
		l.change(cluster, func(s *share) {
			// A waiter that has left the queue was granted a slot meanwhile.
			if i := slices.Index(s.waiters, w); i >= 0 {
				s.waiters = slices.Delete(s.waiters, i, i+1)
				s.held++
			}
		})
	}
}

// Release gives a slot back.
func (l *Limiter) Release(cluster kdu.ClusterID) { l.change(cluster, func(s *share) { s.held-- }) }

// Pause lets other clusters use a slot that is held. The slot still counts towards its own cluster's limit.
func (l *Limiter) Pause(cluster kdu.ClusterID) { l.change(cluster, func(s *share) { s.paused++ }) }

// Resume ends a Pause at once, even if no slot is free.
func (l *Limiter) Resume(cluster kdu.ClusterID) { l.change(cluster, func(s *share) { s.paused-- }) }

// Widen lets the cluster hold one more slot than firstWindow allows. Call it, while the cluster holds a slot, when some of the
// cluster's work has made progress.
func (l *Limiter) Widen(cluster kdu.ClusterID) { l.change(cluster, func(s *share) { s.widened++ }) }

// IsWanted reports whether a slot that the cluster released would go to a waiter.
func (l *Limiter) IsWanted(cluster kdu.ClusterID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, s := range l.clusters {
		if len(s.waiters) > 0 && (id == cluster || s.held < l.quota.PerCluster) {
			return true
		}
	}
	return false
}

// IsInUse reports whether any slot is held.
func (l *Limiter) IsInUse() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.occupied > 0
}

// change edits a cluster's share, and then grants the slots that are free.
func (l *Limiter) change(cluster kdu.ClusterID, edit func(*share)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.clusters[cluster]
	if s == nil {
		s = &share{}
		l.clusters[cluster] = s
	}
	l.count(s, -1)
	edit(s)
	l.count(s, 1)
	if s.held == 0 && len(s.waiters) == 0 {
		delete(l.clusters, cluster)
	}
	for l.total < l.quota.Total {
		next := l.next()
		if next == nil {
			return
		}
		close(next.waiters[0].granted)
		next.waiters = next.waiters[1:]
		next.held++
		l.total++
		l.occupied++
		l.grants++
	}
}

// count adds a share to the totals, or with a sign of -1 subtracts it.
func (l *Limiter) count(s *share, sign int) {
	l.total += sign * min(s.held-s.paused, l.quota.PerCluster)
	l.occupied += sign * min(s.held, l.quota.PerCluster)
}

// next returns the share whose first waiter gets the next slot, or nil.
func (l *Limiter) next() (best *share) {
	var bestLoad int
	for cluster, s := range l.clusters {
		beyondWindow := l.occupied >= l.quota.Total && s.held >= firstWindow+s.widened
		if len(s.waiters) == 0 || s.held >= l.quota.PerCluster || beyondWindow {
			continue
		}
		load := 0
		if l.Load != nil && l.grants%fairTurn != 0 {
			load = l.Load(cluster)
		}
		if best == nil || load < bestLoad || load == bestLoad && s.waiters[0].arrival < best.waiters[0].arrival {
			best, bestLoad = s, load
		}
	}
	return best
}
