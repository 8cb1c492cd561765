package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Heal restores objects that were deleted or edited, and restarts workloads. It finds the instance and
// has the request accepted as an operation, which then runs change.heal.
func (s *Service) Heal(ctx context.Context, req *kdumgrv1.HealRequest) (*kdumgrv1.HealResponse, error) {
	if req.GetValidateOnly() {
		result, err := dryRun(ctx, s, req, nil, s.resolveHeal, (*change).previewHeal)
		return &kdumgrv1.HealResponse{Changes: result.Changes, Warnings: result.Warnings}, err
	}
	op, instance, err := submit(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_HEAL, req, s.resolveHeal)
	return &kdumgrv1.HealResponse{Operation: op, Instance: instance}, err
}

func (s *Service) resolveHeal(ctx context.Context, req *kdumgrv1.HealRequest, target kdu.Target) (resolved, error) {
	if err := checkNames("restart", req.GetRestart()); err != nil {
		return resolved{}, err
	}
	return s.resolveInstance(ctx, req, target)
}

// heal is the operation: plan or resume, and deploy. A heal that fails is only marked as failed.
func (c *change) heal(ctx context.Context, req *kdumgrv1.HealRequest) error {
	defer c.warnOfLeftovers()
	plan, err := c.planOrResume(ctx, c.forward(), func() (*connector.DeployPlan, error) { return c.planHeal(ctx, req) })
	if err != nil {
		return c.undo(ctx, err, undoHeal)
	}
	if !c.forward().revisionWritten() && plan.IsNoop() {
		// Write no revision, or regular heals would push all other revisions out of the history.
		if err := plan.WritePullSecrets(ctx); err != nil {
			return c.undo(ctx, kdu.FromContextError(ctx, err, "writing the pull secrets"), undoHeal)
		}
		c.markUnchanged()
		return nil
	}
	if err := c.deploy(ctx, c.forward(), plan); err != nil {
		return c.undo(ctx, err, undoHeal)
	}
	return nil
}

// previewHeal is heal's dry run.
func (c *change) previewHeal(ctx context.Context, req *kdumgrv1.HealRequest) (DryRunResult, error) {
	plan, err := c.planHeal(ctx, req)
	if err != nil {
		return DryRunResult{}, err
	}
	preview := plan.DryRun
	if plan.IsNoop() {
		preview = plan.DryRunWithoutRevision
	}
	changes, err := preview(ctx, req.GetRevealSecrets())
	c.saveResult(c.forward(), plan.Result())
	c.warnOfLeftovers()
	return DryRunResult{Changes: changes}, err
}

// planHeal plans a rollback to the deployed revision that has no hooks, and applies only what differs.
func (c *change) planHeal(ctx context.Context, req *kdumgrv1.HealRequest) (*connector.DeployPlan, error) {
	base, err := c.deployedBaseRevision(req)
	if err != nil {
		return nil, err
	}
	p := c.forward()
	p.Narrow, p.Heals, p.SkipHooks = true, true, true
	p.Restart = req.GetRestart()
	p.Restores = base.Number
	p.Recipe = inputsOf(c.instanceRecord, base)
	return c.release.Planner().Rollback(ctx, base.Number, c.spec(p))
}

func (c *change) warnOfLeftovers() {
	if left := c.journal.GetLeftovers(); len(left) > 0 {
		c.release.Reporter.Warn("these objects of a failed revision are left in place: " + kdu.Enumerate(left, ", "))
	}
}
