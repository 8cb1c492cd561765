package remote

import (
	"context"
	"encoding/json"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The media types that `helm push` writes.
const (
	configMediaType = "application/vnd.cncf.helm.config.v1+json"
	chartMediaType  = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	// legacyChartMediaType is from Helm before 3.7.
	legacyChartMediaType = "application/tar+gzip"
	provenanceMediaType  = "application/vnd.cncf.helm.chart.provenance.v1.prov"
)

// maxIndexEntries is how many manifests are read in search of the chart behind one index, nested indexes included.
const maxIndexEntries = 32

// ociManifest is an image manifest, which has layers, or an index, which lists other manifests.
type ociManifest struct {
	Layers    []ocispec.Descriptor `json:"layers"`
	Manifests []ocispec.Descriptor `json:"manifests"`
}

func (m ociManifest) findLayer(mediaTypes ...string) (ocispec.Descriptor, bool) {
	for _, layer := range m.Layers {
		if slices.Contains(mediaTypes, layer.MediaType) && layer.Digest.Validate() == nil {
			return layer, true
		}
	}
	return ocispec.Descriptor{}, false
}

func (m ociManifest) chartLayer() (ocispec.Descriptor, bool) {
	return m.findLayer(chartMediaType, legacyChartMediaType)
}

// entries returns the digests that an index lists. Those that are more likely a chart than an image come first.
func (m ociManifest) entries() []string {
	var charts, others, images []string
	for _, entry := range m.Manifests {
		switch {
		case entry.Digest.Validate() != nil:
			// The registry would take such text for a tag.
		case entry.ArtifactType == configMediaType:
			charts = append(charts, entry.Digest.String())
		case entry.Platform == nil:
			others = append(others, entry.Digest.String())
		default:
			images = append(images, entry.Digest.String())
		}
	}
	return slices.Concat(charts, others, images)
}

// findChartManifest returns the manifest of the chart that a tag or a digest names, directly or through an index.
func (r ociRepository) findChartManifest(ctx context.Context, reference string) (ociManifest, error) {
	manifest, err := r.fetchManifest(ctx, reference)
	if err != nil {
		return ociManifest{}, err
	}
	var unread []string
	for read := 0; ; read++ {
		if _, found := manifest.chartLayer(); found {
			return manifest, nil
		}
		unread = append(unread, manifest.entries()...)
		if len(unread) == 0 {
			return ociManifest{}, kdu.Errorf(kdu.InvalidChart, "%s is not a Helm chart: it may be a container image", r.address)
		}
		if read == maxIndexEntries {
			return ociManifest{}, kdu.Errorf(kdu.LimitExceeded,
				"%s is an index with no chart among %d of its manifests: end the reference with @ and the digest of the chart's manifest",
				r.address, maxIndexEntries)
		}
		manifest, err = r.fetchManifest(ctx, unread[0])
		// A mirror may hold only some of an index's manifests.
		if err != nil && !kdu.Is(err, kdu.VersionNotFound) {
			return ociManifest{}, err
		}
		unread = unread[1:min(len(unread), maxIndexEntries+1)]
	}
}

func (r ociRepository) fetchManifest(ctx context.Context, reference string) (ociManifest, error) {
	var text []byte
	err := r.client.withRetry(ctx, r.address, kdu.VersionNotFound, func(ctx context.Context) (err error) {
		_, text, err = oras.FetchBytes(ctx, r.oras, reference, oras.DefaultFetchBytesOptions)
		return err
	})
	if err != nil {
		return ociManifest{}, err
	}
	var manifest ociManifest
	// Text that is not a manifest has no chart layer, which the caller reports.
	_ = json.Unmarshal(text, &manifest)
	return manifest, nil
}
