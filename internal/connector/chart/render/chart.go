package render

import (
	"encoding/json"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// loaded is a chart on its way to being rendered. That changes it, so it serves once.
type loaded struct {
	chart *chart.Chart
	// given are the user's values, once they are settled.
	given values.Values
}

// load reads an archive, and checks that the chart in it can be installed.
func load(packed []byte, limits kdu.Limits, warn func(string)) (*loaded, error) {
	c, err := archive.LoadCopy(packed, limits)
	if err == nil {
		err = archive.Summarize(c).CheckInstallable()
	}
	if err != nil {
		return nil, kdu.InField("chart", err)
	}
	if i := slices.IndexFunc(c.Raw, func(file *chart.File) bool { return file.Name == "values.yaml" }); i >= 0 && archive.IsPlain(c) {
		// These defaults are the caller's, and are read as a layer is.
		c.Values, err = values.FromYAML(string(c.Raw[i].Data), func(warning string) { warn("values.yaml: " + warning) })
	}
	return &loaded{chart: c}, err
}

// fromRecord returns the chart that a release's record holds. A record has no subcharts, and
// rendering without them would prune their objects, so any sign of one is ChartNotKept.
func fromRecord(recorded json.RawMessage, manifest string) (*loaded, error) {
	c, err := decodeRecorded(recorded)
	if err != nil {
		return nil, err
	}
	if len(c.Metadata.Dependencies) > 0 || c.Lock != nil || strings.Contains(manifest, "# Source: "+c.Name()+"/charts/") {
		return nil, kdu.FieldErrorf(kdu.ChartNotKept, "chart",
			"send %s %s, with Adopt or Upgrade: Helm wrote the deployed revision, and its record lacks the subcharts", c.Name(), c.Metadata.Version)
	}
	return &loaded{chart: c}, nil
}

func decodeRecorded(recorded json.RawMessage) (*chart.Chart, error) {
	var c chart.Chart
	if err := json.Unmarshal(recorded, &c); err != nil || c.Metadata == nil {
		return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the release's record holds no readable chart")
	}
	if !archive.IsPlain(&c) {
		return &c, nil
	}
	// These defaults are the caller's, whose whole numbers stay whole.
	exact, err := values.FromJSON(recorded)
	c.Values, _ = exact["values"].(values.Values)
	return &c, err
}
