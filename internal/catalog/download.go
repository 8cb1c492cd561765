package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// repositorySource is a repository to download a chart from. It need not have been added.
type repositorySource struct {
	address remote.Address
	// description names the repository in messages.
	description string
	// updateTime is when the repository was last added or updated. A cached index from before then is stale.
	updateTime time.Time
}

func (s *Scope) sourceByName(ctx context.Context, name string) (repositorySource, error) {
	repo, err := s.findRepository(ctx, name)
	if err != nil {
		return repositorySource{}, err
	}
	address, err := s.useRepository(ctx, repo)
	if err != nil {
		return repositorySource{}, err
	}
	return repositorySource{
		address:     address,
		description: fmt.Sprintf("repository %q (%s)", name, repo.public().GetUrl()),
		updateTime:  repo.public().GetUpdateTime().AsTime(),
	}, nil
}

func (s *Scope) sourceByAddress(ctx context.Context, address remote.Address) (repositorySource, error) {
	address, err := s.withRepositoryCredentials(ctx, address)
	if err != nil {
		return repositorySource{}, err
	}
	return repositorySource{address: address, description: "repository " + address.String()}, nil
}

// fromRepository downloads a chart by its name. It tries the cached index first, and fetches the index
// again if the cached index does not lead to the chart. If the repository is down, it falls back to the
// cached index however old that is.
func (s *Scope) fromRepository(ctx context.Context, repo repositorySource, name string, constraint remote.VersionConstraint,
) (fetchedChart, error) {
	if repo.address.IsOCI() {
		return s.fromAddress(ctx, repo.address.Join(name), constraint)
	}
	start := time.Now()
	cached := s.indexes.get(repo.address)
	if cached != nil && cached.isFreshFor(constraint, repo.updateTime) {
		chart, err := s.fromIndex(ctx, repo, cached, name, constraint)
		mayBeStale := kdu.Is(err, kdu.ChartNotFound) || kdu.Is(err, kdu.VersionNotFound) || kdu.Is(err, kdu.DigestMismatch)
		if !mayBeStale {
			return chart, err
		}
	}
	current, refreshErr := s.indexes.refresh(ctx, s.renderer, s.spool, repo.address, start)
	if refreshErr == nil {
		return s.fromIndex(ctx, repo, current, name, constraint)
	}
	if cached == nil || !kdu.Is(refreshErr, kdu.SourceUnreachable) {
		return fetchedChart{}, refreshErr
	}
	chart, err := s.fromIndex(ctx, repo, cached, name, constraint)
	if err != nil {
		return fetchedChart{}, refreshErr
	}
	checkTime := cached.checkTime.UTC().Format(time.RFC3339)
	s.warn(fmt.Sprintf("the index that %s had at %s was used: %v", repo.description, checkTime, refreshErr))
	return chart, nil
}

func (s *Scope) fromIndex(ctx context.Context, repo repositorySource, index *repositoryIndex, name string,
	constraint remote.VersionConstraint,
) (fetchedChart, error) {
	entry, err := index.choose(repo.description, name, constraint)
	if err != nil {
		return fetchedChart{}, err
	}
	address, err := repo.address.ResolveLink(entry.URLs[0])
	if err != nil {
		return fetchedChart{}, kdu.Errorf(kdu.InvalidRepository,
			"the link to %s %s in the index of %s %v", name, entry.Version, repo.description, err)
	}
	address, err = s.withRepositoryCredentials(ctx, address)
	if err != nil {
		return fetchedChart{}, err
	}
	entryVersion, err := remote.ParseVersionConstraint(entry.Version, false)
	if err != nil {
		return fetchedChart{}, err
	}
	resolved, err := s.client.ResolveChart(ctx, address, entryVersion)
	if err != nil {
		return fetchedChart{}, err
	}
	// For a chart in a registry the entry's digest is ignored: in some indexes it is the archive's, and in others the manifest's.
	if !address.IsOCI() {
		resolved.FileName = address.Base()
		if digest, ok := kdu.ParseDigest(entry.Digest); ok {
			resolved.Digest = digest
		} else if entry.Digest != "" {
			s.warn(fmt.Sprintf("the index of %s has no SHA-256 digest for %s %s, so the archive was not checked",
				repo.description, name, entry.Version))
		}
	}
	chart, err := s.download(ctx, resolved)
	if err != nil {
		return fetchedChart{}, err
	}
	chart.source = repo.address
	chart.chosenByVersion = true
	return chart, nil
}

// fromAddress downloads a chart from a registry, or the archive at a URL.
func (s *Scope) fromAddress(ctx context.Context, address remote.Address, constraint remote.VersionConstraint) (fetchedChart, error) {
	resolved, err := s.client.ResolveChart(ctx, address, constraint)
	if err != nil {
		return fetchedChart{}, err
	}
	return s.download(ctx, resolved)
}

// download gets a chart's archive and checks its digest. If the scope may read a stored chart with that
// digest, download uses the stored chart instead.
func (s *Scope) download(ctx context.Context, resolved remote.ResolvedChart) (fetchedChart, error) {
	chart := fetchedChart{
		source: resolved.Address, chosenByVersion: resolved.NamedByTag, fileName: resolved.FileName, fetchProvenance: resolved.FetchProvenance,
	}
	if resolved.Digest != "" {
		if stored, err := s.storedChart(ctx, resolved.Digest); err == nil {
			chart.archive = stored
			return chart, nil
		}
	}
	archive, err := resolved.FetchArchive(ctx, s.spool)
	if err != nil {
		return fetchedChart{}, err
	}
	if resolved.Digest != "" && archive.Digest != resolved.Digest {
		return fetchedChart{}, kdu.Errorf(kdu.DigestMismatch,
			"%s has the digest %s, but its repository's index says %s", resolved.Address, archive.Digest, resolved.Digest)
	}
	chart.archive = archive
	return chart, nil
}
