package kdu

import (
	"bytes"
	"context"
	"io"
	"slices"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Blob is a chart archive or another file that may be too large to keep in memory. It can be read any number of times.
type Blob struct {
	Digest Digest
	Size   Bytes
	// Open starts to read the content. The reader fails, instead of ending, if the content does not have the digest.
	Open func(context.Context) (io.ReadCloser, error)
}

// BlobOf returns the blob for content that is in memory already.
func BlobOf(content []byte) *Blob {
	open := func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	return &Blob{Digest: DigestOf(content), Size: Bytes(len(content)), Open: open}
}

// ReadAll returns the content. The caller must have reserved the memory for it.
func (b *Blob) ReadAll(ctx context.Context) ([]byte, error) {
	reader, err := b.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	content := bytes.NewBuffer(make([]byte, 0, b.Size+bytes.MinRead))
	_, err = content.ReadFrom(reader)
	return content.Bytes(), err
}

// ChartsOfStack returns the digests by which a request names its charts, each of them once.
func ChartsOfStack(req *kdumgrv1.ApplyStackRequest) []string {
	digests := []string{req.GetInit().GetChart().GetDigest()}
	for _, app := range req.GetApps() {
		digests = append(digests, app.GetChart().GetDigest())
	}
	slices.Sort(digests)
	return slices.DeleteFunc(slices.Compact(digests), func(digest string) bool { return digest == "" })
}
