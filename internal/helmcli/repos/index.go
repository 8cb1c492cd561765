package repos

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	yamlv3 "go.yaml.in/yaml/v3"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Index has a repository's versions by chart name.
type Index map[string][]Entry

// Entry is one version of a chart. It has the fields that Helm needs to search for the chart and to download it.
type Entry struct {
	Name        string   `json:"name" yaml:"name"`
	Version     string   `json:"version" yaml:"version"`
	AppVersion  string   `json:"appVersion,omitempty" yaml:"appVersion"`
	Description string   `json:"description,omitempty" yaml:"description"`
	Keywords    []string `json:"keywords,omitempty" yaml:"keywords"`
	URLs        []string `json:"urls" yaml:"urls"`
	Digest      string   `json:"digest,omitempty" yaml:"digest"`
}

type indexFile struct {
	APIVersion string `json:"apiVersion" yaml:"apiVersion"`
	Entries    Index  `json:"entries" yaml:"entries"`
}

// NewIndex returns the index of the charts that the server has listed.
func NewIndex(charts []*kdumgrv1.ListedChart) Index {
	x := Index{}
	for _, c := range charts {
		x[c.GetName()] = append(x[c.GetName()], Entry{
			Name: c.GetName(), Version: c.GetVersion(), AppVersion: c.GetAppVersion(), Description: c.GetDescription(),
			Keywords: c.GetKeywords(), URLs: c.GetUrls(), Digest: c.GetDigest(),
		})
	}
	return x
}

// ParseConstraint parses --version. Without one it allows every stable version and, with devel, every prerelease too.
func ParseConstraint(version string, devel bool) (*semver.Constraints, error) {
	if version == "" && devel {
		version = ">0.0.0-0"
	}
	return semver.NewConstraint(cmp.Or(version, "*"))
}

// Versions returns a chart's allowed versions, newest first.
func (x Index) Versions(name string, allowed *semver.Constraints) []Entry {
	numbers := map[string]*semver.Version{}
	entries := slices.DeleteFunc(slices.Clone(x[name]), func(entry Entry) bool {
		number, err := semver.NewVersion(entry.Version)
		numbers[entry.Version] = number
		return err != nil || !allowed.Check(number)
	})
	slices.SortStableFunc(entries, func(a, b Entry) int { return numbers[b.Version].Compare(numbers[a.Version]) })
	return entries
}

// Choose returns the version that is written exactly as version is, or else the newest that it allows.
func (x Index) Choose(name, version string, devel bool) (Entry, error) {
	if len(x[name]) == 0 {
		return Entry{}, errors.New("no chart name found")
	}
	if i := slices.IndexFunc(x[name], func(entry Entry) bool { return entry.Version == version }); i >= 0 {
		return x[name][i], nil
	}
	allowed, err := ParseConstraint(version, devel)
	if err != nil {
		return Entry{}, err
	}
	if versions := x.Versions(name, allowed); len(versions) > 0 {
		return versions[0], nil
	}
	return Entry{}, fmt.Errorf("no chart version found for %s-%s", name, version)
}

func (h Home) indexFile(name string) string {
	return filepath.Join(h.CacheDirectory, filepath.Base(name)+"-index.yaml")
}

func (h Home) chartsFile(name string) string {
	return filepath.Join(h.CacheDirectory, filepath.Base(name)+"-charts.txt")
}

// ReadIndex reads a cached index, whether Helm or WriteIndex wrote it.
func (h Home) ReadIndex(name string) (Index, error) {
	text, err := os.ReadFile(h.indexFile(name))
	if err != nil {
		return nil, err
	}
	// As in Helm, a JSON index goes to the JSON parser, because JSON has escapes that YAML lacks.
	unmarshal := yamlv3.Unmarshal
	if json.Valid(text) {
		unmarshal = json.Unmarshal
	}
	var f indexFile
	if err := unmarshal(text, &f); err != nil {
		return nil, fmt.Errorf("no cached repo found. (try 'helm repo update'): %s: %w", h.indexFile(name), err)
	}
	return f.Entries, nil
}

// WriteIndex caches an index. It writes JSON, which every Helm reads as well, and which is parsed much faster than YAML.
func (h Home) WriteIndex(name string, index Index) error {
	text, err := json.Marshal(indexFile{APIVersion: "v1", Entries: index})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(h.CacheDirectory, 0o755); err != nil {
		return err
	}
	names := strings.Join(append(slices.Sorted(maps.Keys(index)), ""), "\n")
	return errors.Join(WriteFile(h.indexFile(name), text, 0o644), WriteFile(h.chartsFile(name), []byte(names), 0o644))
}
