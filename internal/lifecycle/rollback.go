package lifecycle

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Rollback deploys an earlier revision's content again.
func (s *Service) Rollback(ctx context.Context, req *kdumgrv1.RollbackRequest) (*kdumgrv1.RollbackResponse, error) {
	op, instance, err := s.submitTo(ctx, kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK, req, checkRevision(req.GetRevision()))
	return &kdumgrv1.RollbackResponse{Operation: op, Instance: instance}, err
}

func (s *Service) rollback(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.RollbackRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		return c.deployOrUndo(ctx, func(ctx context.Context) (*connector.Plan, error) {
			target, err := c.release.RollbackTarget(req.GetRevision())
			if err := cmp.Or(c.expect(req.GetExpectedRevision()), err); err != nil {
				return nil, err
			}
			pass := c.journal.GetChange()
			pass.Restores, pass.Recipe = target.Number, withLoginsOf(recipeOf(c.record, c.release.Deployed()), recipeOf(c.record, target))
			return c.release.PlanRestore(ctx, pass)
		}, c.undoAs("rollback", &recordv1.Pass{SkipHooks: true}))
	})
}

// withLoginsOf returns an old recipe with the present passwords, as its own may have been revoked.
func withLoginsOf(present, old *recordv1.Recipe) *recordv1.Recipe {
	recipe := proto.CloneOf(old)
	for i, login := range recipe.GetRegistryCredentials() {
		for _, newer := range present.GetRegistryCredentials() {
			if newer.GetSecretName() == login.GetSecretName() && newer.GetServer() == login.GetServer() {
				recipe.RegistryCredentials[i] = newer
			}
		}
	}
	return recipe
}
