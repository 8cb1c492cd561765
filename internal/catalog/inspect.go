package catalog

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// InspectChart describes a chart. If storeChart is set, which depends on the caller's role, it also stores the chart.
func (c *Catalog) InspectChart(ctx context.Context, req *kdumgrv1.InspectChartRequest, storeChart bool,
) (*kdumgrv1.InspectChartResponse, error) {
	scope, err := c.Open(ctx, req.GetClusterId())
	if err != nil {
		return nil, err
	}
	defer scope.Close()
	if err := scope.ResolveValues(ctx, req.GetValues()); err != nil {
		return nil, err
	}
	chart, err := scope.Chart(ctx, req.GetChart())
	if err != nil {
		return nil, err
	}
	resp, err := scope.renderer.Describe(ctx, chart.Archive, req.GetIncludeCrds())
	if err != nil {
		return nil, err
	}
	images, warnings, err := scope.renderer.Images(ctx, chart.Archive, req.GetValues())
	if err != nil {
		if code := kdu.AsError(err).Reason.Code(); code != codes.InvalidArgument && code != codes.FailedPrecondition {
			return nil, err
		}
		// A chart that does not render without more values is still described, so that the caller can learn which values it needs.
		warnings = []string{"the chart's images are not known: " + kdu.Shorten(err.Error(), kdu.MaxMessageBytes)}
	}
	if storeChart {
		if err := scope.StoreChart(ctx, chart.Archive); err != nil {
			return nil, err
		}
	}
	resp.Digest = string(chart.Archive.Digest)
	resp.Images = images
	resp.Warnings = slices.Concat(scope.Warnings, warnings)
	return resp, nil
}
