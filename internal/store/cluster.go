package store

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// PutCluster creates or replaces a cluster's record.
func (s *Store) PutCluster(ctx context.Context, rec *recordv1.Cluster) error {
	return s.put(ctx, clusters, rec.GetCluster().GetId(), tags{}.labels(rec.GetCluster().GetLabels()), rec)
}

// Cluster returns a cluster's record, or ClusterNotFound.
func (s *Store) Cluster(ctx context.Context, id kdu.ClusterID) (*recordv1.Cluster, error) {
	return get[recordv1.Cluster](ctx, s, clusters, string(id),
		kdu.Errorf(kdu.ClusterNotFound, "cluster %q is not registered: call InitCluster first", id))
}

// DeleteCluster deletes a cluster's record, if there is one.
func (s *Store) DeleteCluster(ctx context.Context, id kdu.ClusterID) error {
	return s.delete(ctx, clusters, string(id))
}

// Clusters lists the clusters that have all the labels. Page.After is a cluster's id.
func (s *Store) Clusters(ctx context.Context, labels map[string]string, page Page) ([]*recordv1.Cluster, error) {
	return find[recordv1.Cluster](ctx, s, clusters, query{Page: page, Tags: tags{}.labels(labels)})
}

// AllClusters returns every cluster's record.
func (s *Store) AllClusters(ctx context.Context) ([]*recordv1.Cluster, error) {
	return findAll[recordv1.Cluster](ctx, s, clusters, query{})
}
