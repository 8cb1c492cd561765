package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Heal puts back what was deleted or edited, and restarts workloads.
func (s *Service) Heal(ctx context.Context, req *kdumgrv1.HealRequest) (*kdumgrv1.HealResponse, error) {
	op, instance, err := s.submitTo(ctx, kdumgrv1.OperationKind_OPERATION_KIND_HEAL, req, checkNames("restart", req.GetRestart()))
	return &kdumgrv1.HealResponse{Operation: op, Instance: instance}, err
}

// A heal with nothing to do writes no revision: heals at intervals would push all others out of the history.
func (s *Service) heal(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.HealRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		err := c.deployOrUndo(ctx, func(ctx context.Context) (*connector.Plan, error) {
			base, err := c.deployed(req)
			if err != nil {
				return nil, err
			}
			pass := c.journal.GetChange()
			pass.Narrow, pass.Heals, pass.SkipHooks, pass.Restart = true, true, true, req.GetRestart()
			pass.Restores, pass.Recipe = base.Number, recipeOf(c.record, base)
			plan, err := c.release.PlanRestore(ctx, pass)
			if err == nil && plan.Idle() {
				err = cmp.Or(plan.WritePullSecrets(ctx), errUnchanged)
			}
			return plan, err
		}, func(context.Context) (string, error) { return "What was put back stays", errNoUndo })
		if left := c.journal.GetLeftovers(); len(left) > 0 {
			run.Warn("what a failed revision made is left in place: " + kdu.Enumerate(left, ", "))
		}
		if errors.Is(err, errUnchanged) {
			run.Record.GetOperation().Unchanged = true
			c.takeUp(c.release.Deployed())
			return nil
		}
		return err
	})
}
