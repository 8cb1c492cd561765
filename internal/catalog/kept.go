package catalog

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
)

// StoreChart puts a chart that this view has found into the file store, for later calls to name by its
// digest: those for the same cluster and, unless it is private to that, those of the same caller.
func (v *View) StoreChart(ctx context.Context, archive []byte) (kdu.Digest, error) {
	digest, err := v.files.PutChart(ctx, archive)
	if err != nil {
		return "", err
	}
	var readers []store.Reader
	if v.Cluster != "" {
		readers = append(readers, store.ClusterReader(v.Cluster))
	}
	if !v.private {
		readers = append(readers, store.CallerReader(kdu.CallerOf(ctx)))
	}
	return digest, v.store.AddChartReaders(ctx, digest, readers)
}

// kept returns an archive that the view may read. Knowing a digest is not enough, so another
// tenant's chart is ChartNotFound like one that was never kept.
func (v *View) kept(ctx context.Context, digest kdu.Digest) ([]byte, error) {
	readers, err := v.store.ChartReaders(ctx, digest)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(readers, store.CallerReader(kdu.CallerOf(ctx))):
	case v.Cluster != "" && slices.Contains(readers, store.ClusterReader(v.Cluster)):
		v.private = true
	default:
		return nil, kdu.Errorf(kdu.ChartNotFound, "no chart %s is kept for this caller or cluster: send it with UploadChart", digest)
	}
	return v.files.Chart(ctx, digest)
}
