package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Install installs a chart as a new instance.
func (s *Service) Install(ctx context.Context, req *kdumgrv1.InstallRequest) (*kdumgrv1.InstallResponse, error) {
	place := func(ctx context.Context, view *catalog.View, target *kdu.Target) (catalog.Chart, error) {
		cluster, err := s.connector.Cluster(ctx, target.Cluster)
		if err != nil {
			return catalog.Chart{}, err
		}
		if req.GetChart() == nil {
			return catalog.Chart{}, errNoChart
		}
		chart, err := findContent(ctx, view, req)
		target.Namespace = cmp.Or(target.Namespace, cluster.DefaultNamespace())
		target.Name = cmp.Or(target.Name, kdu.GenerateName(chart.Reference))
		return chart, err
	}
	if req.GetValidateOnly() {
		planned, err := s.validate(ctx, nil, req, place, func(c *change) planner { return c.planInstall(req) })
		return &kdumgrv1.InstallResponse{Changes: planned.Changes, Warnings: planned.Warnings}, err
	}
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, req, s.takingContent(req, place))
	return &kdumgrv1.InstallResponse{Operation: op, Instance: instance}, err
}

var errNoChart = kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required to install")

func (s *Service) install(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.InstallRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error { return c.install(ctx, req) })
}

func (c *change) install(ctx context.Context, req contentRequest) error {
	// Any record is of a release that has since been removed, or is this install's. Its recipes stay
	// for as long as their revisions do.
	c.record.Instance = nil
	c.setLabels(req.GetLabels())
	return c.deployOrUndo(ctx, c.planInstall(req), c.undoInstall)
}

func (c *change) planInstall(req contentRequest) planner {
	return func(ctx context.Context) (*connector.Plan, error) {
		wanted, err := c.wanted(ctx, req, nil)
		if err != nil {
			return nil, err
		}
		if wanted.Archive == nil {
			return nil, errNoChart
		}
		return c.release.PlanInstall(ctx, wanted)
	}
}
