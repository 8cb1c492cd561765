package operation

import (
	"context"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/retry"
)

const (
	// crashesBeforeTurns is after how many crashes an operation runs only in its turn. One crash usually has another cause.
	crashesBeforeTurns = 2
	// maxTurn is how long an operation runs alone, unless it ends or starts to wait sooner.
	maxTurn = 10 * time.Second
	// waiterDelay holds back an operation that was waiting for pods when its server died. Such an operation is unlikely to have
	// caused the crash, so the others get their turns first.
	waiterDelay = time.Second
)

// slot is a run's worker slot. It is safe for concurrent use.
type slot struct {
	mu      sync.Mutex
	workers *quota.Limiter
	cluster kdu.ClusterID
	// endTurn may be called more than once.
	endTurn func()
	// waits and requests count the calls of ReleaseSlot and AwaitCluster that have not ended.
	waits, requests int
	givenUp         bool
	// unreachable is set if the operation has failed because its cluster does not answer.
	unreachable bool
	// held and paused are what the limiter knows of the slot.
	held, paused bool
}

// waitForSlot returns once the run may work, or ctx has ended.
func (r *Run) waitForSlot(ctx context.Context) error {
	r.runner.metrics.Queued.Inc()
	defer r.runner.metrics.Queued.Dec()
	ctx = r.EnterPhase(ctx, phaseQueue)
	defer r.leavePhase()
	endTurn, err := r.waitForTurn(ctx)
	if err != nil {
		return err
	}
	r.runner.workers.Acquire(ctx, r.target.Cluster)
	r.slot = slot{workers: r.runner.workers, cluster: r.target.Cluster, endTurn: endTurn, held: true}
	return nil
}

// waitForTurn makes the operations that have seen several crashes start one at a time. If one of them is the cause, the next
// crash then counts against that one, and not against those that still wait.
func (r *Run) waitForTurn(ctx context.Context) (endTurn func(), _ error) {
	if crashes := len(r.Journal().GetDeaths()); crashes < crashesBeforeTurns || crashes > maxCrashes {
		return func() {}, nil
	}
	r.Journal().AwaitsTurn = true
	if err := r.Save(); err != nil {
		return nil, err
	}
	if len(r.LastEvent().GetAwaited()) > 0 {
		retry.Sleep(ctx, waiterDelay)
	}
	r.runner.turn.Acquire(ctx, r.target.Cluster)
	release := sync.OnceFunc(func() { r.runner.turn.Release(r.target.Cluster) })
	timer := time.AfterFunc(maxTurn, release)
	return func() {
		timer.Stop()
		release()
	}, nil
}

// ReleaseSlot lets another operation use this run's worker slot during a wait. The caller must call reacquire
// afterwards. reacquire never blocks: an operation that has started goes ahead of those in the queue, even past the
// limit. Calls may overlap, and the last reacquire takes the slot back.
func (r *Run) ReleaseSlot() (reacquire func()) {
	r.slot.change(func() { r.slot.waits++ })
	return func() { r.slot.change(func() { r.slot.waits-- }) }
}

// AwaitCluster is like ReleaseSlot for the time of one request, but only the operations of other clusters may use the slot.
func (r *Run) AwaitCluster() (answered func()) {
	r.slot.change(func() { r.slot.requests++ })
	return func() { r.slot.change(func() { r.slot.requests-- }) }
}

func (s *slot) giveUp() { s.change(func() { s.givenUp = true }) }

func (s *slot) markUnreachable() { s.change(func() { s.unreachable = true }) }

// change calls edit, and then tells the limiter what has changed.
func (s *slot) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	held := s.waits == 0 && !s.givenUp
	paused := held && s.requests > 0
	if s.paused && !paused {
		s.workers.Resume(s.cluster)
	}
	switch {
	case held && !s.held:
		s.workers.AcquireOverLimit(s.cluster)
	case !held && s.held:
		// A slot that is released during a request is that of a retry, which is no progress. Nor is giving up on the cluster.
		if s.requests == 0 && !s.unreachable {
			s.workers.Widen(s.cluster)
		}
		s.workers.Release(s.cluster)
		s.endTurn()
	}
	if paused && !s.paused {
		s.workers.Pause(s.cluster)
	}
	s.held, s.paused = held, paused
}
