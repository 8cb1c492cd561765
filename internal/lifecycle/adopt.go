package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Adopt records a release that another tool installed.
func (s *Service) Adopt(ctx context.Context, req *kdumgrv1.AdoptRequest) (*kdumgrv1.AdoptResponse, error) {
	op, instance, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_ADOPT, req, func(ctx context.Context, spec *operation.Spec) error {
		target, cluster, err := s.locate(ctx, spec.Target)
		if kdu.Is(err, kdu.InstanceNotFound) {
			target.Namespace, err = onlyNamespace(ctx, cluster, target)
		}
		if err := cmp.Or(err, kdu.CheckLabels(req.GetLabels()), connector.CheckPostRender(req.GetPostRender())); err != nil {
			return err
		}
		spec.Target = target
		view := s.catalog.For(target.Cluster)
		chart, err := findChart(ctx, view, req.GetChart())
		if err != nil {
			return err
		}
		return keepChart(ctx, view, chart, req.GetChart(), spec)
	})
	return &kdumgrv1.AdoptResponse{Operation: op, Instance: instance}, err
}

func onlyNamespace(ctx context.Context, cluster *connector.Cluster, target kdu.Target) (string, error) {
	switch namespaces, err := cluster.NamespacesWith(ctx, target.Name); {
	case err != nil:
		return "", err
	case len(namespaces) == 0:
		return "", kdu.Errorf(kdu.InstanceNotFound, "cluster %q has no release %q", target.Cluster, target.Name)
	case len(namespaces) > 1:
		return "", errWhichNamespace(target, namespaces)
	default:
		return namespaces[0], nil
	}
}

func (s *Service) adopt(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.AdoptRequest{}
	return s.change(ctx, run, req, func(ctx context.Context, c *change) error {
		base, err := c.base(req)
		if err != nil {
			return err
		}
		pass := c.journal.GetChange()
		pass.Recipe = revised(recipeOf(c.record, base), run.Record.GetChartDigest(), req.GetPostRender(), nil)
		archive, err := s.archiveOf(ctx, pass.GetRecipe())
		if err == nil {
			err = c.release.CheckAdoptable(ctx, archive)
		}
		if err != nil {
			return kdu.FromContextError(ctx, err, "comparing the chart with the release")
		}
		c.takeUp(base)
		c.setLabels(req.GetLabels())
		return c.saveInstance(ctx)
	})
}
