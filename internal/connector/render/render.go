package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Setting is what templates learn of the release and its cluster.
type Setting struct {
	Name, Namespace string
	Revision        int
	IsUpgrade       bool
	SubchartNotes   bool
	APIs            *cluster.APIs
	Lookup          Lookup
}

// Output is the content of a revision.
type Output struct {
	// Chart and Values are as a release's record keeps them.
	Chart, Values json.RawMessage
	Manifest      string
	Hooks         []*release.Hook
	Notes         string
	Warnings      []string
}

// Render runs the templates.
func (p *Prepared) Render(setting Setting) (*Output, error) {
	capabilities, err := p.capabilities(setting.APIs)
	if err != nil {
		return nil, err
	}
	const schemaChecked = true
	top, err := chartutil.ToRenderValuesWithSchemaValidation(p.chart, p.given, chartutil.ReleaseOptions{
		Name: setting.Name, Namespace: setting.Namespace, Revision: setting.Revision,
		IsInstall: !setting.IsUpgrade, IsUpgrade: setting.IsUpgrade,
	}, capabilities, schemaChecked)
	if err != nil {
		return nil, misfit(err)
	}
	provider := &lookupProvider{apis: setting.APIs, lookup: setting.Lookup}
	files, err := engine.RenderWithClientProvider(p.chart, top, provider)
	if provider.fault != nil {
		return nil, fmt.Errorf("the chart's lookup failed: %w", provider.fault)
	}
	if err != nil {
		return nil, kdu.Errorf(kdu.TemplateError, "the chart does not render: %v", err)
	}

	out := &Output{Notes: p.takeNotes(files, setting.SubchartNotes)}
	var sorted []releaseutil.Manifest
	if out.Hooks, sorted, err = releaseutil.SortManifests(files, nil, releaseutil.InstallOrder); err != nil {
		return nil, kdu.Errorf(kdu.TemplateError, "the chart renders text that is no object: %v", err)
	}
	var text strings.Builder
	for _, document := range sorted {
		fmt.Fprintf(&text, "---\n# Source: %s\n%s\n", document.Name, document.Content)
	}
	out.Manifest = text.String()
	if p.chart.Metadata.Deprecated {
		out.Warnings = append(out.Warnings, fmt.Sprintf("the chart %s is deprecated", p.Name()))
	}
	if out.Chart, err = json.Marshal(p.chart); err == nil && len(p.given) > 0 {
		out.Values, err = json.Marshal(p.given)
	}
	return out, err
}

func (p *Prepared) capabilities(apis *cluster.APIs) (*chartutil.Capabilities, error) {
	version := apis.Version
	if wanted := p.chart.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, version.GitVersion) {
		return nil, kdu.Errorf(kdu.IncompatibleCluster, "the chart %s needs kubeVersion %s, and the cluster runs %s", p.Name(), wanted, version.GitVersion)
	}
	return &chartutil.Capabilities{
		KubeVersion: chartutil.KubeVersion{Version: version.GitVersion, Major: version.Major, Minor: version.Minor},
		APIVersions: apis.Names(),
		HelmVersion: chartutil.DefaultCapabilities.HelmVersion,
	}, nil
}

// takeNotes removes every NOTES.txt from files, and returns the chart's own, then the others if asked.
func (p *Prepared) takeNotes(files map[string]string, withSubcharts bool) string {
	own := path.Join(p.Name(), "templates", "NOTES.txt")
	notes := []string{files[own]}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.HasSuffix(name, "NOTES.txt") {
			if withSubcharts && name != own {
				notes = append(notes, files[name])
			}
			delete(files, name)
		}
	}
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "\n")
}
