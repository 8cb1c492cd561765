package catalog

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Render renders a chart as `helm template` does. It stores nothing. isViewer is whether the caller may use the
// repositories that others have added, and the file store.
func (c *Catalog) Render(ctx context.Context, req *kdumgrv1.RenderRequest, isViewer bool) (*kdumgrv1.RenderResponse, error) {
	if req.GetValidate() && req.GetClusterId() == "" {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "cluster_id", "is required with validate")
	}
	scope, err := c.Open(ctx, req.GetClusterId())
	if err != nil {
		return nil, err
	}
	defer scope.Close()
	scope.ownSourcesOnly = !isViewer || kdu.CredentialsOf(req) != kdu.ClusterCredentials
	if err := kdu.CheckName(req.GetName()); err != nil {
		return nil, err
	}
	if err := kdu.CheckNamespace(req.GetNamespace()); err != nil {
		return nil, err
	}
	if err := kdu.HelmVersion(req.GetHelmVersion()).Check("helm_version"); err != nil {
		return nil, err
	}
	if err := connector.CheckPostRender(req.GetPostRender()); err != nil {
		return nil, err
	}
	if err := scope.ResolveValues(ctx, req.GetValues()); err != nil {
		return nil, err
	}
	chart, err := scope.Chart(ctx, req.GetChart())
	if err != nil {
		return nil, err
	}
	if err := chart.CheckInstallable(); err != nil {
		return nil, err
	}
	template := scope.renderer.Template
	if req.GetValidate() {
		cluster, err := c.clusters.Cluster(ctx, scope.Cluster, kdu.CredentialsOf(req))
		if err != nil {
			return nil, err
		}
		template = cluster.Template
	}
	rendered, err := template(ctx, chart.Archive, req)
	if err != nil {
		return nil, err
	}
	rendered.Warnings = append(scope.Warnings, rendered.Warnings...)
	return rendered, nil
}
