package archive

import (
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Summary is what tells whether a chart is complete.
type Summary struct {
	Name, Version string
	Library       bool
	// Missing are the dependencies that charts/ lacks.
	Missing []Dependency
}

// Dependency is a chart that another needs.
type Dependency struct {
	Name, Repository string
	// Version is the one in the lock file, if there is one, and else Chart.yaml's range.
	Version string
	// Unlocked is whether there is a lock file, and it has no version in that range.
	Unlocked bool
}

// LoadSummary returns an archive's summary.
var LoadSummary = worker.Task[[]byte, Summary]{Name: "survey", Run: func(env worker.Env, archive []byte) (Summary, error) {
	loaded, err := Load(archive, env.Limits)
	if err != nil {
		return Summary{}, err
	}
	return Summarize(loaded), nil
}}

// Summarize returns a chart's summary.
func Summarize(c *chart.Chart) Summary {
	summary := Summary{Name: c.Name(), Version: c.Metadata.Version, Library: c.Metadata.Type == "library"}
	for _, wanted := range c.Metadata.Dependencies {
		if slices.ContainsFunc(c.Dependencies(), func(subchart *chart.Chart) bool { return subchart.Name() == wanted.Name }) {
			continue
		}
		missing := Dependency{Name: wanted.Name, Repository: wanted.Repository, Version: wanted.Version}
		if c.Lock != nil {
			i := slices.IndexFunc(c.Lock.Dependencies, func(locked *chart.Dependency) bool {
				return locked != nil && locked.Name == wanted.Name &&
					(wanted.Version == "" || wanted.Version == locked.Version || chartutil.IsCompatibleRange(wanted.Version, locked.Version))
			})
			if missing.Unlocked = i < 0; i >= 0 {
				missing.Version = c.Lock.Dependencies[i].Version
			}
		}
		if !slices.Contains(summary.Missing, missing) {
			summary.Missing = append(summary.Missing, missing)
		}
	}
	return summary
}

// CheckInstallable refuses a chart that cannot be rendered as it is.
func (s Summary) CheckInstallable() error {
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

// Reading asks for what an archive says of itself.
type Reading struct {
	Archive []byte
	CRDs    bool
}

// Describe returns all of InspectChart's answer that needs no rendering.
var Describe = worker.Task[Reading, worker.Message[*kdumgrv1.InspectChartResponse]]{Name: "describe", Run: describe}

func describe(env worker.Env, reading Reading) (worker.Message[*kdumgrv1.InspectChartResponse], error) {
	out := &kdumgrv1.InspectChartResponse{}
	c, err := Load(reading.Archive, env.Limits)
	if err != nil {
		return worker.Wrap(out), err
	}
	text := func(data []byte) string { return strings.ToValidUTF8(string(data), "\uFFFD") }
	out.Metadata, out.Schema = metadataOf(c.Metadata), text(c.Schema)
	for _, file := range c.Raw {
		switch name := strings.ToLower(file.Name); {
		case file.Name == "values.yaml":
			out.Values = text(file.Data)
		case name == "readme.md", out.Readme == "" && (name == "readme.txt" || name == "readme"):
			out.Readme = text(file.Data)
		}
	}
	if reading.CRDs {
		for _, crd := range c.CRDObjects() {
			out.Crds = append(out.Crds, text(crd.File.Data))
		}
	}
	return worker.Wrap(out), nil
}

func metadataOf(m *chart.Metadata) *kdumgrv1.ChartMetadata {
	out := &kdumgrv1.ChartMetadata{
		Name: m.Name, Version: m.Version, AppVersion: m.AppVersion, Description: m.Description, ApiVersion: m.APIVersion, Type: m.Type,
		KubeVersion: m.KubeVersion, Deprecated: m.Deprecated, Home: m.Home, Icon: m.Icon, Sources: m.Sources, Keywords: m.Keywords,
		Annotations: m.Annotations,
	}
	for _, who := range m.Maintainers {
		out.Maintainers = append(out.Maintainers, &kdumgrv1.Maintainer{Name: who.Name, Email: who.Email, Url: who.URL})
	}
	for _, d := range m.Dependencies {
		out.Dependencies = append(out.Dependencies, &kdumgrv1.Dependency{
			Name: d.Name, Version: d.Version, Repository: d.Repository, Condition: d.Condition, Alias: d.Alias, Tags: d.Tags,
		})
	}
	return out
}
