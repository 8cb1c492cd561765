package catalog

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// builtInRepository is the name of the repository that exists without being added.
const builtInRepository = "stable"

// repository is a repository that a scope can use: an added one, one from OSM's list, or the built-in one.
type repository struct {
	record *recordv1.Repository
	// tlsFiles is set only for a repository from OSM's list. loadCredentials reads the files.
	tlsFiles osmTLSFiles
}

// public returns the repository as callers see it: without credentials, and with the URL's query masked.
func (r repository) public() *kdumgrv1.Repository { return r.record.GetRepository() }

func (r repository) name() string { return r.public().GetName() }

func (r repository) origin() kdumgrv1.RepositoryOrigin { return r.public().GetOrigin() }

func (r repository) belongsToCluster() bool { return r.public().GetClusterId() != "" }

// visibleRepositories returns the scope's repositories in order of precedence: those added for the cluster,
// those in OSM's list for the cluster, the global ones, and the built-in one. Of several with the same name,
// it returns only the first.
func (s *Scope) visibleRepositories(ctx context.Context) ([]repository, error) {
	address, err := parseRepositoryURL(s.StableURL, nil)
	if err != nil {
		return nil, err
	}
	builtIn := repository{record: newRepositoryRecord(builtInRepository, "", kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_BUILT_IN, address)}
	if s.ownSourcesOnly {
		return []repository{builtIn}, nil
	}
	own, err := s.clusterRepositories(ctx)
	if err != nil {
		return nil, err
	}
	global, err := s.addedRepositories(ctx, "")
	if err != nil {
		return nil, err
	}

	var visible []repository
	seen := map[string]bool{}
	for _, repo := range slices.Concat(own, global, []repository{builtIn}) {
		if !seen[repo.name()] {
			seen[repo.name()] = true
			visible = append(visible, repo)
		}
	}
	return visible, nil
}

// clusterRepositories returns the repositories added for the cluster, and then those in OSM's list. If that
// list cannot be parsed, it warns and sets osmListErr, because the added repositories still work.
func (s *Scope) clusterRepositories(ctx context.Context) ([]repository, error) {
	if s.Cluster == "" {
		return nil, nil
	}
	added, err := s.addedRepositories(ctx, s.Cluster)
	if err != nil {
		return nil, err
	}
	fromOSM, err := s.osmRepositories(ctx)
	if kdu.Is(err, kdu.InvalidRepository) {
		s.warn(err.Error())
		s.osmListErr = err
		return added, nil
	}
	if err != nil {
		return nil, err
	}
	return append(added, fromOSM...), nil
}

func (s *Scope) addedRepositories(ctx context.Context, cluster kdu.ClusterID) ([]repository, error) {
	records, err := s.store.RepositoriesOf(ctx, cluster)
	if err != nil {
		return nil, err
	}
	repositories := make([]repository, len(records))
	for i, record := range records {
		repositories[i] = repository{record: record}
	}
	return repositories, nil
}

func (s *Scope) findRepository(ctx context.Context, name string) (repository, error) {
	visible, err := s.visibleRepositories(ctx)
	if err != nil {
		return repository{}, err
	}
	var names []string
	for _, repo := range visible {
		// While OSM's list cannot be parsed, a global repository is not used: the list may have the same name, which would win.
		if repo.name() == name && (s.osmListErr == nil || repo.belongsToCluster()) {
			return repo, nil
		}
		names = append(names, repo.name())
	}
	if s.osmListErr != nil {
		return repository{}, s.osmListErr
	}
	return repository{}, kdu.Errorf(kdu.RepositoryNotFound,
		"there is no repository %.140q, only %s: call AddRepository, or use repository_url", name, kdu.Enumerate(names, ", "))
}

// useRepository returns a repository's address with its credentials, and notes if the repository belongs to the cluster.
func (s *Scope) useRepository(ctx context.Context, repo repository) (remote.Address, error) {
	if repo.belongsToCluster() {
		s.usedClusterSource = true
	}
	credentials, err := s.loadCredentials(ctx, repo)
	if err != nil {
		return remote.Address{}, err
	}
	return parseRepositoryURL(repo.record.GetUrl(), credentials)
}

// withRepositoryCredentials returns the address with the credentials of the repository that contains it,
// unless the address already has credentials for its host. Of several repositories, the longest URL wins.
func (s *Scope) withRepositoryCredentials(ctx context.Context, address remote.Address) (remote.Address, error) {
	if address.CredentialsMatchHost() {
		return address, nil
	}
	visible, err := s.visibleRepositories(ctx)
	if err != nil {
		return remote.Address{}, err
	}
	var best repository
	for _, repo := range visible {
		base, err := parseRepositoryURL(repo.record.GetUrl(), nil)
		if err != nil || repo.record.GetCredentials() == nil || !base.Contains(address) {
			continue
		}
		if len(repo.record.GetUrl()) > len(best.record.GetUrl()) {
			best = repo
		}
	}
	if best.record == nil {
		return address, nil
	}
	base, err := s.useRepository(ctx, best)
	if err != nil {
		return remote.Address{}, err
	}
	return parseRepositoryURL(address.URL(), base.Credentials())
}
