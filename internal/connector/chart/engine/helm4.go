package engine

import (
	"bytes"
	"fmt"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	helmengine "helm.sh/helm/v4/pkg/engine"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

type helm4 struct{}

func (helm4) ReadValues(text []byte) (values.Values, error) {
	return loader.LoadValues(bytes.NewReader(text))
}

// ReadDefaults parses each values.yaml again that may have several documents. Helm 3's loader has read only the first.
func (h helm4) ReadDefaults(c *chart.Chart) error {
	for _, file := range c.Raw {
		if file.Name != "values.yaml" || !bytes.Contains(file.Data, []byte("\n---")) {
			continue
		}
		var err error
		c.Values, err = h.ReadValues(file.Data)
		if err != nil {
			return fmt.Errorf("values.yaml of %s cannot be read: %w", c.Name(), err)
		}
	}
	for _, subchart := range c.Dependencies() {
		if err := h.ReadDefaults(subchart); err != nil {
			return err
		}
	}
	return nil
}

func (helm4) ProcessDependencies(c *chart.Chart, userValues values.Values) error {
	converted, err := toHelm4(c)
	if err != nil {
		return err
	}
	if err := chartutil.ProcessDependencies(converted, userValues); err != nil {
		return err
	}
	return fromHelm4(converted, c)
}

func (helm4) Coalesce(c *chart.Chart, userValues values.Values) (values.Values, error) {
	converted, err := toHelm4(c)
	if err != nil {
		return nil, err
	}
	return commonutil.CoalesceValues(converted, userValues)
}

func (helm4) ParseKubeVersion(text string) (string, error) {
	version, err := common.ParseKubeVersion(text)
	if err != nil {
		return "", err
	}
	return version.String(), nil
}

func (helm4) Render(c *chart.Chart, in Input) (map[string]string, error) {
	capabilities := &common.Capabilities{APIVersions: in.APIVersions, HelmVersion: common.DefaultCapabilities.HelmVersion}
	if server := in.Server; server != nil {
		capabilities.KubeVersion = common.KubeVersion{Version: server.GitVersion, Major: server.Major, Minor: server.Minor}
	} else {
		version, err := common.ParseKubeVersion(in.KubeVersion)
		if err != nil {
			return nil, err
		}
		capabilities.KubeVersion = *version
	}
	converted, err := toHelm4(c)
	if err != nil {
		return nil, err
	}
	top := topLevel[common.Values](in, capabilities)
	if in.Lookups == nil {
		return helmengine.Render(converted, top)
	}
	return helmengine.RenderWithClientProvider(converted, top, in.Lookups)
}

func (helm4) Split(files map[string]string) ([]*release.Hook, []manifest.Manifest, error) {
	hooks, sorted, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, nil, err
	}
	var objects []manifest.Manifest
	for _, object := range sorted {
		objects = append(objects, manifest.Manifest{Source: object.Name, Text: object.Content})
	}
	return hooksFromHelm4(hooks), objects, nil
}

func (helm4) PostRendersHooks() bool { return true }
