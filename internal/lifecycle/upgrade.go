package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Upgrade changes an instance's chart or values.
func (s *Service) Upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*kdumgrv1.UpgradeResponse, error) {
	if req.GetValidateOnly() {
		planned, err := s.validateUpgrade(ctx, nil, req)
		return &kdumgrv1.UpgradeResponse{Changes: planned.Changes, Warnings: planned.Warnings}, err
	}
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, req, s.takingContent(req, s.placeUpgrade(req)))
	return &kdumgrv1.UpgradeResponse{Operation: op, Instance: instance}, err
}

func (s *Service) placeUpgrade(req *kdumgrv1.UpgradeRequest) placer {
	return func(ctx context.Context, view *catalog.View, target *kdu.Target) (chart catalog.Chart, err error) {
		if req.GetInstallIfAbsent() {
			*target, err = s.locateOrDefault(ctx, *target)
		} else {
			*target, _, err = s.locate(ctx, *target)
		}
		if err := cmp.Or(err, kdu.CheckEnum("values_policy", req.GetValuesPolicy())); err != nil {
			return chart, err
		}
		return findContent(ctx, view, req)
	}
}

func (s *Service) validateUpgrade(ctx context.Context, member *recordv1.Member, req *kdumgrv1.UpgradeRequest) (DryRunResult, error) {
	return s.validate(ctx, member, req, s.placeUpgrade(req), func(c *change) planner {
		if c.installs(req) {
			return c.planInstall(req)
		}
		return c.planUpgrade(req)
	})
}

func (s *Service) upgrade(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.UpgradeRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		if err := c.checkMember(); err != nil {
			return err
		}
		if c.installs(req) {
			return c.install(ctx, req)
		}
		var plan *connector.Plan
		err := c.deployOrUndo(ctx, func(ctx context.Context) (_ *connector.Plan, err error) {
			if plan, err = c.planUpgrade(req)(ctx); err == nil && c.sameAsDeployed(plan) {
				err = errUnchanged
			}
			return plan, err
		}, c.undoAs("upgrade", &recordv1.Pass{}))
		if errors.Is(err, errUnchanged) {
			err = c.keepDeployed(ctx, plan)
		}
		if err == nil {
			c.setLabels(req.GetLabels())
		}
		return err
	})
}

// installs reports whether an upgrade is to be an install. Once it has begun, it stays what it is.
func (c *change) installs(req *kdumgrv1.UpgradeRequest) bool {
	if c.journal.GetChange().GetPhase() < phaseBegin {
		c.journal.Installs = req.GetInstallIfAbsent() && req.GetExpectedRevision() == 0 && c.release.Absent()
	}
	return c.journal.GetInstalls()
}

func (c *change) planUpgrade(req *kdumgrv1.UpgradeRequest) planner {
	return func(ctx context.Context) (*connector.Plan, error) {
		base, err := c.base(req)
		if err != nil {
			return nil, err
		}
		wanted, err := c.wanted(ctx, req, recipeOf(c.record, base))
		if err != nil {
			return nil, err
		}
		wanted.Policy = req.GetValuesPolicy()
		return c.release.PlanUpgrade(ctx, wanted)
	}
}
