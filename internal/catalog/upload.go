package catalog

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// UploadChart stores the archive that a client streams. receive returns the stream's next message, or io.EOF at its end.
func (c *Catalog) UploadChart(ctx context.Context, receive func() (*kdumgrv1.UploadChartRequest, error),
) (*kdumgrv1.UploadChartResponse, error) {
	// An upload that waited for a file with a chunk in memory would keep that memory from the uploads that have a file.
	archive, discard, err := c.files.SpoolToFile(ctx, c.Limits.Archive.Reader(&uploadReader{receive: receive}, "the upload is larger than"))
	if err != nil {
		return nil, err
	}
	defer discard()
	scope := c.For("")
	defer scope.Close()
	described, err := scope.renderer.Describe(ctx, archive, false)
	if err != nil {
		return nil, kdu.InField("chunk", err)
	}
	if err := scope.StoreChart(ctx, archive); err != nil {
		return nil, err
	}
	return &kdumgrv1.UploadChartResponse{Digest: string(archive.Digest), Metadata: described.GetMetadata()}, nil
}

// uploadReader reads the chunks of an upload.
type uploadReader struct {
	receive func() (*kdumgrv1.UploadChartRequest, error)
	chunk   []byte
	err     error
}

func (r *uploadReader) Read(buffer []byte) (int, error) {
	for len(r.chunk) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		// The last chunk must not stay in memory while the next waits for its turn.
		r.chunk = nil
		var message *kdumgrv1.UploadChartRequest
		message, r.err = r.receive()
		r.chunk = message.GetChunk()
	}
	n := copy(buffer, r.chunk)
	r.chunk = r.chunk[n:]
	return n, nil
}
