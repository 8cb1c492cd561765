package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Uninstall removes an instance. One that is certainly absent counts as removed. Uninstall finds the
// instance and has the request accepted as an operation, which then runs change.uninstall.
func (s *Service) Uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	if req.GetValidateOnly() {
		result, err := dryRun(ctx, s, req, nil, s.resolveUninstall, (*change).previewUninstall)
		return &kdumgrv1.UninstallResponse{Changes: result.Changes, Warnings: result.Warnings}, err
	}
	op, instance, err := submit(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, req, s.resolveUninstall)
	return &kdumgrv1.UninstallResponse{Operation: op, Instance: instance}, err
}

func (s *Service) resolveUninstall(ctx context.Context, req *kdumgrv1.UninstallRequest, target kdu.Target) (resolved, error) {
	if req.GetKeepHistory() && req.GetDeleteNamespace() {
		return resolved{}, kdu.FieldErrorf(kdu.InvalidArgument, "delete_namespace", "would delete the history that keep_history keeps")
	}
	target, err := s.locateOrDefault(ctx, target, kdu.CredentialsOf(req))
	return resolved{target: target}, err
}

// uninstall is the operation: remove the release, and then its namespace if the request asks for that.
// An uninstall has no undo.
func (c *change) uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) error {
	deletesNamespace := c.deletesNamespace(req)
	if err := c.uninstallIfPresent(ctx, req); err != nil {
		return err
	}
	if !deletesNamespace {
		return nil
	}
	err := c.release.DeleteNamespace(ctx, connector.NamespaceDeletion{InUse: c.service.namespaceInUse(c.target)})
	return kdu.FromContextError(ctx, err, "deleting the namespace")
}

// deletesNamespace reports whether an uninstall that has not begun goes on to delete its namespace. If nothing is known of the
// name, the namespace is only the kubeconfig's default, and must stay.
func (c *change) deletesNamespace(req *kdumgrv1.UninstallRequest) bool {
	isKnown := req.GetNamespace() != "" || c.instanceRecord.GetInstance() != nil || c.forward().revision().UID != "" || c.release.Exists()
	return req.GetDeleteNamespace() && isKnown
}

func (c *change) uninstallIfPresent(ctx context.Context, req *kdumgrv1.UninstallRequest) error {
	p := c.forward()
	if c.findsForeignRelease() {
		c.warnOfForeignRelease()
		c.run.NoteNothingChanged()
		return nil
	}
	if resumed := p.revision().UID != ""; resumed {
		return c.removeRelease(ctx, p, req.GetKeepHistory())
	}
	if !c.release.Exists() {
		c.warnOfAbsentRelease()
		if c.instanceRecord.GetInstance() == nil && !req.GetDeleteNamespace() {
			c.run.NoteNothingChanged()
		}
		c.setResult(instanceWithoutRevision(c.target, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED))
		return c.dropPullSecrets(nil)(ctx)
	}
	if err := c.checkMayUninstall(req); err != nil {
		return err
	}
	return c.removeRelease(ctx, p, req.GetKeepHistory())
}

func (c *change) warnOfForeignRelease() {
	c.release.Reporter.Warn(c.target.String() + " no longer belongs to the " + ownerKind(c.member) + ", and stays")
}

func (c *change) warnOfAbsentRelease() {
	if c.member == nil {
		c.release.Reporter.Warn("there was no " + c.target.String())
	}
}

func (c *change) checkMayUninstall(req *kdumgrv1.UninstallRequest) error {
	if err := c.release.Planner().CheckUnlocked(); err != nil {
		return err
	}
	return c.checkExpectedRevision(req)
}

// removeRelease takes a release out of the cluster, from whichever phase it has reached. It also serves
// to undo an install. If it fails before any object is deleted, the newest revision gets its earlier
// status back. If it fails later, that revision stays, and its description says why.
func (c *change) removeRelease(ctx context.Context, p progress, keepHistory bool) error {
	purged := p.GetPhase() == phaseEnd && c.release.Newest().UID != p.GetSecretUid()
	if !c.release.Exists() || purged {
		return nil
	}
	if p.GetFailure() == nil {
		err := c.runUninstallSteps(ctx, p, keepHistory)
		if err == nil || !p.started() {
			return err
		}
		if err := c.checkpointFailure(ctx, p, err); err != nil {
			return err
		}
	}
	return c.storeFailureInRevision(ctx, p, func(ctx context.Context) error { return c.release.MarkUninstallFailed(ctx, p.failedUninstall()) })
}

func (c *change) runUninstallSteps(ctx context.Context, p progress, keepHistory bool) error {
	u, err := c.planUninstall(ctx, p)
	if err != nil {
		return err
	}
	c.setResult(addRecordFields(u.Instance(), c.instanceRecord, p.revision()))

	if !p.isUndo {
		c.run.Record.GetOperation().KeptObjects = u.KeptObjects()
	}

	preHooks, postHooks := u.RunPreHooks, u.RunPostHooks
	if p.isUndo {
		preHooks, postHooks = c.bestEffortHooks(preHooks), c.bestEffortHooks(postHooks)
	}
	last := step{phaseEnd, checkpoint, "deleting the release's revisions", withGracePeriod(u.Purge)}
	if keepHistory {
		last = step{phaseEnd, checkpoint, "marking the release uninstalled", withGracePeriod(u.MarkUninstalled)}
	}
	return c.runSteps(ctx, p, u, []step{
		{phaseBegin, checkpoint, "marking the release as being uninstalled", withGracePeriod(u.MarkUninstalling)},
		{phasePreHooks, noCheckpoint, "running the pre-delete hooks", preHooks},
		{phaseObjects, checkpoint, "deleting the objects", u.Delete},
		{phasePostHooks, noCheckpoint, "running the post-delete hooks", postHooks},
		{phaseEnd, noCheckpoint, "dropping the pull secrets", c.dropPullSecrets(nil)},
		last,
	})
}

// planUninstall reads the release's objects. The first time, it notes the newest revision and its status
// in the journal, so that a server which resumes the operation does not uninstall a later revision.
func (c *change) planUninstall(ctx context.Context, p progress) (*connector.UninstallPlan, error) {
	resumed := p.revision().UID != ""
	if !resumed {
		status, err := c.release.NewestStatus()
		if err != nil {
			return nil, err
		}
		p.setRevision(c.release.Newest())
		p.setStatusBefore(status)
	}
	if p.GetPhase() == phaseEnd {
		// Only the revisions are left to delete, which is worth finishing even after a timeout.
		var cancel context.CancelFunc
		ctx, cancel = gracePeriodContext(ctx)
		defer cancel()
	}
	u, err := c.release.Planner().Uninstall(ctx, connector.UninstallSpec{IsUndo: p.isUndo, Resumed: resumed, Earlier: c.savedResult(p)})
	return u, kdu.FromContextError(ctx, err, "planning the uninstall")
}
