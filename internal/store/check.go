package store

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// UpdateCheck calls mutate with the record of a cluster's last check, which has only the cluster's id if there is none. It stores
// the record together with the events that mutate returns. If another write comes first, mutate is called again.
func (s *Store) UpdateCheck(ctx context.Context, id kdu.ClusterID, mutate func(*recordv1.ClusterCheck) []*recordv1.Event) error {
	return s.update(ctx, checks, string(id), s.changeCheck(id, mutate))
}

// UpdateExistingCheck is UpdateCheck, but does nothing if the cluster has no record of a check.
func (s *Store) UpdateExistingCheck(ctx context.Context, id kdu.ClusterID, mutate func(*recordv1.ClusterCheck) []*recordv1.Event) error {
	return s.update(ctx, checks, string(id), func(stored document) (*document, error) {
		if !stored.exists() {
			return nil, nil
		}
		return s.changeCheck(id, mutate)(stored)
	})
}

func (s *Store) changeCheck(id kdu.ClusterID, mutate func(*recordv1.ClusterCheck) []*recordv1.Event) func(document) (*document, error) {
	return func(stored document) (*document, error) {
		rec := &recordv1.ClusterCheck{ClusterId: string(id)}
		if stored.exists() {
			if err := s.decodeInto(rec, stored, ignoringUnknown); err != nil {
				return nil, err
			}
		}
		reported := mutate(rec)
		doc, err := s.encode(string(id), nil, rec)
		if err != nil {
			return nil, err
		}
		return doc, doc.addEvents(reported)
	}
}

// Checks has the last check of each cluster that has had one.
type Checks map[kdu.ClusterID]*recordv1.ClusterCheck

// ChecksOf returns the last checks of the given clusters.
func (s *Store) ChecksOf(ctx context.Context, ids ...kdu.ClusterID) (Checks, error) {
	if len(ids) == 0 {
		return Checks{}, nil
	}
	return s.findChecks(ctx, query{Keys: slices.Compact(slices.Sorted(slices.Values(kdu.ConvertStrings[string](ids))))})
}

// AllChecks returns the last check of every cluster.
func (s *Store) AllChecks(ctx context.Context) (Checks, error) { return s.findChecks(ctx, query{}) }

func (s *Store) findChecks(ctx context.Context, q query) (Checks, error) {
	records, err := findAll[recordv1.ClusterCheck](ctx, s, checks, q)
	byCluster := Checks{}
	for _, rec := range records {
		byCluster[kdu.ClusterID(rec.GetClusterId())] = rec
	}
	return byCluster, err
}

// DeleteCheck deletes the record of a cluster's last check, if there is one.
func (s *Store) DeleteCheck(ctx context.Context, id kdu.ClusterID) error {
	return s.delete(ctx, checks, string(id))
}
