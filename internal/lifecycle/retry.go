package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// retryPolicy makes an operation retry its requests to a cluster until its deadline. While it does, it
// reports that and frees its worker slot. Only before the operation's first write is a cluster that does
// not answer given up sooner. alreadyWrote is whether an earlier server may have written.
func retryPolicy(run *operation.Run, alreadyWrote bool) *connector.RetryPolicy {
	policy := &connector.RetryPolicy{OnRequest: run.AwaitCluster, OnRetry: func(cause error) (done func()) {
		// The cluster's own message is left out: it may quote secrets that the masker does not know yet.
		what := "the cluster is overloaded or reports a fault"
		if kdu.Is(cause, kdu.ClusterUnreachable) {
			what = "the cluster does not answer"
		}
		// If the checkpoint fails, the lease is lost, and that ends the request too.
		_ = run.Checkpoint(what + "; trying again")
		return run.ReleaseSlot()
	}}
	policy.Wrote.Store(alreadyWrote)
	return policy
}

// retryStore retries store errors inside an operation. In a dry run, it returns the first error.
func (c *change) retryStore(ctx context.Context, do func(context.Context) error) error {
	if c.run == nil {
		return do(ctx)
	}
	return retry.WhileStoreUnavailable(ctx, do)
}
