package archive

import (
	"slices"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Summary identifies a chart, and tells whether it can be installed.
type Summary struct {
	Name, Version string
	APIVersion    string
	Library       bool
	// Missing lists the dependencies in Chart.yaml that are not in charts/.
	Missing []Dependency
}

// Dependency is a chart that another chart needs.
type Dependency struct {
	Name, Repository string
	// Version is the locked version, or else the range in Chart.yaml.
	Version string
	// LockOutdated is true if the chart has a lock file, but no locked version is in Chart.yaml's range.
	LockOutdated bool
}

// LoadSummary returns an archive's summary.
var LoadSummary = worker.Task[*kdu.Blob, Summary]{Name: "load summary", Run: func(env worker.Env, archive *kdu.Blob) (Summary, error) {
	loaded, err := Load(archive, env.Limits)
	if err != nil {
		return Summary{}, err
	}
	return Summarize(loaded), nil
}}

// Summarize returns a chart's summary.
func Summarize(c *chart.Chart) Summary {
	summary := Summary{Name: c.Name(), Version: c.Metadata.Version, APIVersion: c.Metadata.APIVersion, Library: c.Metadata.Type == "library"}
	for _, declared := range c.Metadata.Dependencies {
		if slices.ContainsFunc(c.Dependencies(), func(subchart *chart.Chart) bool { return subchart.Name() == declared.Name }) {
			continue
		}
		missing := applyLock(declared, c.Lock)
		if !slices.Contains(summary.Missing, missing) {
			summary.Missing = append(summary.Missing, missing)
		}
	}
	return summary
}

// applyLock returns a dependency at its locked version. lock is nil for a chart without a lock file.
func applyLock(declared *chart.Dependency, lock *chart.Lock) Dependency {
	dependency := Dependency{Name: declared.Name, Repository: declared.Repository, Version: declared.Version}
	if lock == nil {
		return dependency
	}
	for _, locked := range lock.Dependencies {
		if locked == nil || locked.Name != declared.Name {
			continue
		}
		if declared.Version == "" || declared.Version == locked.Version || chartutil.IsCompatibleRange(declared.Version, locked.Version) {
			dependency.Version = locked.Version
			return dependency
		}
	}
	dependency.LockOutdated = true
	return dependency
}

// CheckInstallable is CheckRenderable for a chart that a request names. It also refuses a format that kdumgr does not know. A
// release that already has such a chart can still be scaled, because Helm 3 takes every format for v2.
func (s Summary) CheckInstallable() error {
	if s.APIVersion != chart.APIVersionV1 && s.APIVersion != chart.APIVersionV2 {
		return kdu.Errorf(kdu.InvalidChart,
			"Chart.yaml has the apiVersion %.80q, which kdumgr does not support: it supports charts of v1 and v2, with either Helm's engine", s.APIVersion)
	}
	return s.CheckRenderable()
}

// CheckRenderable refuses a library chart, and a chart with missing dependencies.
func (s Summary) CheckRenderable() error {
	var names []string
	for _, missing := range s.Missing {
		names = append(names, missing.Name)
	}
	switch {
	case s.Library:
		return kdu.Errorf(kdu.InvalidChart, "%s is a library chart, which cannot be installed", s.Name)
	case len(names) > 0:
		return kdu.Errorf(kdu.InvalidChart,
			"Chart.yaml depends on %s, missing from charts/: set dependency_update, or run `helm dependency build` before packaging",
			kdu.Enumerate(names, ", "))
	}
	return nil
}
