package lifecycle

import (
	"context"
	"fmt"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Scale sets a replica count in an instance's values. It finds the instance and has the request accepted
// as an operation, which then runs change.scale.
func (s *Service) Scale(ctx context.Context, req *kdumgrv1.ScaleRequest) (*kdumgrv1.ScaleResponse, error) {
	if req.GetValidateOnly() {
		result, err := dryRun(ctx, s, req, nil, s.resolveScale, previewDeployment((*change).planScale))
		return &kdumgrv1.ScaleResponse{Changes: result.Changes, Warnings: result.Warnings}, err
	}
	op, instance, err := submit(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_SCALE, req, s.resolveScale)
	return &kdumgrv1.ScaleResponse{Operation: op, Instance: instance}, err
}

func (s *Service) resolveScale(ctx context.Context, req *kdumgrv1.ScaleRequest, target kdu.Target) (resolved, error) {
	if req.Replicas == nil || req.GetReplicas() < 0 {
		return resolved{}, kdu.FieldErrorf(kdu.InvalidArgument, "replicas", "is required, and must be 0 or more")
	}
	if err := checkResource(req.GetResource()); err != nil {
		return resolved{}, err
	}
	return s.resolveInstance(ctx, req, target)
}

// scale is the operation: plan or resume, deploy, and roll back on failure.
func (c *change) scale(ctx context.Context, req *kdumgrv1.ScaleRequest) error {
	if c.options.GetDescription() == "" {
		c.options.Description = fmt.Sprintf("%s to %d", strings.TrimSpace("Scaled "+req.GetResource()), req.GetReplicas())
	}
	plan, err := c.planOrResume(ctx, c.forward(), func() (*connector.DeployPlan, error) { return c.planScale(ctx, req) })
	if err != nil {
		return c.undo(ctx, err, c.undoScale)
	}
	if err := c.deploy(ctx, c.forward(), plan); err != nil {
		return c.undo(ctx, err, c.undoScale)
	}
	return nil
}

func (c *change) planScale(ctx context.Context, req *kdumgrv1.ScaleRequest) (*connector.DeployPlan, error) {
	base, err := c.deployedBaseRevision(req)
	if err != nil {
		return nil, err
	}
	p := c.forward()
	p.Narrow = true
	p.Recipe = inputsOf(c.instanceRecord, base)
	archive, err := c.chartArchive(ctx, p.GetRecipe())
	if err != nil {
		return nil, err
	}
	return c.release.Planner().Scale(ctx, archive, req.GetResource(), req.GetReplicas(), c.spec(p))
}

// GetScale returns a replica count from the deployed values.
func (s *Service) GetScale(ctx context.Context, req *kdumgrv1.GetScaleRequest) (*kdumgrv1.GetScaleResponse, error) {
	if err := checkResource(req.GetResource()); err != nil {
		return nil, err
	}
	history, record, err := s.readHistory(ctx, req)
	if err != nil {
		return nil, err
	}
	revision, err := history.Revision(0)
	if err != nil {
		return nil, err
	}
	archive, err := s.chartArchive(ctx, inputsOf(record, revision))
	if err != nil {
		return nil, err
	}
	key, count, err := history.ReplicaCount(ctx, revision, archive, req.GetResource())
	return &kdumgrv1.GetScaleResponse{Replicas: count, Key: key}, err
}

func checkResource(resource string) error {
	const limit = 512
	if len(resource) > limit {
		return kdu.FieldErrorf(kdu.InvalidArgument, "resource", "has %d bytes, and the limit is %d", len(resource), limit)
	}
	return nil
}
