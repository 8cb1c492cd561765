package helmcli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/kdumgr/kdumgr/internal/connector/local"
	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

// The functions in this file fill a chart's charts/ directory.

// save gets all the dependencies, and only then changes charts/. It returns the dependencies with the versions that it chose.
func (d *dependencies) save(wanted []local.Dependency) (locked []local.Dependency, _ error) {
	var report strings.Builder
	fmt.Fprintf(&report, "Saving %d charts\n", len(wanted))
	archives := map[string][]byte{}
	var vendored []string
	for _, dependency := range wanted {
		chart, archive, err := d.get(dependency)
		if err != nil {
			return nil, fmt.Errorf("can't get a valid version for the subchart %q (repository %q, version %q): %w",
				dependency.Name, dependency.Repository, dependency.Version, err)
		}
		switch {
		case dependency.Repository == "":
			fmt.Fprintf(&report, "Dependency %s did not declare a repository. Assuming it exists in the charts directory\n", dependency.Name)
			vendored, locked = append(vendored, dependency.Name), append(locked, dependency)
			continue
		case strings.HasPrefix(dependency.Repository, "file://"):
		case archives[chart.FileName()] != nil:
			fmt.Fprintf(&report, "Already downloaded %s from repo %s\n", dependency.Name, dependency.Repository)
		default:
			fmt.Fprintf(&report, "Downloading %s from repo %s\n", dependency.Name, dependency.Repository)
		}
		dependency.Version = chart.Version()
		archives[chart.FileName()], locked = archive, append(locked, dependency)
	}
	if err := replaceArchives(filepath.Join(d.directory, "charts"), archives, vendored); err != nil {
		return nil, err
	}
	return locked, d.printf("%sDeleting outdated charts\n", &report)
}

func (d *dependencies) get(dependency local.Dependency) (_ local.Chart, archive []byte, _ error) {
	if dependency.Repository == "" {
		return packLocalDependency(filepath.Join(d.directory, "charts", dependency.Name), dependency.Version)
	}
	if directory, isLocal := strings.CutPrefix(dependency.Repository, "file://"); isLocal {
		if !filepath.IsAbs(directory) {
			directory = filepath.Join(d.directory, directory)
		}
		return packLocalDependency(directory, dependency.Version)
	}
	name, f := dependency.Name, d.flags.chart
	f.version = dependency.Version
	if strings.HasPrefix(dependency.Repository, "oci://") {
		name = strings.TrimRight(dependency.Repository, "/") + "/" + name
	} else if repository, added := d.addedRepository(dependency.Repository); added {
		name, f.login = repository.Name+"/"+name, repos.Repository{}
	} else {
		f.login = repos.Repository{URL: dependency.Repository}
	}
	source, err := d.remoteChart(name, f)
	if err != nil {
		return local.Chart{}, nil, err
	}
	archive, _, err = d.download(source, false)
	if err != nil {
		return local.Chart{}, nil, err
	}
	chart, err := local.ParseChart(archive)
	return chart, archive, err
}

func packLocalDependency(directory, constraint string) (_ local.Chart, archive []byte, _ error) {
	chart, err := local.LoadChart(directory)
	if err != nil {
		return local.Chart{}, nil, err
	}
	allowed, err := semver.NewConstraint(constraint)
	if err != nil {
		return local.Chart{}, nil, err
	}
	if found, err := semver.NewVersion(chart.Version()); err != nil || !allowed.Check(found) {
		return local.Chart{}, nil, fmt.Errorf("%s has the version %s", directory, chart.Version())
	}
	archive, err = chart.Pack()
	return chart, archive, err
}

// replaceArchives writes the archives, and deletes every other chart's archive, except for the vendored charts.
func replaceArchives(directory string, archives map[string][]byte, vendored []string) error {
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	for name, archive := range archives {
		if err := repos.WriteFile(filepath.Join(directory, name), archive, 0o644); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(directory)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() || archives[entry.Name()] != nil {
			continue
		}
		path := filepath.Join(directory, entry.Name())
		if chart, err := local.LoadChart(path); err == nil && !slices.Contains(vendored, chart.Name()) {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}
