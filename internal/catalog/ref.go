package catalog

import (
	"context"
	"strings"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// fromRef downloads the chart in a request's `ref`: a URL, repo/name, or a bare name with repository_url.
func (s *Scope) fromRef(ctx context.Context, spec *kdumgrv1.Chart, constraint remote.VersionConstraint) (fetchedChart, error) {
	ref := strings.TrimSpace(spec.GetRef())
	if strings.Contains(ref, "://") {
		return s.fromURL(ctx, spec, constraint)
	}
	unversioned, version, hasVersion := cutVersion(ref)
	if hasVersion {
		if other := spec.GetVersion(); other != "" && other != version {
			return fetchedChart{}, kdu.FieldErrorf(kdu.InvalidArgument, "chart.version",
				"is %.80q, but ref has the version %.80q: give only one", other, version)
		}
		var err error
		constraint, err = remote.ParseVersionConstraint(version, spec.GetDevel())
		if err != nil {
			return fetchedChart{}, err
		}
	}
	repoName, chartName, err := splitRef(unversioned)
	if err != nil {
		return fetchedChart{}, err
	}
	hasName, hasURL := repoName != "", spec.GetRepositoryUrl() != ""
	if hasName == hasURL {
		return fetchedChart{}, kdu.Errorf(kdu.InvalidArgument,
			"%.140q must be either repo/name, or a bare name with repository_url", unversioned)
	}
	repo, err := s.sourceForRef(ctx, spec, repoName)
	if err != nil {
		return fetchedChart{}, err
	}
	chart, err := s.fromRepository(ctx, repo, chartName, constraint)
	if err != nil {
		return fetchedChart{}, err
	}
	chart.reference = ref
	chart.chosenByVersion = true
	return chart, nil
}

// cutVersion splits repo/name:version. As in OSM, only a reference with at most one slash and exactly one colon has a version.
func cutVersion(ref string) (unversioned, version string, found bool) {
	if strings.Count(ref, "/") > 1 || strings.Count(ref, ":") != 1 {
		return ref, "", false
	}
	return strings.Cut(ref, ":")
}

// splitRef splits repo/name. For a bare name, repoName is empty.
func splitRef(ref string) (repoName, chartName string, err error) {
	repoName, chartName, hasRepo := strings.Cut(ref, "/")
	if !hasRepo {
		repoName, chartName = "", ref
	}
	isValidChartName := strings.Trim(chartName, ".") != "" && !strings.ContainsAny(chartName, "/:")
	if !isValidChartName || hasRepo && !repositoryNamePattern.MatchString(repoName) {
		return "", "", kdu.Errorf(kdu.InvalidArgument,
			"must be repo/name, repo/name:version, a URL or a bare name: for a path in the file store, use store_path")
	}
	return repoName, chartName, nil
}

// sourceForRef returns the named repository or, if repoName is empty, the repository at repository_url. The
// request's credentials replace the repository's.
func (s *Scope) sourceForRef(ctx context.Context, spec *kdumgrv1.Chart, repoName string) (repositorySource, error) {
	if repoName == "" {
		address, err := parseRepositoryURL(spec.GetRepositoryUrl(), spec.GetCredentials())
		if err != nil {
			return repositorySource{}, kdu.InField("chart.repository_url", err)
		}
		return s.sourceByAddress(ctx, address)
	}
	repo, err := s.sourceByName(ctx, repoName)
	if err != nil {
		return repositorySource{}, err
	}
	if spec.GetCredentials() == nil {
		return repo, nil
	}
	repo.address, err = parseRepositoryURL(repo.address.URL(), spec.GetCredentials())
	return repo, err
}

func (s *Scope) fromURL(ctx context.Context, spec *kdumgrv1.Chart, constraint remote.VersionConstraint) (fetchedChart, error) {
	if spec.GetRepositoryUrl() != "" {
		return fetchedChart{}, kdu.FieldErrorf(kdu.InvalidArgument, "chart.repository_url",
			"is only for a bare chart name, but ref is a URL")
	}
	address, err := parseRepositoryURL(spec.GetRef(), spec.GetCredentials())
	if err != nil {
		return fetchedChart{}, err
	}
	address, err = s.withRepositoryCredentials(ctx, address)
	if err != nil {
		return fetchedChart{}, err
	}
	chart, err := s.fromAddress(ctx, address, constraint)
	if err != nil {
		return fetchedChart{}, err
	}
	chart.reference = address.Base()
	return chart, nil
}
