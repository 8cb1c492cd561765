package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Uninstall removes an instance. One that is certainly absent counts as removed.
func (s *Service) Uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, req, func(ctx context.Context, spec *operation.Spec) error {
		target, cluster, err := s.locate(ctx, spec.Target)
		if kdu.Is(err, kdu.InstanceNotFound) {
			err = checkAbsent(ctx, cluster, target)
			target.Namespace = cluster.DefaultNamespace()
		}
		spec.Target = target
		return cmp.Or(err, checkExpected(req.GetExpectedRevision()))
	})
	return &kdumgrv1.UninstallResponse{Operation: op, Instance: instance}, err
}

// checkAbsent makes sure that a name with no record and no namespace is not another tool's release,
// as far as the credentials can see.
func checkAbsent(ctx context.Context, cluster *connector.Cluster, target kdu.Target) error {
	namespaces, err := cluster.NamespacesWith(ctx, target.Name)
	if err == nil && len(namespaces) > 0 {
		return errWhichNamespace(target, namespaces)
	}
	return err
}

func (s *Service) uninstall(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.UninstallRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		pass := c.journal.GetChange()
		if pass.GetSecretUid() == "" {
			if !c.release.Exists() {
				run.Warn("there was no " + run.Target().String())
				c.setResult(instanceAt(run.Target(), kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED))
				return c.dropPullSecrets(nil)(ctx)
			}
			if err := cmp.Or(c.release.CheckUnlocked(), c.expect(req.GetExpectedRevision())); err != nil {
				return err
			}
		}
		return c.remove(ctx, pass, func(hooks action) action { return hooks })
	})
}

// remove takes a release out of the cluster, from wherever its pass has come. If that fails its
// record stays, and says why. around wraps the running of each event's hooks.
func (c *change) remove(ctx context.Context, pass *recordv1.Pass, around func(hooks action) action) error {
	if c.release.Removed(pass) {
		return nil
	}
	if pass.GetFailure() == nil {
		err := c.advanceRemoval(ctx, pass, around)
		if err == nil || pass.GetPhase() < phaseBegin {
			return err
		}
		if err := c.noteFailure(ctx, pass, err); err != nil {
			return err
		}
	}
	return c.fail(ctx, pass, c.release.FailRemoval)
}

func (c *change) advanceRemoval(ctx context.Context, pass *recordv1.Pass, around func(hooks action) action) error {
	var removal *connector.Removal
	plan := func(ctx context.Context) (err error) {
		removal, err = c.release.PlanRemoval(ctx, pass)
		return err
	}
	if pass.GetPhase() == phaseEnd {
		plan = settling(plan)
	}
	if err := plan(ctx); err != nil {
		return kdu.Stopped(ctx, err, "planning the uninstall")
	}
	last, revision := removal.Instance()
	decorate(last, c.record, revision)
	c.setResult(last)
	return c.runSteps(ctx, pass,
		step{phaseBegin, "marking the release as being uninstalled", settling(removal.Begin), saved},
		step{phasePreHooks, "running the pre-delete hooks", around(removal.RunPreHooks), unsaved},
		step{phaseObjects, "deleting the objects", removal.Delete, saved},
		step{phasePostHooks, "running the post-delete hooks", around(removal.RunPostHooks), unsaved},
		step{phaseEnd, "dropping the pull secrets", c.dropPullSecrets(nil), unsaved},
		step{phaseEnd, "deleting the release's records", settling(removal.Purge), saved},
	)
}
