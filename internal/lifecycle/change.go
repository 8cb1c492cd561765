package lifecycle

import (
	"cmp"
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// change is one operation's work on one instance.
type change struct {
	service *Service
	run     *operation.Run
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
	c := &change{service: s, run: run, journal: run.Journal(), options: optionsOf(req)}
	c.journal.Change = cmp.Or(c.journal.GetChange(), &recordv1.Pass{})
	ctx = connector.Persist(ctx, run)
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
	leased, cancel := kdu.Detach(ctx, time.Time{})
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
			return kdu.Stopped(ctx, err, "waiting for its turn")
		}
		return kdu.Stopped(ctx, c.read(ctx), "reading the release")
	}
	undoDeadline := c.journal.GetDeadline().AsTime().Add(c.options.Timeout())
	if c.journal.GetUndoDeadline() != nil {
		undoDeadline = c.journal.GetUndoDeadline().AsTime()
	}
	ctx, cancel := kdu.Detach(ctx, undoDeadline)
	defer cancel()
	err := settling(c.read)(ctx)
	if err != nil {
		c.run.Record.Unsettled = true
		c.run.Record.GetOperation().Undo = kdumgrv1.UndoState_UNDO_STATE_FAILED
	}
	return err
}

func (c *change) read(ctx context.Context) error {
	target := c.run.Target()
	var cluster *connector.Cluster
	err := kdu.OutlastStore(ctx, func(ctx context.Context) (err error) {
		if c.record, err = c.service.recordOf(ctx, target); err == nil {
			cluster, err = c.service.connector.Cluster(ctx, target.Cluster)
		}
		return err
	})
	if err == nil {
		c.release, err = cluster.Change(ctx, target, c.run, c.options)
	}
	return err
}

// expect refuses a release whose newest revision is not the given one, unless that is 0.
func (c *change) expect(revision int32) error {
	revisions := c.release.Revisions()
	if revision == 0 || len(revisions) == 0 || revisions[len(revisions)-1].Number == revision {
		return nil
	}
	return kdu.FieldErrorf(kdu.RevisionMismatch, "expected_revision", "%s is at revision %d, not %d",
		c.run.Target(), revisions[len(revisions)-1].Number, revision)
}
