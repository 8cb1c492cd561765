package catalog

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
)

// StoreChart puts an archive that this scope has fetched into the file store, so that later requests can name
// it by its digest. Requests for the same cluster may then read the chart. So may the same caller, unless
// this scope has used a source that belongs to the cluster.
func (s *Scope) StoreChart(ctx context.Context, archive []byte) (kdu.Digest, error) {
	digest, err := s.files.PutChart(ctx, archive)
	if err != nil {
		return "", err
	}
	var readers []store.Reader
	if s.Cluster != "" {
		readers = append(readers, store.ClusterReader(s.Cluster))
	}
	if !s.usedClusterSource {
		readers = append(readers, store.CallerReader(kdu.CallerOf(ctx)))
	}
	return digest, s.store.AddChartReaders(ctx, digest, readers)
}

// storedChart returns a stored archive if the caller or the cluster may read it. Knowing the digest is not
// enough: another tenant's chart gives the same ChartNotFound as a chart that was never stored.
func (s *Scope) storedChart(ctx context.Context, digest kdu.Digest) ([]byte, error) {
	readers, err := s.store.ChartReaders(ctx, digest)
	if err != nil {
		return nil, err
	}
	callerMayRead := slices.Contains(readers, store.CallerReader(kdu.CallerOf(ctx)))
	clusterMayRead := s.Cluster != "" && slices.Contains(readers, store.ClusterReader(s.Cluster))
	if !callerMayRead && !clusterMayRead {
		return nil, kdu.Errorf(kdu.ChartNotFound, "no chart %s is stored for this caller or cluster: send it with UploadChart", digest)
	}
	if !callerMayRead {
		s.usedClusterSource = true
	}
	return s.files.Chart(ctx, digest)
}
