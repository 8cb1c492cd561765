package archive

import (
	"strings"

	"helm.sh/helm/v3/pkg/chart"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DescribeRequest is the input of Describe.
type DescribeRequest struct {
	Archive *kdu.Blob
	// CRDs is whether to return the files in crds/.
	CRDs bool
}

// Blob returns the archive, for the worker to stream.
func (r DescribeRequest) Blob() *kdu.Blob { return r.Archive }

// Describe returns the parts of InspectChart's response that need no rendering.
var Describe = worker.Task[DescribeRequest, worker.Message[*kdumgrv1.InspectChartResponse]]{Name: "describe", Run: describe}

func describe(env worker.Env, reading DescribeRequest) (worker.Message[*kdumgrv1.InspectChartResponse], error) {
	out := &kdumgrv1.InspectChartResponse{}
	c, err := Load(reading.Archive, env.Limits)
	if err != nil {
		return worker.Wrap(out), err
	}
	// Protobuf refuses strings that are not UTF-8.
	text := func(data []byte) string { return strings.ToValidUTF8(string(data), "\uFFFD") }
	out.Metadata = metadataProto(c.Metadata)
	out.Schema = text(c.Schema)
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

func metadataProto(m *chart.Metadata) *kdumgrv1.ChartMetadata {
	out := &kdumgrv1.ChartMetadata{
		Name: m.Name, Version: m.Version, AppVersion: m.AppVersion, Description: m.Description, ApiVersion: m.APIVersion, Type: m.Type,
		KubeVersion: m.KubeVersion, Deprecated: m.Deprecated, Home: m.Home, Icon: m.Icon, Sources: m.Sources, Keywords: m.Keywords,
		Annotations: m.Annotations,
	}
	for _, maintainer := range m.Maintainers {
		out.Maintainers = append(out.Maintainers, &kdumgrv1.Maintainer{Name: maintainer.Name, Email: maintainer.Email, Url: maintainer.URL})
	}
	for _, d := range m.Dependencies {
		out.Dependencies = append(out.Dependencies, &kdumgrv1.Dependency{
			Name: d.Name, Version: d.Version, Repository: d.Repository, Condition: d.Condition, Alias: d.Alias, Tags: d.Tags,
		})
	}
	return out
}
