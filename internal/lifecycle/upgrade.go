package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Upgrade changes an instance's chart or values.
func (s *Service) Upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*kdumgrv1.UpgradeResponse, error) {
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, req, func(ctx context.Context, spec *operation.Spec) (err error) {
		spec.Target, _, err = s.locate(ctx, spec.Target)
		if err := cmp.Or(err, kdu.CheckEnum("values_policy", req.GetValuesPolicy()), checkExpected(req.GetExpectedRevision())); err != nil {
			return err
		}
		_, err = s.takeContent(ctx, req, spec)
		return err
	})
	return &kdumgrv1.UpgradeResponse{Operation: op, Instance: instance}, err
}

func (s *Service) upgrade(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.UpgradeRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		err := c.deployOrUndo(ctx, func(ctx context.Context) (*connector.Plan, error) {
			base, err := c.release.Base()
			if err := cmp.Or(err, c.expect(req.GetExpectedRevision())); err != nil {
				return nil, err
			}
			wanted, err := c.wanted(ctx, req, recipeOf(c.record, base))
			if err != nil {
				return nil, err
			}
			wanted.Policy = req.GetValuesPolicy()
			return c.release.PlanUpgrade(ctx, wanted)
		}, c.undoUpgrade)
		if err == nil {
			c.setLabels(req.GetLabels())
		}
		return err
	})
}
