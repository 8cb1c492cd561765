package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Install installs a chart as a new instance.
func (s *Service) Install(ctx context.Context, req *kdumgrv1.InstallRequest) (*kdumgrv1.InstallResponse, error) {
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, req, func(ctx context.Context, spec *operation.Spec) error {
		cluster, err := s.connector.Cluster(ctx, spec.Target.Cluster)
		if err != nil {
			return err
		}
		if req.GetChart() == nil {
			return kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required")
		}
		reference, err := s.takeContent(ctx, req, spec)
		spec.Target.Namespace = cmp.Or(spec.Target.Namespace, cluster.DefaultNamespace())
		spec.Target.Name = cmp.Or(spec.Target.Name, kdu.GenerateName(reference))
		return err
	})
	return &kdumgrv1.InstallResponse{Operation: op, Instance: instance}, err
}

func (s *Service) install(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.InstallRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		// Any record is of a release that has since been removed, or is this install's.
		c.record = &recordv1.Instance{}
		c.setLabels(req.GetLabels())
		return c.deployOrUndo(ctx, func(ctx context.Context) (*connector.Plan, error) {
			wanted, err := c.wanted(ctx, req, nil)
			if err != nil {
				return nil, err
			}
			return c.release.PlanInstall(ctx, wanted)
		}, c.undoInstall)
	})
}
