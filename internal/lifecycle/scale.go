package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Scale sets a replica count in an instance's values.
func (s *Service) Scale(ctx context.Context, req *kdumgrv1.ScaleRequest) (*kdumgrv1.ScaleResponse, error) {
	var wrong error
	if req.Replicas == nil || req.GetReplicas() < 0 {
		wrong = kdu.FieldErrorf(kdu.InvalidArgument, "replicas", "is required, and must be 0 or more")
	}
	op, instance, err := s.submitTo(ctx, kdumgrv1.OperationKind_OPERATION_KIND_SCALE, req, cmp.Or(wrong, checkResource(req.GetResource())))
	return &kdumgrv1.ScaleResponse{Operation: op, Instance: instance}, err
}

func checkResource(resource string) error {
	const limit = 512
	if len(resource) > limit {
		return kdu.FieldErrorf(kdu.InvalidArgument, "resource", "has %d bytes, and the limit is %d", len(resource), limit)
	}
	return nil
}

func (s *Service) scale(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.ScaleRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		c.options.Description = cmp.Or(c.options.GetDescription(), fmt.Sprintf("%s to %d", strings.TrimSpace("Scaled "+req.GetResource()), req.GetReplicas()))
		return c.deployOrUndo(ctx, func(ctx context.Context) (*connector.Plan, error) {
			base, err := c.deployed(req)
			if err != nil {
				return nil, err
			}
			pass := c.journal.GetChange()
			pass.Narrow, pass.Recipe = true, recipeOf(c.record, base)
			archive, err := s.archiveOf(ctx, pass.GetRecipe())
			if err != nil {
				return nil, err
			}
			return c.release.PlanScale(ctx, archive, req.GetResource(), req.GetReplicas())
		}, c.undoAs("scaling", &recordv1.Pass{Narrow: true}))
	})
}

// GetScale returns a replica count in the deployed values.
func (s *Service) GetScale(ctx context.Context, req *kdumgrv1.GetScaleRequest) (*kdumgrv1.GetScaleResponse, error) {
	release, record, err := s.read(ctx, req)
	if err := cmp.Or(checkResource(req.GetResource()), err); err != nil {
		return nil, err
	}
	revision, err := release.Revision(0)
	if err != nil {
		return nil, err
	}
	archive, err := s.archiveOf(ctx, recipeOf(record, revision))
	if err != nil {
		return nil, err
	}
	key, count, err := release.ReplicaCount(ctx, revision, archive, req.GetResource())
	return &kdumgrv1.GetScaleResponse{Replicas: count, Key: key}, err
}
