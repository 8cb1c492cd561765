// Package engine has the steps of rendering in which Helm 3 and Helm 4 differ. Package render does all the other steps, and
// puts them in order.
//
// Charts are always loaded, and schemas always checked, by Helm 3's library. Helm 4's gives the same results, except for
// values.yaml, and has no limit on the size of one file.
package engine

import (
	"helm.sh/helm/v3/pkg/chart"
	helmengine "helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Engine is one Helm's way to render. Charts and hooks have Helm 3's types with either engine.
type Engine interface {
	// ReadValues parses a values file.
	ReadValues(text []byte) (values.Values, error)
	// ReadDefaults gives a freshly loaded chart and its subcharts the defaults that ReadValues finds in their values.yaml.
	ReadDefaults(c *chart.Chart) error
	// ProcessDependencies removes the subcharts that the values disable, gives the others their aliases, and imports their values.
	ProcessDependencies(c *chart.Chart, userValues values.Values) error
	// Coalesce returns the values merged with the defaults of the chart and its subcharts.
	Coalesce(c *chart.Chart, userValues values.Values) (values.Values, error)
	// ParseKubeVersion returns the form of a caller's Kubernetes version that is compared with a chart's kubeVersion.
	ParseKubeVersion(text string) (string, error)
	// Render runs the templates, and returns the output of each by its path.
	Render(c *chart.Chart, in Input) (map[string]string, error)
	// Split divides the templates' output into hooks and objects, each in the order in which they are installed.
	Split(files map[string]string) ([]*release.Hook, []manifest.Manifest, error)
	// PostRendersHooks reports whether a post-renderer sees the hooks too.
	PostRendersHooks() bool
}

// Input is what templates see besides the chart.
type Input struct {
	// Values is the result of Coalesce.
	Values          values.Values
	Name, Namespace string
	Revision        int
	IsUpgrade       bool
	// Server is the cluster's version. If it is nil, templates see KubeVersion, which ParseKubeVersion must have accepted.
	Server      *version.Info
	KubeVersion string
	APIVersions []string
	// Lookups answers the function `lookup`. If it is nil, that function finds nothing.
	Lookups helmengine.ClientProvider
}

// For returns a Helm's engine. For the zero version it returns Helm 3's.
func For(helm kdu.HelmVersion) Engine {
	if helm == kdu.Helm4 {
		return helm4{}
	}
	return helm3{}
}

// topLevel returns what both engines take as the top of the templates' data. They add .Chart, .Files and .Template themselves.
func topLevel[Values ~map[string]any, Capabilities any](in Input, capabilities *Capabilities) Values {
	return Values{
		"Values":       Values(in.Values),
		"Capabilities": capabilities,
		"Release": map[string]any{
			"Name": in.Name, "Namespace": in.Namespace, "Revision": in.Revision,
			"IsInstall": !in.IsUpgrade, "IsUpgrade": in.IsUpgrade, "Service": "Helm",
		},
	}
}
