package lifecycle

import (
	"cmp"
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// change is one operation's work on one instance.
type change struct {
	service *Service
	// run is nil if the change is only planned. Then archive is the request's chart, which is not kept.
	run     *operation.Run
	archive []byte
	target  kdu.Target
	// member is set if the change is a stack's.
	member  *recordv1.Member
	journal *recordv1.Journal
	options kdu.Options
	release *connector.Release
	// record is the instance's record, and empty if there is none.
	record *recordv1.Instance
}

// change decodes the operation's request into req and opens its release for work. Then it records
// the instance as the work left it, and masks what callers will read.
func (s *Service) change(ctx context.Context, run *operation.Run, req changeRequest, work func(context.Context, *change) error) error {
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	c := &change{service: s, run: run, target: run.Target(), member: run.Record.GetMember(), journal: run.Journal(), options: optionsOf(req)}
	c.journal.Change = cmp.Or(c.journal.GetChange(), &recordv1.Pass{})
	ctx = connector.Persist(run.EnterPhase(ctx, "plan"), run)
	if err := c.open(ctx); err != nil {
		return err
	}

	err := work(ctx, c)
	if kdu.Is(err, kdu.Interrupted) && !run.SkipUndo() {
		return kdu.ErrSuspended
	}
	if kdu.Is(err, kdu.ReleaseChanged) {
		if unread := settling(c.release.Reread)(ctx); unread != nil {
			c.release.Warn(unread.Error())
		}
	}
	// The store's faults cannot fail the operation: if they outlast the lease, it is resumed.
	leased, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	if unsaved := c.saveInstance(leased); unsaved != nil {
		c.release.Warn("the instance's record is out of date: " + unsaved.Error())
	}
	if err != nil {
		return c.release.Mask(err)
	}
	return nil
}

// open reads the instance's record and its release. An operation that has begun must get that far
// even past its deadline or cancelled, to undo what it did.
func (c *change) open(ctx context.Context) error {
	pass := c.journal.GetChange()
	if pass.GetPhase() < phaseBegin {
		if err := ctx.Err(); err != nil {
			return kdu.FromContextError(ctx, err, "waiting for its turn")
		}
		err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error { return c.service.CheckRegistered(ctx, c.run.Record.GetOperation()) })
		if err == nil {
			err = c.read(ctx, c.run)
		}
		return kdu.FromContextError(ctx, err, "reading the release")
	}
	undoDeadline := c.journal.GetDeadline().AsTime().Add(c.options.Timeout())
	if c.journal.GetUndoDeadline() != nil {
		undoDeadline = c.journal.GetUndoDeadline().AsTime()
	}
	ctx, cancel := lease.Detach(ctx, undoDeadline)
	defer cancel()
	err := settling(func(ctx context.Context) error { return c.read(ctx, c.run) })(ctx)
	if err != nil {
		c.run.Record.Unsettled = true
		c.run.Record.GetOperation().Undo = kdumgrv1.UndoState_UNDO_STATE_FAILED
	}
	return err
}

func (c *change) read(ctx context.Context, op connector.Operation) error {
	target := c.target
	var cluster *connector.Cluster
	err := patiently(ctx, func(ctx context.Context) (err error) {
		if c.record, err = c.service.recordOf(ctx, target); err == nil {
			cluster, err = c.service.connector.Cluster(ctx, target.Cluster)
		}
		return err
	})
	if err == nil {
		c.release, err = cluster.WithSensitiveKeys(c.record.GetSensitiveKeys()).Change(ctx, target, op, c.options, c.ahead())
	}
	return err
}

// ahead returns what the change will read first. Once it has begun, an earlier server may still be writing.
func (c *change) ahead() connector.Ahead {
	ahead := connector.Ahead{Namespace: c.record.GetInstance() == nil}
	if c.run != nil && c.journal.GetChange().GetPhase() < phaseBegin {
		switch c.run.Record.GetOperation().GetKind() {
		case kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE:
			ahead.Namespace, ahead.Objects = true, true
		case kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL:
			ahead.Objects = true
		default:
		}
	}
	return ahead
}

// expect refuses a release whose newest revision is not the given one, unless that is 0.
func (c *change) expect(revision int32) error {
	revisions := c.release.Revisions()
	if revision == 0 || len(revisions) == 0 || revisions[len(revisions)-1].Number == revision {
		return nil
	}
	return kdu.FieldErrorf(kdu.RevisionMismatch, "expected_revision", "%s is at revision %d, not %d",
		c.target, revisions[len(revisions)-1].Number, revision)
}

// base returns the revision that the change starts from, or why it cannot start.
func (c *change) base(req existingRequest) (connector.RevisionID, error) {
	base, err := c.release.Base()
	return base, cmp.Or(err, c.expect(req.GetExpectedRevision()))
}

// deployed is base for a change that waits only for a part, and so must not be the first to be marked deployed.
func (c *change) deployed(req existingRequest) (connector.RevisionID, error) {
	base, err := c.base(req)
	if err == nil && base != c.release.Deployed() {
		err = kdu.Errorf(kdu.NeverDeployed, "no revision of %s is deployed: upgrade it, roll it back or uninstall it", c.target)
	}
	return base, err
}

// takeUp has the instance recorded at a revision that is there already, for a change that writes none.
func (c *change) takeUp(revision connector.RevisionID) {
	pass := c.journal.GetChange()
	pass.Phase, pass.Revision, pass.SecretUid = phaseBegin, revision.Number, revision.UID
}

// patiently outlasts a fault of the store's within an operation. A call that has none reports it at once.
func patiently(ctx context.Context, do func(context.Context) error) error {
	if lease.FromContext(ctx) == nil {
		return do(ctx)
	}
	return retry.WhileStoreUnavailable(ctx, do)
}
