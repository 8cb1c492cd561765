package catalog

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var repositoryNamePattern = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]{0,127}$`)

func checkRepositoryName(name string) error {
	if !repositoryNamePattern.MatchString(name) {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name",
			"invalid repository name %.140q: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

func parseRepositoryURL(text string, credentials *kdumgrv1.Credentials) (remote.Address, error) {
	return remote.Parse(text, credentials, remote.HTTPS, remote.HTTP, remote.OCI)
}

func newRepositoryRecord(name string, cluster kdu.ClusterID, origin kdumgrv1.RepositoryOrigin, address remote.Address,
) *recordv1.Repository {
	return &recordv1.Repository{
		Repository: &kdumgrv1.Repository{
			Name: name, Url: address.String(), ClusterId: string(cluster), Origin: origin,
			HasCredentials: remote.HasLogin(address.Credentials()),
		},
		Url: address.URL(), Credentials: address.Credentials(),
	}
}

// Add checks that a repository answers, and stores it for the scope's cluster. Without a cluster the repository is global.
func (s *Scope) Add(ctx context.Context, req *kdumgrv1.AddRepositoryRequest) (*kdumgrv1.Repository, error) {
	if err := checkRepositoryName(req.GetName()); err != nil {
		return nil, err
	}
	address, err := parseRepositoryURL(req.GetUrl(), req.GetCredentials())
	if err != nil {
		return nil, kdu.InField("url", err)
	}
	if err := remote.CheckCredentials("credentials", req.GetCredentials()); err != nil {
		return nil, err
	}
	record := newRepositoryRecord(req.GetName(), s.Cluster, kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_ADDED, address)
	// The time is taken before the probe, so that the index which the probe caches counts as fresh.
	record.Repository.UpdateTime = timestamppb.Now()
	if err := s.probe(ctx, address); err != nil {
		return nil, kdu.InField("url", err)
	}
	return record.GetRepository(), s.store.PutRepository(ctx, record)
}

// probe pings a registry, or fetches a repository's index into the cache.
func (s *Scope) probe(ctx context.Context, address remote.Address) error {
	if address.IsOCI() {
		return s.client.ProbeRegistry(ctx, address)
	}
	_, err := s.indexes.refresh(ctx, s.renderer, s.spool, address, time.Now())
	return err
}

// Update fetches the named repository's index again. With no name it updates every repository except the
// built-in one. It continues after a failure, and returns the updated repositories together with an error
// that names each failed repository and has the first failure's reason.
func (s *Scope) Update(ctx context.Context, name string) ([]*kdumgrv1.Repository, error) {
	repositories, err := s.repositoriesToUpdate(ctx, name)
	if err != nil {
		return nil, err
	}
	var updated []*kdumgrv1.Repository
	var failures error
	for _, repo := range repositories {
		err := s.updateRepository(ctx, repo)
		switch {
		case err == nil:
			updated = append(updated, repo.public())
		case failures == nil:
			failures = fmt.Errorf("repository %q: %w", repo.name(), err)
		default:
			failures = fmt.Errorf("%w. Repository %q: %s", failures, repo.name(), err.Error())
		}
	}
	return updated, failures
}

func (s *Scope) repositoriesToUpdate(ctx context.Context, name string) ([]repository, error) {
	if name != "" {
		repo, err := s.findRepository(ctx, name)
		if err != nil {
			return nil, err
		}
		return []repository{repo}, nil
	}
	visible, err := s.visibleRepositories(ctx)
	if err != nil {
		return nil, err
	}
	isBuiltIn := func(repo repository) bool {
		return repo.origin() == kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_BUILT_IN
	}
	return slices.DeleteFunc(visible, isBuiltIn), nil
}

func (s *Scope) updateRepository(ctx context.Context, repo repository) error {
	repo.public().UpdateTime = timestamppb.Now()
	address, err := s.useRepository(ctx, repo)
	if err != nil {
		return err
	}
	if err := s.probe(ctx, address); err != nil {
		return err
	}
	if repo.origin() != kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_ADDED {
		return nil
	}
	// The stored update time makes the other servers fetch the index again too.
	return s.store.TouchRepository(ctx, repo.public())
}

// Remove deletes a repository that was added for the scope's cluster. Without a cluster it deletes a global repository.
func (s *Scope) Remove(ctx context.Context, name string) error {
	if err := checkRepositoryName(name); err != nil {
		return err
	}
	deleteErr := s.store.DeleteRepository(ctx, s.Cluster, name)
	if !kdu.Is(deleteErr, kdu.RepositoryNotFound) {
		return deleteErr
	}
	// The caller may see a repository of this name all the same, and needs to know why it was not removed.
	visible, err := s.findRepository(ctx, name)
	if err != nil {
		return deleteErr
	}
	switch visible.origin() {
	case kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_ADDED:
		return fmt.Errorf("%w: the repository of that name is global, so leave cluster_id out", deleteErr)
	case kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_OSM:
		return fmt.Errorf("%w: the repository of that name is in OSM's list, which kdumgr only reads", deleteErr)
	default:
		return fmt.Errorf("%w: the repository of that name is built in", deleteErr)
	}
}

// Repositories returns a page of the repositories that the scope's cluster can use, sorted by
// store.RepositoryKey. Without a cluster it lists the repositories of all clusters, except those in OSM's lists.
func (s *Scope) Repositories(ctx context.Context, page store.Page) ([]*kdumgrv1.Repository, error) {
	visible, err := s.visibleRepositories(ctx)
	if err != nil {
		return nil, err
	}
	if s.osmListErr != nil {
		return nil, s.osmListErr
	}
	var all []*kdumgrv1.Repository
	for _, repo := range visible {
		all = append(all, repo.public())
	}
	if s.Cluster == "" {
		records, err := s.store.ClusterRepositories(ctx, page)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			all = append(all, record.GetRepository())
		}
	}
	all = slices.DeleteFunc(all, func(r *kdumgrv1.Repository) bool { return store.RepositoryKey(r) <= page.After })
	slices.SortFunc(all, func(a, b *kdumgrv1.Repository) int {
		return cmp.Compare(store.RepositoryKey(a), store.RepositoryKey(b))
	})
	return all[:min(len(all), page.Limit)], nil
}
