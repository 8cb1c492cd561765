package operation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// localLeaseEnd returns when work must stop under a lease that was requested at the given time. In the store,
// the lease starts later and lasts the whole TTL. The margin lets requests in flight arrive before a takeover.
func (r *Runner) localLeaseEnd(requested time.Time) time.Time {
	return requested.Add(r.settings.LeaseTTL * 4 / 5)
}

func (r *Runner) localRuns() map[kdu.OperationID]*Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.runs)
}

// pollTimePerRun is how much each of a server's operations adds to the time between two polls of the store.
const pollTimePerRun = time.Millisecond

// lessOftenWhenBusy skips calls of a task that reads every unfinished operation, so that thousands of waiting operations do not keep
// the store busy. The task still runs as often as the leases need to be renewed.
func (r *Runner) lessOftenWhenBusy(task func(context.Context) error) func(context.Context) error {
	var lastSuccess time.Time
	return func(ctx context.Context) error {
		r.mu.Lock()
		interval := min(time.Duration(len(r.runs))*pollTimePerRun, r.settings.LeaseTTL/5)
		r.mu.Unlock()
		start := time.Now()
		if start.Sub(lastSuccess) < interval {
			return nil
		}
		if err := task(ctx); err != nil {
			return err
		}
		lastSuccess = start
		return nil
	}
}

// newHeartbeat returns a task for Every. Each call looks for cancellations and for leases that another server has
// taken, and once a fifth of the TTL has passed it also renews this server's leases. The task polls, because a
// standalone MongoDB has no change streams.
func (r *Runner) newHeartbeat() func(context.Context) error {
	var lastRenewal time.Time
	return func(ctx context.Context) error {
		runs := r.localRuns()
		if len(runs) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, r.settings.LeaseTTL/2)
		defer cancel()
		start := time.Now()
		renewing := start.Sub(lastRenewal) >= r.settings.LeaseTTL/5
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
				run.leaseLost()
				continue
			}
			run.applyCancel(held[id].Cancel)
			if renewing {
				run.lease.Extend(r.localLeaseEnd(start))
			}
		}
		if renewing {
			lastRenewal = start
		}
		return nil
	}
}

// claimExpired takes over and resumes every operation whose lease has expired or was released.
func (r *Runner) claimExpired(context.Context) error {
	ctx, cancel := r.shutdownGraceContext()
	defer cancel()
	for r.ctx.Err() == nil {
		leaseRequested := time.Now()
		claimed, err := r.leases.Claim(ctx, slices.Collect(maps.Keys(r.localRuns())))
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
		r.resume(r.newRun(claimed, leaseRequested))
	}
	return nil
}

// resume executes a claimed operation. The operation has already been accepted, so the queue's limit cannot refuse it.
func (r *Runner) resume(run *Run) {
	execute := func() {
		key := r.queueKey(run.Record.GetOperation())
		r.queue.Add(key, quota.Always)
		defer r.queue.Remove(key)
		run.execute()
	}
	if !r.spawn(execute) {
		// The runner was closed during the claim, so execute only releases the lease again.
		execute()
	}
}
