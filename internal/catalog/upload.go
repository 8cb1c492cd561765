package catalog

import (
	"context"
	"errors"
	"io"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// UploadChart keeps the archive that next gives piece by piece, until it returns io.EOF.
func (c *Catalog) UploadChart(ctx context.Context, next func() (*kdumgrv1.UploadChartRequest, error)) (*kdumgrv1.UploadChartResponse, error) {
	var archive []byte
	for piece, err := next(); !errors.Is(err, io.EOF); piece, err = next() {
		if err != nil {
			return nil, err
		}
		if archive = append(archive, piece.GetChunk()...); kdu.Bytes(len(archive)) > c.Limits.Archive.Max {
			return nil, c.Limits.Archive.Exceeded("the upload is larger than")
		}
	}
	view := c.For("")
	described, err := view.Renderer.Describe(ctx, archive, false)
	if err != nil {
		return nil, kdu.InField("chunk", err)
	}
	digest, err := view.StoreChart(ctx, archive)
	return &kdumgrv1.UploadChartResponse{Digest: string(digest), Metadata: described.GetMetadata()}, err
}
