package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// change is the work of one operation, or of one dry run, on one instance.
type change struct {
	service *Service
	// run is nil in a dry run, which only calls the plan methods.
	run         *operation.Run
	target      kdu.Target
	credentials kdu.CredentialsID
	options     kdu.Options
	// member is set if a stack or a fleet asks for the change.
	member *recordv1.Member
	// chart is the digest of the request's chart, if it has one. A dry run does not store the chart,
	// and has it in archive.
	chart   kdu.Digest
	archive *kdu.Blob
	journal *recordv1.Journal

	release *connector.Release
	// instanceRecord is the instance's record, and empty if there is none.
	instanceRecord *recordv1.Instance
}

// handler returns the operation handler for a verb. The handler decodes the stored request, reads the
// release, runs the verb, and saves the instance as the verb has left it. A server that resumes an
// operation calls the same handler.
func handler[R changeRequest](s *Service, verb func(*change, context.Context, R) error) operation.Handler {
	return func(ctx context.Context, run *operation.Run) error {
		message, err := run.Record.GetRequest().UnmarshalNew()
		if err != nil {
			return err
		}
		req, ok := message.(R)
		if !ok {
			return fmt.Errorf("the operation's request is a %T", message)
		}
		c := s.newChange(run, optionsOf(req))
		defer c.endChartHold(ctx)
		ctx = run.EnterPhase(ctx, "plan")
		if err := c.open(ctx); err != nil {
			return err
		}
		c.warnIfBypassingFleet()
		if err := c.finish(ctx, verb(c, ctx, req)); err != nil {
			return err
		}
		c.keepNewRelease(ctx, req)
		return nil
	}
}

func (s *Service) newChange(run *operation.Run, options kdu.Options) *change {
	journal := run.Journal()
	if journal.Change == nil {
		journal.Change = &recordv1.Pass{}
	}
	return &change{
		service: s, run: run, target: run.Target(), options: options, member: run.Record.GetMember(),
		chart: kdu.Digest(run.Record.GetChartDigest()), journal: journal, credentials: kdu.CredentialsID(run.Record.GetCredentialsId()),
	}
}

// open reads the instance's record and its release for an operation.
func (c *change) open(ctx context.Context) error {
	if c.forward().started() {
		return c.reopen(ctx)
	}
	if err := ctx.Err(); err != nil {
		return kdu.FromContextError(ctx, err, "waiting for a worker")
	}
	err := c.retryStore(ctx, func(ctx context.Context) error { return c.service.CheckRegistered(ctx, c.run.Record.GetOperation()) })
	if err != nil {
		return kdu.FromContextError(ctx, err, "reading the release")
	}
	if err := c.read(ctx, c.run, retryPolicy(c.run, false), c.prefetchOptions()); err != nil {
		return kdu.FromContextError(ctx, err, "reading the release")
	}
	return kdu.FromContextError(ctx, c.retryStore(ctx, c.checkNoOtherOperation), "reading the release")
}

// reopen is open for an operation that an earlier server has started. It must get that far even after
// its timeout or a cancellation, so that it can undo what was done.
func (c *change) reopen(ctx context.Context) error {
	ctx, cancel := c.undoContext(ctx)
	defer cancel()
	// No objects are prefetched, because the earlier server may still be writing them.
	err := withGracePeriod(func(ctx context.Context) error {
		return c.read(ctx, c.run, retryPolicy(c.run, true), connector.PrefetchOptions{})
	})(ctx)
	if err != nil {
		c.markNeedsRecovery()
		c.run.Record.GetOperation().Undo = kdumgrv1.UndoState_UNDO_STATE_FAILED
	}
	return err
}

// prefetchOptions returns what the operation's plan is likely to read.
func (c *change) prefetchOptions() connector.PrefetchOptions {
	switch c.run.Record.GetOperation().GetKind() {
	case kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE:
		return connector.PrefetchOptions{Namespace: true, Objects: true}
	case kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL:
		return connector.PrefetchOptions{Objects: true}
	default:
		return connector.PrefetchOptions{}
	}
}

// read reads the instance's record and its release. policy is nil for a dry run.
func (c *change) read(ctx context.Context, op connector.Operation, policy *connector.RetryPolicy, prefetch connector.PrefetchOptions,
) error {
	var cluster *connector.Cluster
	err := c.retryStore(ctx, func(ctx context.Context) (err error) {
		c.instanceRecord, err = c.service.recordOf(ctx, c.target)
		if err != nil {
			return err
		}
		cluster, err = c.service.connector.Cluster(ctx, c.target.Cluster, c.credentials)
		return err
	})
	if err != nil {
		return err
	}
	if c.instanceRecord.GetInstance() == nil {
		// This is probably an install, whose namespace may not exist yet.
		prefetch.Namespace = true
	}
	cluster = cluster.WithSensitiveKeys(c.instanceRecord.GetSensitiveKeys()).WithRetry(policy)
	c.release, err = cluster.Open(ctx, connector.OpenRequest{
		Target: c.target, Operation: op, HookLog: hookLog{c.journal}, Options: c.options, Prefetch: prefetch,
	})
	return err
}

// finish saves the instance's record after a verb has returned verbErr, and masks that error.
func (c *change) finish(ctx context.Context, verbErr error) error {
	if c.lostLease(verbErr) {
		return kdu.ErrSuspended
	}
	if kdu.Is(verbErr, kdu.ReleaseChanged) {
		if err := withGracePeriod(c.release.Reload)(ctx); err != nil {
			c.release.Reporter.Warn(err.Error())
		}
	}
	c.noteWritesForFleet()
	// An outage of the store cannot fail the operation. If it outlasts the lease, another server resumes.
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	if err := c.saveFinalInstance(ctx, verbErr); err != nil {
		c.release.Reporter.Warn("the instance's record is out of date: " + err.Error())
	}
	if verbErr != nil {
		return c.release.Reporter.MaskError(verbErr)
	}
	return nil
}

// markUnchanged ends a change that has found nothing to do, and has written no revision.
func (c *change) markUnchanged() {
	c.forward().useExistingRevision(c.release.Deployed())
	c.run.Record.GetOperation().Unchanged = true
	c.run.NoteNothingChanged()
}
