package store

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// UpdateCluster stores the record that change returns. change gets the stored record, or nil, and returns nil to write
// nothing. If another write comes first, change is called again.
func (s *Store) UpdateCluster(ctx context.Context, id kdu.ClusterID, change func(*recordv1.Cluster) (*recordv1.Cluster, error)) error {
	return s.update(ctx, clusters, string(id), func(stored document) (*document, error) {
		var rec *recordv1.Cluster
		if stored.exists() {
			rec = &recordv1.Cluster{}
			if err := s.decodeInto(rec, stored, ignoringUnknown); err != nil {
				return nil, err
			}
		}
		rec, err := change(rec)
		if err != nil || rec == nil {
			return nil, err
		}
		return s.encode(string(id), clusterTags(rec), rec)
	})
}

func clusterTags(rec *recordv1.Cluster) tags {
	own := tags{}.labels(rec.GetCluster().GetLabels())
	if created := rec.GetCluster().GetCreateTime(); created != nil {
		own = own.text("created", created.AsTime().Format(time.RFC3339Nano))
	}
	return append(own, identityTags(rec)...)
}

func identityTags(rec *recordv1.Cluster) tags {
	// A URL may be longer than an index allows.
	const maxServerBytes = 256
	return tags{}.text("uid", rec.GetKubeSystemUid()).text("server", kdu.Shorten(rec.GetEndpoint().GetServer(), maxServerBytes))
}

// CreateCluster stores a cluster's record, unless its id has a record already.
func (s *Store) CreateCluster(ctx context.Context, rec *recordv1.Cluster) error {
	id := rec.GetCluster().GetId()
	return s.update(ctx, clusters, id, func(stored document) (*document, error) {
		if stored.exists() {
			return nil, nil
		}
		return s.encode(id, clusterTags(rec), rec)
	})
}

// SimilarClusters returns the records that have a cluster's UID or its API server's URL, perhaps twice. It misses the
// records that the first release wrote.
func (s *Store) SimilarClusters(ctx context.Context, rec *recordv1.Cluster) ([]*recordv1.Cluster, error) {
	var similar []*recordv1.Cluster
	for _, identity := range identityTags(rec) {
		found, err := findAll[recordv1.Cluster](ctx, s, clusters, query{Tags: tags{identity}})
		if err != nil {
			return nil, err
		}
		similar = append(similar, found...)
	}
	return similar, nil
}

// Cluster returns a cluster's record, or ClusterNotFound.
func (s *Store) Cluster(ctx context.Context, id kdu.ClusterID) (*recordv1.Cluster, error) {
	return get[recordv1.Cluster](ctx, s, clusters, string(id), ErrNoCluster(id))
}

// ErrNoCluster returns the ClusterNotFound error for an id.
func ErrNoCluster(id kdu.ClusterID) error {
	return kdu.Errorf(kdu.ClusterNotFound, "cluster %q is not registered: call InitCluster first", id)
}

// DeleteCluster deletes a cluster's record, if there is one.
func (s *Store) DeleteCluster(ctx context.Context, id kdu.ClusterID) error {
	return s.delete(ctx, clusters, string(id))
}

// ClusterFilter selects clusters by the fields that are set.
type ClusterFilter struct {
	Labels map[string]string
	Search Search
	// IDs, if it is not nil, has the only clusters to select.
	IDs map[kdu.ClusterID]bool
}

// Clusters lists clusters. Page.After is a cluster's id.
func (s *Store) Clusters(ctx context.Context, filter ClusterFilter, page Page) ([]*recordv1.Cluster, error) {
	q := query{Page: page, Tags: tags{}.labels(filter.Labels)}
	switch {
	case filter.IDs == nil && len(filter.Search) == 0:
		return find[recordv1.Cluster](ctx, s, clusters, q)
	case filter.IDs != nil && len(filter.IDs) == 0:
		return nil, nil
	}
	return findWhere[recordv1.Cluster](ctx, s, clusters, q, func(doc document) bool {
		return (filter.IDs == nil || filter.IDs[kdu.ClusterID(doc.Key)]) && filter.Search.matches(doc)
	})
}

// AllClusters returns every cluster's record.
func (s *Store) AllClusters(ctx context.Context) ([]*recordv1.Cluster, error) {
	return findAll[recordv1.Cluster](ctx, s, clusters, query{})
}

// ClusterIDs returns the id of every cluster, in their order.
func (s *Store) ClusterIDs(ctx context.Context) ([]kdu.ClusterID, error) {
	keys, err := s.allKeys(ctx, clusters, nil)
	return kdu.ConvertStrings[kdu.ClusterID](keys), err
}

// ClusterSummary is what a cluster's tags say.
type ClusterSummary struct {
	Labels map[string]string
	// CreateTime is zero if the first release wrote the record last.
	CreateTime time.Time
}

// ClusterSummaries returns the summary of every cluster. That costs far less than reading the records.
func (s *Store) ClusterSummaries(ctx context.Context) (map[kdu.ClusterID]ClusterSummary, error) {
	summaries := map[kdu.ClusterID]ClusterSummary{}
	for doc, err := range s.allDocuments(ctx, clusters, query{TagsOnly: true}) {
		if err != nil {
			return nil, err
		}
		created, _ := time.Parse(time.RFC3339Nano, tags(doc.Tags).value("created"))
		summaries[kdu.ClusterID(doc.Key)] = ClusterSummary{Labels: tags(doc.Tags).toLabels(), CreateTime: created}
	}
	return summaries, nil
}
