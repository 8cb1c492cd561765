package catalog

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Render renders a chart, and keeps nothing.
func (c *Catalog) Render(ctx context.Context, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	if req.GetValidate() && req.GetClusterId() == "" {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "cluster_id", "is required with validate")
	}
	view, err := c.Open(ctx, req.GetClusterId())
	if err := cmp.Or(err, kdu.CheckName(req.GetName()), kdu.CheckNamespace(req.GetNamespace()), connector.CheckPostRender(req.GetPostRender())); err != nil {
		return nil, err
	}
	if err := view.ResolveValues(ctx, req.GetValues()); err != nil {
		return nil, err
	}
	chart, err := view.Chart(ctx, req.GetChart())
	if err := cmp.Or(err, chart.CheckInstallable()); err != nil {
		return nil, err
	}
	template := view.Renderer.Template
	if req.GetValidate() {
		cluster, err := c.clusters.Cluster(ctx, view.Cluster)
		if err != nil {
			return nil, err
		}
		template = cluster.Template
	}
	rendered, err := template(ctx, chart.Archive, req)
	if err != nil {
		return nil, err
	}
	rendered.Warnings = append(view.Warnings, rendered.Warnings...)
	return rendered, nil
}
