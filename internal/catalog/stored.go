package catalog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
)

// StoreChart puts an archive that this scope has fetched into the file store, so that later requests can name it by its digest.
func (s *Scope) StoreChart(ctx context.Context, archive *kdu.Blob) error {
	hold := s.NewHold()
	if err := s.HoldChart(ctx, archive, hold); err != nil {
		hold.Drop(ctx)
		return err
	}
	return hold.Keep(ctx)
}

// HoldChart is like StoreChart for a request that may yet be refused. Requests for the same cluster may read the chart. So may
// the same caller, unless this scope has used a source that belongs to the cluster.
func (s *Scope) HoldChart(ctx context.Context, archive *kdu.Blob, hold *Hold) error {
	var readers []store.Reader
	if s.Cluster != "" {
		readers = append(readers, store.ClusterReader(s.Cluster))
	}
	if !s.usedClusterSource {
		readers = append(readers, store.CallerReader(kdu.CallerOf(ctx)))
	}
	held, err := s.store.HoldChart(ctx, archive.Digest, hold.name, readers, s.recently())
	if held {
		hold.add(archive.Digest)
	}
	if err != nil {
		return err
	}
	return s.files.PutChart(ctx, archive)
}

// recently returns the time since which a chart's use need not be noted again. Noting every use would cost a write for each request.
func (c *Catalog) recently() time.Time { return time.Now().Add(-c.SweepInterval()) }

// SweepInterval is how often to call SweepCharts: four times in each --chart-retention, and at least once an hour.
func (c *Catalog) SweepInterval() time.Duration {
	return min(cmp.Or(c.ChartRetention/4, time.Hour), time.Hour)
}

// SweepCharts removes the archives that dead servers have left and, with --chart-retention, those that nothing needs any more.
func (c *Catalog) SweepCharts(ctx context.Context) error {
	return c.store.SweepCharts(ctx, c.ChartRetention, c.files.RemoveChart)
}

// storedChart returns a stored archive if the caller or the cluster may read it. Knowing the digest is not
// enough: another tenant's chart gives the same ChartNotFound as a chart that was never stored.
func (s *Scope) storedChart(ctx context.Context, digest kdu.Digest) (*kdu.Blob, error) {
	readers, err := s.store.ChartReaders(ctx, digest)
	if err != nil {
		return nil, err
	}
	callerMayRead := slices.Contains(readers, store.CallerReader(kdu.CallerOf(ctx)))
	clusterMayRead := s.Cluster != "" && !s.ownSourcesOnly && slices.Contains(readers, store.ClusterReader(s.Cluster))
	if !callerMayRead && !clusterMayRead {
		return nil, kdu.Errorf(kdu.ChartNotFound, "no chart %s is stored for this caller or cluster: send it with UploadChart", digest)
	}
	if !callerMayRead {
		s.usedClusterSource = true
	}
	if s.ChartRetention > 0 {
		// A read goes on even if the store cannot be written.
		_ = s.store.NoteChartUse(ctx, digest, s.recently())
	}
	return s.files.Chart(ctx, digest)
}
