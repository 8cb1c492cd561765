package catalog

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// InspectChart describes a chart, and keeps it if the caller may.
func (c *Catalog) InspectChart(ctx context.Context, req *kdumgrv1.InspectChartRequest, keep bool) (*kdumgrv1.InspectChartResponse, error) {
	view, err := c.Open(ctx, req.GetClusterId())
	if err == nil {
		err = view.ResolveValues(ctx, req.GetValues())
	}
	if err != nil {
		return nil, err
	}
	chart, err := view.Chart(ctx, req.GetChart())
	if err != nil {
		return nil, err
	}
	described, err := view.Renderer.Describe(ctx, chart.Archive, req.GetIncludeCrds())
	if err != nil {
		return nil, err
	}
	images, warnings, err := view.Renderer.Images(ctx, chart.Archive, req.GetValues())
	if err != nil {
		// A chart that needs values is described all the same: the caller wants to learn which.
		if code := kdu.AsError(err).Reason.Code(); code != codes.InvalidArgument && code != codes.FailedPrecondition {
			return nil, err
		}
		warnings = []string{"its images are not known: " + kdu.Shorten(err.Error(), kdu.MaxMessageBytes)}
	}
	if keep {
		if _, err := view.StoreChart(ctx, chart.Archive); err != nil {
			return nil, err
		}
	}
	described.Digest, described.Images, described.Warnings = string(kdu.DigestOf(chart.Archive)), images, slices.Concat(view.Warnings, warnings)
	return described, nil
}
