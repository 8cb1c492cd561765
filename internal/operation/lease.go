package operation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// trustedUntil is when work stops under a lease that was asked for at the given time. The store's
// lease began later and lasts longer, which leaves time for the last requests to arrive.
func (r *Runner) trustedUntil(sent time.Time) time.Time { return sent.Add(r.settings.LeaseTTL * 4 / 5) }

func (r *Runner) snapshot() map[kdu.OperationID]*Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.runs)
}

// newHeartbeat returns the work that renews this server's leases several times in their life, and in
// between looks for cancellations. It polls, because a standalone MongoDB has no change streams.
func (r *Runner) newHeartbeat() func(context.Context) error {
	var renewed time.Time
	return func(ctx context.Context) error {
		runs := r.snapshot()
		if len(runs) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, r.settings.LeaseTTL/2)
		defer cancel()
		sent := time.Now()
		renewing := sent.Sub(renewed) >= r.settings.LeaseTTL/5
		if renewing {
			if err := r.leases.Renew(ctx, slices.Collect(maps.Keys(runs))); err != nil {
				return err
			}
		}
		held, err := r.leases.Held(ctx)
		if err != nil {
			return err
		}
		for id, run := range runs {
			if held[id].Epoch != run.epoch {
				run.lose()
				continue
			}
			run.cancel(held[id].Cancel)
			if renewing {
				run.lease.Extend(r.trustedUntil(sent))
			}
		}
		if renewing {
			renewed = sent
		}
		return nil
	}
}

// claimAll resumes the operations whose leases have lapsed. They were accepted, so no limit keeps them out.
func (r *Runner) claimAll(context.Context) error {
	ctx, cancel := r.lingering()
	defer cancel()
	for r.ctx.Err() == nil {
		sent := time.Now()
		claimed, err := r.leases.Claim(ctx, slices.Collect(maps.Keys(r.snapshot())))
		if kdu.Is(err, kdu.OperationNotFound) {
			break
		}
		if err != nil {
			return err
		}
		cause := telemetry.HandedOver
		if claimed.Orphaned {
			cause = telemetry.LeaseLapsed
		}
		r.metrics.Takeovers.WithLabelValues(cause).Inc()
		run := r.newRun(claimed, sent)
		resume := func() {
			r.queue.AcquireOverLimit(run.Target().Cluster)
			defer r.queue.Release(run.Target().Cluster)
			run.execute()
		}
		if !r.spawn(resume) {
			// The runner is closed, so this only hands the operation on.
			resume()
		}
	}
	return nil
}
