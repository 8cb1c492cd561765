package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Uninstall removes an instance. One that is certainly absent counts as removed.
func (s *Service) Uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, req, func(ctx context.Context, spec *operation.Spec) error {
		if req.GetKeepHistory() && req.GetDeleteNamespace() {
			return kdu.FieldErrorf(kdu.InvalidArgument, "delete_namespace", "would delete the history that keep_history keeps")
		}
		target, err := s.locateOrDefault(ctx, spec.Target)
		spec.Target = target
		return err
	})
	return &kdumgrv1.UninstallResponse{Operation: op, Instance: instance}, err
}

func (s *Service) uninstall(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.UninstallRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		// The namespace of a name that was never heard of is only a guess.
		guessed := req.GetNamespace() == "" && c.record.GetInstance() == nil && c.journal.GetChange().GetSecretUid() == "" && !c.release.Exists()
		if err := c.uninstall(ctx, req); err != nil || !req.GetDeleteNamespace() || guessed {
			return err
		}
		return kdu.FromContextError(ctx, c.release.DeleteNamespace(ctx, "", s.namespaceBusy(c.target)), "deleting the namespace")
	})
}

func (c *change) uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) error {
	pass := c.journal.GetChange()
	if c.isStranger() {
		c.run.Warn(c.target.String() + " is no longer the stack's, and stays")
		return nil
	}
	if pass.GetSecretUid() == "" {
		if !c.release.Exists() {
			if c.member == nil {
				c.run.Warn("there was no " + c.target.String())
			}
			c.setResult(instanceAt(c.target, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED))
			return c.dropPullSecrets(nil)(ctx)
		}
		if err := cmp.Or(c.release.CheckUnlocked(), c.expect(req.GetExpectedRevision())); err != nil {
			return err
		}
	}
	return c.remove(ctx, pass, removing{keepHistory: req.GetKeepHistory(), around: func(hooks action) action { return hooks }})
}

// namespaceBusy returns the function that names an install which is about to use a target's namespace, if there is one.
func (s *Service) namespaceBusy(target kdu.Target) func(context.Context) (string, error) {
	return func(ctx context.Context) (why string, err error) {
		err = retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
			active, err := s.activeRecords(ctx, kdu.Target{Cluster: target.Cluster, Namespace: target.Namespace})
			if i := slices.IndexFunc(active, installs); i >= 0 {
				why = fmt.Sprintf("%q is being installed in it", active[i].GetOperation().GetName())
			}
			return err
		})
		return why, err
	}
}

// removing says how a release is removed.
type removing struct {
	keepHistory bool
	// around wraps the running of each event's hooks.
	around func(hooks action) action
}

// remove takes a release out of the cluster, from wherever its pass has come. If that fails its
// record stays, and says why.
func (c *change) remove(ctx context.Context, pass *recordv1.Pass, how removing) error {
	if c.release.Removed(pass) {
		return nil
	}
	if pass.GetFailure() == nil {
		err := c.advanceRemoval(ctx, pass, how)
		if err == nil || pass.GetPhase() < phaseBegin {
			return err
		}
		if err := c.noteFailure(ctx, pass, err); err != nil {
			return err
		}
	}
	return c.fail(ctx, pass, c.release.FailRemoval)
}

func (c *change) advanceRemoval(ctx context.Context, pass *recordv1.Pass, how removing) error {
	var removal *connector.Removal
	plan := func(ctx context.Context) (err error) {
		removal, err = c.release.PlanRemoval(ctx, pass)
		return err
	}
	if pass.GetPhase() == phaseEnd {
		plan = settling(plan)
	}
	if err := plan(ctx); err != nil {
		return kdu.FromContextError(ctx, err, "planning the uninstall")
	}
	last, revision := removal.Instance()
	decorate(last, c.record, revision)
	c.setResult(last)
	end := step{phaseEnd, "deleting the release's records", settling(removal.Purge), saved}
	if how.keepHistory {
		end = step{phaseEnd, "marking the release uninstalled", settling(removal.KeepHistory), saved}
	}
	return c.runSteps(ctx, pass,
		step{phaseBegin, "marking the release as being uninstalled", settling(removal.Begin), saved},
		step{phasePreHooks, "running the pre-delete hooks", how.around(removal.RunPreHooks), unsaved},
		step{phaseObjects, "deleting the objects", removal.Delete, saved},
		step{phasePostHooks, "running the post-delete hooks", how.around(removal.RunPostHooks), unsaved},
		step{phaseEnd, "dropping the pull secrets", c.dropPullSecrets(nil), unsaved},
		end,
	)
}
