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
	// plainChartYAML is the Chart.yaml that plain manifests are given.
	plainChartYAML = "apiVersion: v2\nname: files\nversion: 0.0.0\nannotations:\n  " + plainAnnotation + `: "true"` + "\n"
)

// IsPlain reports whether FromText made the chart from plain manifests.
func IsPlain(c *chart.Chart) bool { return c.Metadata.Annotations[plainAnnotation] != "" }

// FromText returns the archive of a request's `files`. With a Chart.yaml the files are a whole chart.
// Without one they are plain manifests, which become the templates of a generated chart.
var FromText = worker.Task[map[string]string, []byte]{Name: "from text", Run: fromText}

func fromText(env worker.Env, texts map[string]string) ([]byte, error) {
	requestNames := slices.Sorted(maps.Keys(texts))
	hasChartYAML := slices.ContainsFunc(requestNames, func(name string) bool { return cleanPath(name) == "Chart.yaml" })
	files := Files{}
	requestNameOf := map[string]string{}
	for _, requestName := range requestNames {
		name := cleanPath(requestName)
		if !fs.ValidPath(name) || name == "." {
			return nil, kdu.Errorf(kdu.InvalidChart, "invalid path %.200q: a path must be relative, and stay inside the chart", requestName)
		}
		if !hasChartYAML {
			if isMisplacedChartFile(name) {
				return nil, kdu.Errorf(kdu.InvalidChart,
					"%.200q would be taken for a manifest: a chart's own files must be named Chart.yaml and values.yaml, with no directory",
					requestName)
			}
			name = plainFilePath(name)
		}
		if other, taken := requestNameOf[name]; taken {
			return nil, kdu.Errorf(kdu.InvalidChart,
				"%.200q and %.200q are both the chart's %s: rename one of them", other, requestName, name)
		}
		requestNameOf[name] = requestName
		files[name] = []byte(values.Normalize(texts[requestName]))
	}
	if _, err := values.FromYAML(string(files["values.yaml"]), func(string) {}); err != nil {
		return nil, kdu.Errorf(kdu.InvalidChart, "values.yaml: %v", err)
	}
	if hasChartYAML {
		return files.PackDirectory(env.Limits)
	}
	files["Chart.yaml"] = []byte(plainChartYAML)
	return files.Pack(env.Limits)
}

func cleanPath(name string) string { return path.Clean(strings.ReplaceAll(name, `\`, "/")) }

// isMisplacedChartFile reports whether a file among plain manifests was probably meant as Chart.yaml or values.yaml.
func isMisplacedChartFile(name string) bool {
	base := path.Base(name)
	return base == "Chart.yaml" || name == "values.yml" || base == "values.yaml" && name != base
}

// plainFilePath returns the path of a plain file in the generated chart.
func plainFilePath(name string) string {
	if name == "values.yaml" || name == "values.schema.json" || strings.HasPrefix(name, "crds/") || strings.HasPrefix(name, "templates/") {
		return name
	}
	return "templates/" + name
}
