package webhook

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
)

const (
	// Pause is the least time between two calls of Assign.
	Pause = 50 * time.Millisecond
	// assignInterval is how often a server looks for the changes that other servers have made.
	assignInterval = 500 * time.Millisecond
)

// delivery is the goroutine that delivers one subscription's events.
type delivery struct {
	stop context.CancelFunc
	// err may be read once done is closed.
	done chan struct{}
	err  error
}

// Assign starts and stops deliveries, so that this server has those of its own subscriptions and of the subscriptions whose
// replica is gone. It then waits until that may have changed. The deliveries last until ctx ends.
func (s *Service) Assign(ctx context.Context) error {
	err := errors.Join(s.forgetEnded(), s.assign(ctx))
	select {
	case <-s.changed:
	case <-time.After(assignInterval - Pause):
	case <-ctx.Done():
	}
	return err
}

// Close stops the deliveries, and waits until they have saved their progress. Call it after the last Assign.
func (s *Service) Close() {
	s.stopAllBut(nil)
	for _, running := range s.running {
		<-running.done
	}
	clear(s.running)
}

// forgetEnded returns the error of one of the deliveries that have failed. The next assign starts those again.
func (s *Service) forgetEnded() (failure error) {
	for id, running := range s.running {
		select {
		case <-running.done:
			delete(s.running, id)
			if running.err != nil {
				failure = fmt.Errorf("deliver the events of subscription %q: %w", id.Name, running.err)
			}
		default:
		}
	}
	return failure
}

func (s *Service) assign(ctx context.Context) error {
	if !s.replicas.IsMember() {
		s.stopAllBut(nil)
		return nil
	}
	replicaIDs, err := s.store.SubscriptionReplicas(ctx)
	if err != nil {
		return err
	}
	wanted := map[store.SubscriptionID]bool{}
	for id, replicaID := range replicaIDs {
		wanted[id] = replicaID == s.replicas.ID() || !s.replicas.IsRunning(replicaID)
		if wanted[id] && s.running[id] == nil {
			s.running[id] = s.start(ctx, id)
		}
	}
	s.stopAllBut(wanted)
	return nil
}

func (s *Service) stopAllBut(wanted map[store.SubscriptionID]bool) {
	for id, running := range s.running {
		if !wanted[id] {
			running.stop()
		}
	}
}

func (s *Service) start(ctx context.Context, id store.SubscriptionID) *delivery {
	ctx, stop := context.WithCancel(ctx)
	started := &delivery{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(started.done)
		defer stop()
		if err := s.claimAndDeliver(ctx, id); ctx.Err() == nil && !kdu.Is(err, kdu.SubscriptionNotFound) {
			started.err = err
		}
	}()
	return started
}

// claimAndDeliver returns at once if another replica has claimed the subscription first.
func (s *Service) claimAndDeliver(ctx context.Context, id store.SubscriptionID) error {
	record, err := s.store.UpdateSubscription(ctx, id, func(record *recordv1.Subscription) bool {
		if !s.replicas.IsMember() || s.replicas.IsRunning(record.GetReplicaId()) {
			return false
		}
		record.ReplicaId = s.replicas.ID()
		return true
	})
	if err != nil || record.GetReplicaId() != s.replicas.ID() {
		return err
	}
	return s.deliver(ctx, record)
}
