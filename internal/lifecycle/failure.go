package lifecycle

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
)

// failDeployment handles a deployment that stopped with an error, and returns the error to report. If
// its revision was written, the failure goes into the journal and the revision is marked as failed.
func (c *change) failDeployment(ctx context.Context, p progress, cause error) error {
	if p.GetFailure() == nil {
		if !c.findOwnRevision(p) {
			// Without an answer from the cluster, the revision may have been created after all.
			noAnswer := kdu.AsError(cause).Reason.Code() == codes.Unavailable || kdu.Is(cause, kdu.Timeout)
			if p.started() && noAnswer {
				c.markNeedsRecovery()
			}
			return cause
		}
		if err := c.checkpointFailure(ctx, p, cause); err != nil {
			return err
		}
	}
	return c.storeFailureInRevision(ctx, p, func(ctx context.Context) error {
		return c.release.MarkFailed(ctx, c.spec(p), p.GetFailure().GetMessage())
	})
}

// checkpointFailure saves the cause in the journal, before an undo removes the objects that show it. The first
// failure starts the undo's own timeout. Losing the lease is no failure: another server goes on.
func (c *change) checkpointFailure(ctx context.Context, p progress, cause error) error {
	if c.lostLease(cause) {
		return kdu.ErrSuspended
	}
	p.Failure = c.release.Reporter.ReportFailure(ctx, cause)
	if c.journal.UndoDeadline == nil {
		c.journal.UndoDeadline = timestamppb.New(time.Now().Add(c.options.Timeout()))
		// A cancellation without undo counts only if it is what stopped the change.
		c.journal.SkipUndo = c.run.SkipUndo() && kdu.Is(context.Cause(ctx), kdu.AsError(cause).Reason)
	}
	return c.checkpoint(p.GetFailure().GetMessage())
}

// storeFailureInRevision calls write, which puts the journal's failure into the release's revision, and returns
// the error to report.
func (c *change) storeFailureInRevision(ctx context.Context, p progress, write stepFunc) error {
	ctx, cancel := c.undoContext(ctx)
	defer cancel()
	cause := kdu.FromProto(p.GetFailure())
	err := withGracePeriod(write)(ctx)
	switch {
	case err == nil, kdu.Is(err, kdu.ReleaseChanged) && cause.Reason == kdu.ReleaseChanged:
		return cause
	case kdu.Is(err, kdu.ReleaseChanged):
		return fmt.Errorf("%w, so nothing was undone after this failure: %s", err, cause.Message)
	}
	c.markNeedsRecovery()
	return fmt.Errorf("%w. The release's revision could not be updated: %s", cause, err.Error())
}

// lostLease reports whether err means that another server goes on with the operation. An operation that
// is given up after too many server crashes has the same reason, but it ends here.
func (c *change) lostLease(err error) bool { return kdu.Is(err, kdu.Interrupted) && !c.run.Abandoned() }

// markNeedsRecovery notes that the operation may end with its revision still pending. recovery.go marks
// the revision as failed once the cluster answers again.
func (c *change) markNeedsRecovery() { c.run.Record.Unsettled = true }

func (c *change) needsRecovery() bool { return c.run.Record.GetUnsettled() }

// undoContext returns a context that outlives the operation's timeout and a cancellation, until the undo's deadline.
func (c *change) undoContext(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline := c.journal.GetDeadline().AsTime().Add(c.options.Timeout())
	if c.journal.GetUndoDeadline() != nil {
		deadline = c.journal.GetUndoDeadline().AsTime()
	}
	return lease.Detach(ctx, deadline)
}
