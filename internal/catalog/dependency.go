package catalog

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxDependencyDepth stops a cycle of charts that name each other's directories.
const maxDependencyDepth = 8

// dependencyUpdater fetches the dependencies that are missing from a chart, as `helm dependency build` does.
type dependencyUpdater struct {
	scope *Scope
	// rootSource has the credentials of the chart that the request names.
	rootSource remote.Address
	// depth is 0 for that chart, 1 for its dependencies, and so on.
	depth int
}

// addMissing returns the chart's archive with the dependencies added to charts/.
func (u dependencyUpdater) addMissing(ctx context.Context, chart fetchedChart, missing []connector.Dependency) (*kdu.Blob, error) {
	limit := u.scope.Limits.Archive
	files := map[string][]byte{}
	size := chart.archive.Size
	if err := u.scope.reserve(ctx, size); err != nil {
		return nil, err
	}
	for _, dependency := range missing {
		fileName, archive, err := u.fetch(ctx, chart, dependency)
		if err != nil {
			return nil, fmt.Errorf("dependency %q: %w", dependency.Name, err)
		}
		size += archive.Size
		if size > limit.Max {
			return nil, limit.Exceeded("the chart with its dependencies is larger than")
		}
		files["charts/"+fileName], err = u.scope.load(ctx, archive)
		if err != nil {
			return nil, err
		}
	}
	return u.scope.renderer.Add(ctx, chart.archive, files)
}

func (u dependencyUpdater) fetch(ctx context.Context, parent fetchedChart, dependency connector.Dependency,
) (fileName string, archive *kdu.Blob, err error) {
	if dependency.LockOutdated {
		return "", nil, kdu.Errorf(kdu.InvalidChart,
			"the lock file has no version that matches %q: run `helm dependency update`", dependency.Version)
	}
	constraint, err := remote.ParseVersionConstraint(dependency.Version, false)
	if err != nil {
		return "", nil, kdu.Errorf(kdu.InvalidChart, "%v", err)
	}
	var chart fetchedChart
	directory, isLocal := strings.CutPrefix(dependency.Repository, "file://")
	if isLocal {
		chart, err = u.fromDirectory(ctx, parent, path.Clean(directory))
	} else {
		chart, err = u.fromRepository(ctx, dependency, constraint)
	}
	if err != nil {
		return "", nil, err
	}
	summary, err := u.scope.renderer.LoadSummary(ctx, chart.archive)
	if err != nil {
		return "", nil, err
	}
	if summary.Name != dependency.Name {
		return "", nil, kdu.Errorf(kdu.InvalidChart, "its repository leads to a chart named %q", summary.Name)
	}
	if err := constraint.Check(summary.Name, summary.Version); err != nil {
		return "", nil, err
	}
	fileName = summary.Name + "-" + summary.Version + ".tgz"
	// A chart from a repository was packaged with its own dependencies, but a directory may lack them.
	if !isLocal || len(summary.Missing) == 0 {
		return fileName, chart.archive, nil
	}
	if u.depth == maxDependencyDepth {
		return "", nil, kdu.Errorf(kdu.InvalidChart, "dependencies are nested deeper than %d, or form a cycle", maxDependencyDepth)
	}
	nested := dependencyUpdater{scope: u.scope, rootSource: u.rootSource, depth: u.depth + 1}
	archive, err = nested.addMissing(ctx, chart, summary.Missing)
	return fileName, archive, err
}

// fromDirectory gets a `file://` dependency. If the parent is a directory in the file store, the path is
// relative to that directory. Otherwise the path must be inside the parent's archive.
func (u dependencyUpdater) fromDirectory(ctx context.Context, parent fetchedChart, directory string) (fetchedChart, error) {
	switch {
	case parent.storeDirectory != "" && !path.IsAbs(directory):
		return u.scope.fromStorePath(ctx, path.Join(parent.storeDirectory, directory))
	case fs.ValidPath(directory):
		archive, err := u.scope.renderer.Extract(ctx, parent.archive, directory)
		return fetchedChart{archive: archive}, err
	}
	return fetchedChart{}, kdu.Errorf(kdu.InvalidChart,
		"file://%.200s is outside the chart, and the server never reads charts from its own disk: "+
			"package the chart with its dependencies, or put both directories into the file store", directory)
}

func (u dependencyUpdater) fromRepository(ctx context.Context, dependency connector.Dependency, constraint remote.VersionConstraint,
) (fetchedChart, error) {
	repo, err := u.findRepository(ctx, dependency.Repository)
	if err != nil {
		return fetchedChart{}, err
	}
	return u.scope.fromRepository(ctx, repo, dependency.Name, constraint)
}

// findRepository resolves a dependency's `repository`, which is a URL, @name or alias:name.
func (u dependencyUpdater) findRepository(ctx context.Context, reference string) (repositorySource, error) {
	if reference == "" {
		return repositorySource{}, kdu.Errorf(kdu.InvalidChart, "it is not in charts/, and Chart.yaml names no repository for it")
	}
	if name := strings.TrimPrefix(strings.TrimPrefix(reference, "@"), "alias:"); name != reference {
		return u.scope.sourceByName(ctx, name)
	}
	address, err := parseRepositoryURL(reference, nil)
	if err != nil {
		return repositorySource{}, kdu.Errorf(kdu.InvalidChart, "its repository %v", err)
	}
	return u.scope.sourceByAddress(ctx, u.rootSource.PassCredentialsTo(address))
}
