package store

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// RepositoryKey returns the key of a repository's record. Global repositories sort first.
func RepositoryKey(r *kdumgrv1.Repository) string { return r.GetClusterId() + "/" + r.GetName() }

func scopeTags(cluster kdu.ClusterID) tags {
	if cluster == "" {
		return tags{}.text("scope", "global")
	}
	return tags{}.text("cluster", string(cluster)).text("scope", "cluster")
}

// PutRepository creates or replaces a repository's record.
func (s *Store) PutRepository(ctx context.Context, rec *recordv1.Repository) error {
	repository := rec.GetRepository()
	return s.put(ctx, repositories, RepositoryKey(repository), scopeTags(kdu.ClusterID(repository.GetClusterId())), rec)
}

// TouchRepository stores only a repository's update time. It does nothing if the repository has been deleted.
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
		return s.encode(stored.Key, stored.Tags, rec)
	})
}

// DeleteRepository deletes a cluster's repository, or a global repository if cluster is empty. It returns
// RepositoryNotFound if there is no such repository.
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

// RepositoriesOf returns the repositories that were added for a cluster, or the global repositories if cluster is empty.
func (s *Store) RepositoriesOf(ctx context.Context, cluster kdu.ClusterID) ([]*recordv1.Repository, error) {
	return findAll[recordv1.Repository](ctx, s, repositories, query{Tags: scopeTags(cluster)})
}

// ClusterRepositories lists the repositories of all clusters, without the global ones. Page.After is a RepositoryKey.
func (s *Store) ClusterRepositories(ctx context.Context, page Page) ([]*recordv1.Repository, error) {
	return find[recordv1.Repository](ctx, s, repositories, query{Page: page, Tags: tags{}.text("scope", "cluster")})
}
