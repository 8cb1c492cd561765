package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Install installs a chart as a new instance.
func (s *Service) Install(ctx context.Context, req *kdumgrv1.InstallRequest) (*kdumgrv1.InstallResponse, error) {
	target, err := kdu.ParseTarget(req)
	if err != nil {
		return nil, err
	}
	cluster, err := s.connector.Cluster(ctx, target.Cluster)
	if err != nil {
		return nil, err
	}
	if req.GetChart() == nil {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required")
	}
	chartName, err := checkContent(req)
	if err != nil {
		return nil, err
	}
	target.Namespace = cmp.Or(target.Namespace, cluster.DefaultNamespace())
	target.Name = cmp.Or(target.Name, kdu.GenerateName(chartName))

	done, err := s.submitContent(ctx, kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, target, req)
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.InstallResponse{Operation: done.GetOperation(), Instance: done.GetInstance()}, nil
}

func (s *Service) install(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.InstallRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		wanted, err := c.wanted(ctx, req)
		if err != nil {
			return err
		}
		plan, err := c.release.PlanInstall(ctx, wanted)
		if err != nil {
			return timedOut(err, "planning the install")
		}
		// Any record is of a release that has since been removed.
		c.record = &recordv1.Instance{}
		c.setLabels(req.GetLabels())
		return c.deployOrUndo(ctx, plan, c.undoInstall)
	})
}
