package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Adopt makes an instance of a release that another tool installed. It resolves the request and has it
// accepted as an operation, which then runs change.adopt.
func (s *Service) Adopt(ctx context.Context, req *kdumgrv1.AdoptRequest) (*kdumgrv1.AdoptResponse, error) {
	op, instance, err := submit(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_ADOPT, req, s.resolveAdopt)
	return &kdumgrv1.AdoptResponse{Operation: op, Instance: instance}, err
}

// resolveAdopt finds the release's namespace, and downloads the chart if the request names one.
func (s *Service) resolveAdopt(ctx context.Context, req *kdumgrv1.AdoptRequest, target kdu.Target) (resolved, error) {
	target, cluster, err := s.locate(ctx, target, kdu.CredentialsOf(req))
	if kdu.Is(err, kdu.InstanceNotFound) {
		target.Namespace, err = onlyNamespaceWith(ctx, cluster, target)
	}
	if err != nil {
		return resolved{}, err
	}
	if err := kdu.CheckLabels(req.GetLabels()); err != nil {
		return resolved{}, err
	}
	if err := connector.CheckPostRender(req.GetPostRender()); err != nil {
		return resolved{}, err
	}
	return resolveChart(ctx, s.catalog.ForCredentials(target.Cluster, kdu.CredentialsOf(req)), req.GetChart(), target)
}

// adopt is the operation: check that the chart is the release's, and save the instance's record. It
// writes nothing to the cluster, so there is nothing to undo.
func (c *change) adopt(ctx context.Context, req *kdumgrv1.AdoptRequest) error {
	base, err := c.baseRevision(req)
	if err != nil {
		return err
	}
	p := c.forward()
	p.Recipe = withOverrides(inputsOf(c.instanceRecord, base), c.chart, req.GetPostRender(), nil)
	archive, err := c.chartArchive(ctx, p.GetRecipe())
	if err != nil {
		return kdu.FromContextError(ctx, err, "reading the chart")
	}
	err = c.retryStore(ctx, func(ctx context.Context) error { return c.release.Planner().CheckAdoptable(ctx, archive, c.spec(p)) })
	if err != nil {
		return kdu.FromContextError(ctx, err, "comparing the chart with the release")
	}
	p.useExistingRevision(base)
	c.setLabels(req.GetLabels())
	return c.saveInstance(ctx)
}

// onlyNamespaceWith returns the one namespace that has a release with the target's name.
func onlyNamespaceWith(ctx context.Context, cluster *connector.Cluster, target kdu.Target) (string, error) {
	namespaces, err := cluster.NamespacesWith(ctx, target.Name)
	switch {
	case err != nil:
		return "", err
	case len(namespaces) == 0:
		return "", kdu.Errorf(kdu.InstanceNotFound, "cluster %q has no release %q", target.Cluster, target.Name)
	case len(namespaces) > 1:
		return "", errNamespaceRequired(target, namespaces)
	}
	return namespaces[0], nil
}
