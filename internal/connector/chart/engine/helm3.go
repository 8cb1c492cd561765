package engine

import (
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"
	helmengine "helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

type helm3 struct{}

func (helm3) ReadValues(text []byte) (values.Values, error) { return chartutil.ReadValues(text) }

func (helm3) ReadDefaults(*chart.Chart) error { return nil }

func (helm3) ProcessDependencies(c *chart.Chart, userValues values.Values) error {
	return chartutil.ProcessDependenciesWithMerge(c, userValues)
}

func (helm3) Coalesce(c *chart.Chart, userValues values.Values) (values.Values, error) {
	return chartutil.CoalesceValues(c, userValues)
}

func (helm3) ParseKubeVersion(text string) (string, error) {
	version, err := chartutil.ParseKubeVersion(text)
	if err != nil {
		return "", err
	}
	return version.String(), nil
}

func (helm3) Render(c *chart.Chart, in Input) (map[string]string, error) {
	capabilities := &chartutil.Capabilities{APIVersions: in.APIVersions, HelmVersion: chartutil.DefaultCapabilities.HelmVersion}
	if server := in.Server; server != nil {
		capabilities.KubeVersion = chartutil.KubeVersion{Version: server.GitVersion, Major: server.Major, Minor: server.Minor}
	} else {
		version, err := chartutil.ParseKubeVersion(in.KubeVersion)
		if err != nil {
			return nil, err
		}
		capabilities.KubeVersion = *version
	}
	top := topLevel[chartutil.Values](in, capabilities)
	if in.Lookups == nil {
		return helmengine.Render(c, top)
	}
	return helmengine.RenderWithClientProvider(c, top, in.Lookups)
}

func (helm3) Split(files map[string]string) ([]*release.Hook, []manifest.Manifest, error) {
	hooks, sorted, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, nil, err
	}
	var objects []manifest.Manifest
	for _, object := range sorted {
		objects = append(objects, manifest.Manifest{Source: object.Name, Text: object.Content})
	}
	return hooks, objects, nil
}

func (helm3) PostRendersHooks() bool { return false }
