package catalog

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The calls in this file pass a repository's content on to the caller. They use only the credentials that the caller sends.

// streamedMessageBytes is the usual size of a message in these calls' streams.
const streamedMessageBytes = 256 << 10

func (c *Catalog) forOwnSources() *Scope {
	scope := c.For("")
	scope.ownSourcesOnly = true
	return scope
}

// ListCharts reads a repository's index again, and sends its charts. For a registry it only checks the login.
func (c *Catalog) ListCharts(ctx context.Context, req *kdumgrv1.ListChartsRequest, send func(*kdumgrv1.ListChartsResponse) error) error {
	address, err := parseRepositoryURL(req.GetRepositoryUrl(), req.GetCredentials())
	if err != nil {
		return kdu.InField("repository_url", err)
	}
	if err := remote.CheckCredentials("credentials", req.GetCredentials()); err != nil {
		return err
	}
	if address.IsOCI() {
		return kdu.InField("repository_url", c.client.ProbeRegistry(ctx, address))
	}
	scope := c.forOwnSources()
	index, err := c.indexes.refresh(ctx, scope.renderer, scope.spool, address, time.Now())
	scope.Close()
	if err != nil {
		return kdu.InField("repository_url", err)
	}

	message, size := &kdumgrv1.ListChartsResponse{}, 0
	for _, name := range slices.Sorted(maps.Keys(index.charts)) {
		for _, version := range index.charts[name] {
			entry := version.Item
			chart := &kdumgrv1.ListedChart{
				Name: name, Version: entry.Version, AppVersion: entry.AppVersion, Description: entry.Description,
				Keywords: entry.Keywords, Urls: entry.URLs, Digest: entry.Digest,
			}
			message.Charts, size = append(message.Charts, chart), size+proto.Size(chart)
			if size < streamedMessageBytes {
				continue
			}
			if err := send(message); err != nil {
				return err
			}
			message, size = &kdumgrv1.ListChartsResponse{}, 0
		}
	}
	return send(message)
}

// DownloadChart sends a chart's archive, and then its provenance file if the request asks for that.
func (c *Catalog) DownloadChart(ctx context.Context, req *kdumgrv1.DownloadChartRequest, send func(*kdumgrv1.DownloadChartResponse) error,
) error {
	if req.GetChart().GetRef() == "" {
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart.ref", "is required")
	}
	scope := c.forOwnSources()
	defer scope.Close()
	chart, err := scope.Chart(ctx, req.GetChart())
	if err != nil {
		return err
	}
	var provenance *kdu.Blob
	if req.GetIncludeProvenance() {
		provenance, err = chart.fetchProvenance(ctx, scope.spool)
		if err != nil {
			return err
		}
	}
	err = sendChunks(ctx, chart.Archive, func(chunk []byte) error { return send(&kdumgrv1.DownloadChartResponse{Chunk: chunk}) })
	if err != nil || provenance == nil {
		return err
	}
	return sendChunks(ctx, provenance, func(chunk []byte) error { return send(&kdumgrv1.DownloadChartResponse{ProvenanceChunk: chunk}) })
}

func sendChunks(ctx context.Context, blob *kdu.Blob, send func([]byte) error) error {
	content, err := blob.Open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	for {
		chunk := make([]byte, min(streamedMessageBytes, blob.Size+1))
		n, readErr := io.ReadFull(content, chunk)
		ended := errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF)
		if readErr != nil && !ended {
			return readErr
		}
		if err := send(chunk[:n]); err != nil || ended {
			return err
		}
	}
}
