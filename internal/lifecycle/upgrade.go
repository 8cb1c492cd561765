package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Upgrade changes an instance's chart or values.
func (s *Service) Upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (resp *kdumgrv1.UpgradeResponse, err error) {
	place := func(ctx context.Context, view *catalog.View, target *kdu.Target) (chart catalog.Chart, err error) {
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
	resp = &kdumgrv1.UpgradeResponse{}
	if !req.GetValidateOnly() {
		resp.Operation, resp.Instance, err = s.submitContent(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, req, place)
		return resp, err
	}
	resp.Changes, resp.Warnings, err = s.validate(ctx, req, place, func(c *change) planner {
		if c.installs(req) {
			return c.planInstall(req)
		}
		return c.planUpgrade(req)
	})
	return resp, err
}

func (s *Service) upgrade(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.UpgradeRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		if c.installs(req) {
			return c.install(ctx, req)
		}
		err := c.deployOrUndo(ctx, c.planUpgrade(req), c.undoAs("upgrade", &recordv1.Pass{}))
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
