package local

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/chart"
	"sigs.k8s.io/yaml"
)

// Dependency is an entry of Chart.yaml's dependencies, or of the lock file.
type Dependency struct{ Name, Version, Repository string }

func fromHelm(listed []*chart.Dependency) (all []Dependency) {
	for _, d := range listed {
		all = append(all, Dependency{Name: d.Name, Version: d.Version, Repository: d.Repository})
	}
	return all
}

// Dependencies returns the dependencies that the chart declares.
func (c Chart) Dependencies() []Dependency { return fromHelm(c.loaded.Metadata.Dependencies) }

// MissingDependencies returns the names of the declared dependencies that charts/ lacks.
func (c Chart) MissingDependencies() (missing []string) {
	for _, declared := range c.Dependencies() {
		if !slices.ContainsFunc(c.loaded.Dependencies(), func(subchart *chart.Chart) bool { return subchart.Name() == declared.Name }) {
			missing = append(missing, declared.Name)
		}
	}
	return missing
}

// Lock is a chart's lock file, which need not exist.
type Lock struct {
	chart *chart.Chart
	// declared has the URL of each repository that Chart.yaml names by an alias. Helm's digest covers the URL.
	declared []*chart.Dependency
}

// Lock returns the chart's lock file. urls has the URL of each repository that the dependencies name by an alias.
func (c Chart) Lock(urls map[string]string) Lock {
	lock := Lock{chart: c.loaded}
	for _, d := range c.loaded.Metadata.Dependencies {
		resolved := *d
		if url, isAlias := urls[d.Repository]; isAlias {
			resolved.Repository = url
		}
		lock.declared = append(lock.declared, &resolved)
	}
	return lock
}

// Exists reports whether the chart has a lock file.
func (l Lock) Exists() bool { return l.chart.Lock != nil }

func (l Lock) fileNames() (lock, dependencies string) {
	if l.chart.Metadata.APIVersion == chart.APIVersionV1 {
		return "requirements.lock", "requirements.yaml"
	}
	return "Chart.lock", "Chart.yaml"
}

// Dependencies returns the locked versions. It fails if the declared dependencies have changed since the file was written.
func (l Lock) Dependencies() ([]Dependency, error) {
	stored := l.chart.Lock
	asHelm2Wrote := digestOf(map[string][]*chart.Dependency{"dependencies": l.chart.Metadata.Dependencies})
	if stored.Digest != l.digest(stored.Dependencies) && stored.Digest != asHelm2Wrote {
		lockFile, dependenciesFile := l.fileNames()
		return nil, fmt.Errorf("the lock file (%s) is out of sync with the dependencies file (%s). Please update the dependencies",
			lockFile, dependenciesFile)
	}
	return fromHelm(stored.Dependencies), nil
}

// Write saves the lock file in the chart's directory, unless it has these versions already.
func (l Lock) Write(directory string, locked []Dependency) error {
	lock := chart.Lock{Generated: time.Now()}
	for _, d := range locked {
		lock.Dependencies = append(lock.Dependencies, &chart.Dependency{Name: d.Name, Version: d.Version, Repository: d.Repository})
	}
	lock.Digest = l.digest(lock.Dependencies)
	if l.Exists() && l.chart.Lock.Digest == lock.Digest {
		return nil
	}
	text, err := yaml.Marshal(lock)
	if err != nil {
		return err
	}
	name, _ := l.fileNames()
	path := filepath.Join(directory, name)
	// A chart from elsewhere may have a link here, which must not lead the write to another file.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: delete it", path)
	}
	return os.WriteFile(path, text, 0o644)
}

func (l Lock) digest(locked []*chart.Dependency) string {
	return digestOf([][]*chart.Dependency{l.declared, locked})
}

func digestOf[T any](dependencies T) string {
	// The dependencies were decoded from JSON, so they can be encoded.
	text, _ := json.Marshal(dependencies)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(text))
}
