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

// maxDependencyDepth ends a circle of charts that name each other's directories.
const maxDependencyDepth = 8

// completion gets one request's missing dependencies.
type completion struct {
	*View
	// home has the credentials of the request's chart.
	home  remote.Address
	depth int
}

// complete returns the chart's archive with its missing dependencies.
func (c *completion) complete(ctx context.Context, chart found, summary connector.ChartSummary) ([]byte, error) {
	added, size := map[string][]byte{}, len(chart.archive)
	for _, missing := range summary.Missing {
		name, archive, err := c.dependency(ctx, chart, missing)
		if err != nil {
			return nil, fmt.Errorf("dependency %q: %w", missing.Name, err)
		}
		if size += len(archive); kdu.Bytes(size) > c.Limits.Archive.Max {
			return nil, c.Limits.Archive.Exceeded("the chart with its dependencies is larger than")
		}
		added[name] = archive
	}
	return c.Renderer.Add(ctx, chart.archive, added)
}

// dependency returns a missing chart's archive, and its path in the parent.
func (c *completion) dependency(ctx context.Context, parent found, missing connector.Dependency) (name string, archive []byte, err error) {
	if missing.Unlocked {
		return "", nil, kdu.Errorf(kdu.InvalidChart, "the lock file has no version of it that fits %q: run `helm dependency update`", missing.Version)
	}
	wish, err := remote.ParseWish(missing.Version, false)
	if err != nil {
		return "", nil, kdu.Errorf(kdu.InvalidChart, "%v", err)
	}
	var chart found
	directory, local := strings.CutPrefix(missing.Repository, "file://")
	if local {
		chart, err = c.fromDirectory(ctx, parent, path.Clean(directory))
	} else {
		chart, err = c.fromElsewhere(ctx, missing, wish)
	}
	if err != nil {
		return "", nil, err
	}
	summary, err := c.Renderer.LoadSummary(ctx, chart.archive)
	if err != nil {
		return "", nil, err
	}
	if summary.Name != missing.Name {
		return "", nil, kdu.Errorf(kdu.InvalidChart, "its repository leads to a chart named %q", summary.Name)
	}
	if err := wish.Check(summary.Name, summary.Version); err != nil {
		return "", nil, err
	}
	// A packaged chart has its own dependencies in it.
	if local && len(summary.Missing) > 0 {
		if c.depth == maxDependencyDepth {
			return "", nil, kdu.Errorf(kdu.InvalidChart, "dependencies are nested deeper than %d, or go round in a circle", maxDependencyDepth)
		}
		chart.archive, err = (&completion{c.View, c.home, c.depth + 1}).complete(ctx, chart, summary)
	}
	return fmt.Sprintf("charts/%s-%s.tgz", summary.Name, summary.Version), chart.archive, err
}

// fromDirectory gets a `file://` dependency from beside its parent in the file store, or else from within it.
func (c *completion) fromDirectory(ctx context.Context, parent found, directory string) (chart found, err error) {
	switch {
	case parent.storePath != "" && !path.IsAbs(directory):
		return c.fromStore(ctx, path.Join(parent.storePath, directory))
	case fs.ValidPath(directory):
		chart.archive, err = c.Renderer.Extract(ctx, parent.archive, directory)
		return chart, err
	}
	return found{}, kdu.Errorf(kdu.InvalidChart,
		"file://%.200s is outside the chart, and the server's disk is never a source: package it, or put both into the file store", directory)
}

func (c *completion) fromElsewhere(ctx context.Context, missing connector.Dependency, wish remote.Wish) (found, error) {
	var from source
	address, err := parseRepositoryURL(missing.Repository, nil)
	switch name := strings.TrimPrefix(strings.TrimPrefix(missing.Repository, "@"), "alias:"); {
	case missing.Repository == "":
		err = kdu.Errorf(kdu.InvalidChart, "it is not in charts/, and Chart.yaml names no repository for it")
	case name != missing.Repository:
		from, err = c.sourceNamed(ctx, name)
	case err != nil:
		err = kdu.Errorf(kdu.InvalidChart, "its repository %v", err)
	default:
		from, err = c.sourceAt(ctx, c.home.Lend(address))
	}
	if err != nil {
		return found{}, err
	}
	return c.fromRepository(ctx, from, missing.Name, wish)
}
