package store

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// RepositoryKey identifies a repository. The global ones come first.
func RepositoryKey(r *kdumgrv1.Repository) string { return r.GetClusterId() + "/" + r.GetName() }

func scopeTags(cluster kdu.ClusterID) tags {
	if cluster == "" {
		return tags{}.text("scope", "global")
	}
	return tags{}.text("cluster", string(cluster)).text("scope", "cluster")
}

// PutRepository creates or replaces a repository's record.
func (s *Store) PutRepository(ctx context.Context, rec *recordv1.Repository) error {
	return s.put(ctx, repositories, RepositoryKey(rec.GetRepository()), scopeTags(kdu.ClusterID(rec.GetRepository().GetClusterId())), rec)
}

// TouchRepository records a repository's update time, unless it has been removed.
func (s *Store) TouchRepository(ctx context.Context, r *kdumgrv1.Repository) error {
	return s.update(ctx, repositories, RepositoryKey(r), func(stored document) (*document, error) {
		if !stored.exists() {
			return nil, nil
		}
		rec, err := decode[recordv1.Repository](s, stored)
		if err != nil {
			return nil, err
		}
		rec.Repository.UpdateTime = r.GetUpdateTime()
		doc, err := s.encode(stored.Key, stored.Tags, rec)
		return &doc, err
	})
}

// DeleteRepository forgets a cluster's repository, or with no cluster a global one, or returns RepositoryNotFound.
func (s *Store) DeleteRepository(ctx context.Context, cluster kdu.ClusterID, name string) error {
	key := RepositoryKey(&kdumgrv1.Repository{ClusterId: string(cluster), Name: name})
	return s.update(ctx, repositories, key, func(stored document) (*document, error) {
		if stored.exists() {
			return tombstone(key), nil
		}
		scope := "all clusters"
		if cluster != "" {
			scope = fmt.Sprintf("cluster %q", cluster)
		}
		return nil, kdu.Errorf(kdu.RepositoryNotFound, "no repository %q was added for %s", name, scope)
	})
}

// RepositoriesOf returns all that were added for a cluster, or with no cluster the global ones.
func (s *Store) RepositoriesOf(ctx context.Context, cluster kdu.ClusterID) ([]*recordv1.Repository, error) {
	return findAll[recordv1.Repository](ctx, s, repositories, query{Tags: scopeTags(cluster)})
}

// ClustersRepositories lists the repositories that are not global.
func (s *Store) ClustersRepositories(ctx context.Context, page Page) ([]*recordv1.Repository, error) {
	return find[recordv1.Repository](ctx, s, repositories, query{Page: page, Tags: tags{}.text("scope", "cluster")})
}
