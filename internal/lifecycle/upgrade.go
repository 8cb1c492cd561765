package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Upgrade changes an instance's chart or values.
func (s *Service) Upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*kdumgrv1.UpgradeResponse, error) {
	target, _, err := s.locate(ctx, req)
	if err != nil {
		return nil, err
	}
	if err := kdu.CheckEnum("values_policy", req.GetValuesPolicy()); err != nil {
		return nil, err
	}
	if _, err := checkContent(req); err != nil {
		return nil, err
	}
	done, err := s.submitContent(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, target, req)
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.UpgradeResponse{Operation: done.GetOperation(), Instance: done.GetInstance()}, nil
}

func (s *Service) upgrade(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.UpgradeRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		base, err := c.release.Base()
		if err != nil {
			return err
		}
		if c.chart == "" {
			c.chart = chartOf(c.record, base)
		}
		wanted, err := c.wanted(ctx, req)
		if err != nil {
			return err
		}
		wanted.Policy = req.GetValuesPolicy()
		plan, err := c.release.PlanUpgrade(ctx, wanted)
		if err != nil {
			return timedOut(err, "planning the upgrade")
		}
		if err := c.deployOrUndo(ctx, plan, c.undoUpgrade); err != nil {
			return err
		}
		c.setLabels(req.GetLabels())
		return nil
	})
}
