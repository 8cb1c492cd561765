package lifecycle

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Rollback deploys an earlier revision's content again. It finds the instance and has the request
// accepted as an operation, which then runs change.rollback.
func (s *Service) Rollback(ctx context.Context, req *kdumgrv1.RollbackRequest) (*kdumgrv1.RollbackResponse, error) {
	if req.GetValidateOnly() {
		result, err := dryRun(ctx, s, req, nil, s.resolveRollback, previewDeployment((*change).planRollback))
		return &kdumgrv1.RollbackResponse{Changes: result.Changes, Warnings: result.Warnings}, err
	}
	op, instance, err := submit(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK, req, s.resolveRollback)
	return &kdumgrv1.RollbackResponse{Operation: op, Instance: instance}, err
}

func (s *Service) resolveRollback(ctx context.Context, req *kdumgrv1.RollbackRequest, target kdu.Target) (resolved, error) {
	if err := checkRevision(req.GetRevision()); err != nil {
		return resolved{}, err
	}
	return s.resolveInstance(ctx, req, target)
}

// rollback is the operation: plan or resume, deploy, and go back to the deployed revision on failure.
func (c *change) rollback(ctx context.Context, req *kdumgrv1.RollbackRequest) error {
	plan, err := c.planOrResume(ctx, c.forward(), func() (*connector.DeployPlan, error) { return c.planRollback(ctx, req) })
	if err != nil {
		return c.undo(ctx, err, c.undoRollback)
	}
	if err := c.deploy(ctx, c.forward(), plan); err != nil {
		return c.undo(ctx, err, c.undoRollback)
	}
	return nil
}

func (c *change) planRollback(ctx context.Context, req *kdumgrv1.RollbackRequest) (*connector.DeployPlan, error) {
	if err := c.checkExpectedRevision(req); err != nil {
		return nil, err
	}
	number := req.GetRevision()
	if number == 0 && req.GetPrevious() {
		number = c.release.Newest().Number - 1
	}
	// A release with one revision has no previous one, and no earlier good one either.
	revision, err := c.release.Planner().RollbackTarget(number)
	if err != nil {
		return nil, err
	}
	p := c.forward()
	p.Restores = revision.Number
	p.Recipe = withCurrentPasswords(inputsOf(c.instanceRecord, revision), inputsOf(c.instanceRecord, c.release.Deployed()))
	return c.release.Planner().Rollback(ctx, revision.Number, c.spec(p))
}

// withCurrentPasswords returns a copy of an old revision's inputs with the current password for each
// registry, because the old password may have been revoked.
func withCurrentPasswords(old, current *revisionInputs) *revisionInputs {
	inputs := proto.CloneOf(old)
	for i, credential := range inputs.GetRegistryCredentials() {
		for _, newer := range current.GetRegistryCredentials() {
			if newer.GetSecretName() == credential.GetSecretName() && newer.GetServer() == credential.GetServer() {
				inputs.RegistryCredentials[i] = newer
			}
		}
	}
	return inputs
}
