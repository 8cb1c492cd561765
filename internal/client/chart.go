package client

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxInlineBytes is the largest archive that travels inside a request. A larger archive is uploaded in chunks of this size.
const maxInlineBytes = 1 << 20

// SetArchive makes an archive the chart's source. It uploads the archive first if it is large.
func (c *Client) SetArchive(ctx context.Context, chart *kdumgrv1.Chart, archive []byte) error {
	if len(archive) <= maxInlineBytes {
		chart.Source = &kdumgrv1.Chart_Archive{Archive: archive}
		return nil
	}
	uploaded, err := c.Upload(ctx, archive)
	if err != nil {
		return err
	}
	chart.Source = &kdumgrv1.Chart_Digest{Digest: uploaded.GetDigest()}
	return nil
}

// Upload sends an archive to UploadChart.
func (c *Client) Upload(ctx context.Context, archive []byte) (*kdumgrv1.UploadChartResponse, error) {
	var resp *kdumgrv1.UploadChartResponse
	err := c.Retry(ctx, func(func()) error {
		stream, err := c.UploadChart(ctx)
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(archive, maxInlineBytes) {
			if stream.Send(&kdumgrv1.UploadChartRequest{Chunk: chunk}) != nil {
				// Send only reports that the stream has ended. CloseAndRecv returns the cause.
				break
			}
		}
		resp, err = stream.CloseAndRecv()
		return err
	})
	return resp, err
}

// Download returns a remote chart's archive and, if the request asks for it, its provenance file.
func (c *Client) Download(ctx context.Context, req *kdumgrv1.DownloadChartRequest) (archive, provenance []byte, _ error) {
	responses, err := receiveAll(ctx, c, c.DownloadChart, req)
	for _, resp := range responses {
		archive, provenance = append(archive, resp.GetChunk()...), append(provenance, resp.GetProvenanceChunk()...)
	}
	return archive, provenance, err
}

// Charts returns all that ListCharts streams, as one response.
func (c *Client) Charts(ctx context.Context, req *kdumgrv1.ListChartsRequest, _ ...grpc.CallOption) (*kdumgrv1.ListChartsResponse, error) {
	all := &kdumgrv1.ListChartsResponse{}
	responses, err := receiveAll(ctx, c, c.ListCharts, req)
	for _, resp := range responses {
		all.Charts = append(all.Charts, resp.GetCharts()...)
	}
	return all, err
}
