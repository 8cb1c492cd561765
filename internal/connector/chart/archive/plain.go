package archive

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	plainAnnotation = "kdumgr/plain-files"
	plainChart      = "apiVersion: v2\nname: files\nversion: 0.0.0\nannotations:\n  " + plainAnnotation + `: "true"` + "\n"
)

// IsPlain reports whether a chart was made of plain manifests.
func IsPlain(c *chart.Chart) bool { return c.Metadata.Annotations[plainAnnotation] != "" }

// FromText returns the archive of a request's `files`.
var FromText = worker.Task[map[string]string, []byte]{Name: "from text", Run: fromText}

func fromText(env worker.Env, texts map[string]string) ([]byte, error) {
	clean := func(name string) string { return path.Clean(strings.ReplaceAll(name, `\`, "/")) }
	names := slices.Sorted(maps.Keys(texts))
	whole := slices.ContainsFunc(names, func(name string) bool { return clean(name) == "Chart.yaml" })
	files, origins := Files{}, map[string]string{}
	for _, given := range names {
		name := clean(given)
		if !fs.ValidPath(name) || name == "." {
			return nil, kdu.Errorf(kdu.InvalidChart, "%.200q is no path within a chart: it must be relative, and stay inside", given)
		}
		if !whole {
			if base := path.Base(name); base == "Chart.yaml" || name == "values.yml" || base == "values.yaml" && name != base {
				return nil, kdu.Errorf(kdu.InvalidChart, "%.200q would be taken for a manifest: a chart's own files are Chart.yaml and values.yaml, in no directory", given)
			}
			name = place(name)
		}
		if first, taken := origins[name]; taken {
			return nil, kdu.Errorf(kdu.InvalidChart, "%.200q and %.200q are both the chart's %s", first, given, name)
		}
		files[name], origins[name] = []byte(values.Clean(texts[given])), given
	}
	if _, err := values.FromYAML(string(files["values.yaml"]), func(string) {}); err != nil {
		return nil, kdu.Errorf(kdu.InvalidChart, "values.yaml: %v", err)
	}
	if whole {
		return files.packDirectory(env.Limits)
	}
	files["Chart.yaml"] = []byte(plainChart)
	return files.pack(env.Limits)
}

// place returns where a plain file goes in its chart.
func place(name string) string {
	if name == "values.yaml" || name == "values.schema.json" || strings.HasPrefix(name, "crds/") || strings.HasPrefix(name, "templates/") {
		return name
	}
	return "templates/" + name
}
