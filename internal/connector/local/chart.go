// Package local reads a client's own files as Helm does: charts, kubeconfigs and Helm's directories. It runs in the
// client's process and never in a server's. It imports only the parts of Helm and client-go that start quickly, and their types
// do not leave it.
package local

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/connector/chart/pack"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Chart is a chart with its subcharts.
type Chart struct{ loaded *chart.Chart }

// clientLimits are generous, because the server enforces its own on the archive.
func clientLimits() kdu.Limits {
	limits := kdu.DefaultLimits()
	limits.Archive.Max, limits.Unpacked.Max, limits.File.Max = math.MaxInt32, math.MaxInt32, math.MaxInt32
	return limits
}

// LoadChart reads a chart's directory or archive.
func LoadChart(path string) (Chart, error) {
	pack.SetLoaderLimits(clientLimits())
	loaded, err := loader.Load(path)
	return Chart{loaded}, err
}

// ParseChart reads a downloaded archive.
func ParseChart(archive []byte) (Chart, error) {
	pack.SetLoaderLimits(kdu.DefaultLimits())
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	return Chart{loaded}, err
}

// Name returns the chart's name.
func (c Chart) Name() string { return c.loaded.Name() }

// Version returns the chart's version.
func (c Chart) Version() string { return c.loaded.Metadata.Version }

// FileName returns the usual name of the chart's archive.
func (c Chart) FileName() string { return path.Base(c.Name() + "-" + c.Version() + ".tgz") }

// Pack returns the archive of a chart that was read from a directory.
func (c Chart) Pack() ([]byte, error) {
	files := pack.Files{}
	for _, file := range c.loaded.Raw {
		files[file.Name] = file.Data
		if strings.Contains("/"+file.Name, "/templates/") {
			files[file.Name] = pack.ToUTF8(file.Data)
		}
	}
	// PackDirectory applies .helmignore again, because Helm finds no rules in a file that was saved as UTF-16.
	return files.PackDirectory(clientLimits())
}

// Expand writes the chart's files into a directory with the chart's name, below parent. No file can end up outside parent.
func (c Chart) Expand(parent string) error {
	root, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for _, file := range c.loaded.Raw {
		name := path.Join(c.Name(), file.Name)
		if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
			return err
		}
		if err := root.WriteFile(name, file.Data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// MetadataYAML returns Chart.yaml as Helm has understood it.
func (c Chart) MetadataYAML() (string, error) {
	text, err := yaml.Marshal(c.loaded.Metadata)
	return string(text), err
}

// ValuesYAML returns the text of values.yaml. found is false if the chart has no default values.
func (c Chart) ValuesYAML() (text string, found bool) {
	text, found = findFile(c.loaded.Raw, "values.yaml")
	return text, found && c.loaded.Values != nil
}

// ValuesAt returns the default values that a JSONPath template selects. As in Helm, a path that fails selects nothing.
func (c Chart) ValuesAt(template string) (string, error) {
	parsed := jsonpath.New("values")
	if err := parsed.Parse(template); err != nil {
		return "", fmt.Errorf("error parsing jsonpath %s: %w", template, err)
	}
	var selected strings.Builder
	_ = parsed.Execute(&selected, c.loaded.Values)
	return selected.String(), nil
}

// Readme returns the chart's README, if it has one.
func (c Chart) Readme() (text string, found bool) {
	return findFile(c.loaded.Files, "readme.md", "readme.txt", "readme")
}

func findFile(files []*chart.File, lowerCaseNames ...string) (text string, found bool) {
	for _, file := range files {
		if slices.Contains(lowerCaseNames, strings.ToLower(file.Name)) {
			return string(file.Data), true
		}
	}
	return "", false
}

// CRDs returns the text of each file in the crds/ directories of the chart and its subcharts.
func (c Chart) CRDs() (texts []string) {
	for _, crd := range c.loaded.CRDObjects() {
		texts = append(texts, string(crd.File.Data))
	}
	return texts
}
