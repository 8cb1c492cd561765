package catalog

import (
	"context"
	"errors"
	"io"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// UploadChart stores the archive that a client streams. receive returns the stream's next message, or io.EOF at its end.
func (c *Catalog) UploadChart(ctx context.Context, receive func() (*kdumgrv1.UploadChartRequest, error),
) (*kdumgrv1.UploadChartResponse, error) {
	archive, err := c.receiveArchive(receive)
	if err != nil {
		return nil, err
	}
	scope := c.For("")
	described, err := scope.renderer.Describe(ctx, archive, false)
	if err != nil {
		return nil, kdu.InField("chunk", err)
	}
	digest, err := scope.StoreChart(ctx, archive)
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.UploadChartResponse{Digest: string(digest), Metadata: described.GetMetadata()}, nil
}

func (c *Catalog) receiveArchive(receive func() (*kdumgrv1.UploadChartRequest, error)) ([]byte, error) {
	var archive []byte
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return archive, nil
		}
		if err != nil {
			return nil, err
		}
		archive = append(archive, message.GetChunk()...)
		if kdu.Bytes(len(archive)) > c.Limits.Archive.Max {
			return nil, c.Limits.Archive.Exceeded("the upload is larger than")
		}
	}
}
