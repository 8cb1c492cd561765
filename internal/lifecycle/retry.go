package lifecycle

import (
	"context"
	"sync/atomic"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// retryPolicy makes an operation retry its requests to a cluster until its deadline. While it does, it
// reports that and frees its worker slot. Only before the operation's first write is a cluster that does
// not answer given up sooner. alreadyWrote is whether an earlier server may have written.
func retryPolicy(run *operation.Run, alreadyWrote bool) *connector.RetryPolicy {
	policy := &connector.RetryPolicy{OnRequest: run.AwaitCluster}
	policy.Wrote.Store(alreadyWrote)
	var retrying atomic.Int32
	policy.OnRetry = func(cause error) (done func()) {
		unreachable := kdu.Is(cause, kdu.ClusterUnreachable)
		// Requests that fail together get one event.
		if retrying.Add(1) == 1 {
			// The cluster's own message is left out: it may quote secrets that the masker does not know yet.
			what := "the cluster is overloaded or reports a fault"
			if unreachable {
				what = "the cluster does not answer"
			}
			// If the checkpoint fails, the lease is lost, and that ends the request too.
			_ = run.Checkpoint(what + "; trying again")
		}
		if unreachable && !policy.Wrote.Load() {
			// These retries last only seconds, and count as one wait for an answer. Freeing the slot would start
			// all of the cluster's other operations, only for them to retry too.
			return func() { retrying.Add(-1) }
		}
		reacquire := run.ReleaseSlot()
		return func() {
			retrying.Add(-1)
			reacquire()
		}
	}
	return policy
}

// retryStore retries store errors inside an operation. In a dry run, it returns the first error.
func (c *change) retryStore(ctx context.Context, do func(context.Context) error) error {
	if c.run == nil {
		return do(ctx)
	}
	return retry.WhileStoreUnavailable(ctx, do)
}
