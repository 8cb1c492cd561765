package render

import (
	"encoding/json"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/engine"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// loadedChart is a chart that is being rendered. Rendering modifies the chart, so each render needs its own.
type loadedChart struct {
	chart  *chart.Chart
	engine engine.Engine
	// userValues are the values without the chart's defaults, as `helm get values` shows them. mergeValues sets them.
	userValues values.Values
}

// loadChart returns the chart in the job's archive, or else the chart of the previous revision.
func loadChart(job Job, limits kdu.Limits, warn func(string)) (*loadedChart, error) {
	c := &loadedChart{engine: engine.For(job.helmVersion())}
	var err error
	if job.Archive == nil {
		c.chart, err = loadStoredChart(job.Previous)
	} else {
		c.chart, err = loadArchive(job.Archive, limits, c.engine, warn)
	}
	return c, err
}

// loadArchive loads a chart, and checks that it can be rendered.
func loadArchive(packed *kdu.Blob, limits kdu.Limits, helm engine.Engine, warn func(string)) (*chart.Chart, error) {
	c, err := archive.LoadCopy(packed, limits)
	if err != nil {
		return nil, kdu.InField("chart", err)
	}
	if err := archive.Summarize(c).CheckRenderable(); err != nil {
		return nil, kdu.InField("chart", err)
	}
	if err := helm.ReadDefaults(c); err != nil {
		return nil, kdu.FieldErrorf(kdu.InvalidChart, "chart", "%v", err)
	}
	i := slices.IndexFunc(c.Raw, func(file *chart.File) bool { return file.Name == "values.yaml" })
	if i >= 0 && archive.IsPlain(c) {
		// The caller wrote these defaults, so they are parsed like a values layer: with exact numbers and with warnings.
		c.Values, err = values.FromYAML(string(c.Raw[i].Data), func(warning string) { warn("values.yaml: " + warning) })
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// loadStoredChart returns the chart that a revision stores. Helm does not store subcharts, and rendering
// without them would prune their objects. So the error is ChartNotKept if there is any sign of a subchart.
func loadStoredChart(previous Previous) (*chart.Chart, error) {
	c, err := decodeStoredChart(previous.Chart)
	if err != nil {
		return nil, err
	}
	if len(c.Metadata.Dependencies) > 0 || c.Lock != nil || strings.Contains(previous.Manifest, "# Source: "+c.Name()+"/charts/") {
		return nil, kdu.FieldErrorf(kdu.ChartNotKept, "chart",
			"send %s %s, with Adopt or Upgrade: Helm wrote the deployed revision, and does not store its subcharts",
			c.Name(), c.Metadata.Version)
	}
	return c, nil
}

func decodeStoredChart(stored json.RawMessage) (*chart.Chart, error) {
	var c chart.Chart
	if err := json.Unmarshal(stored, &c); err != nil || c.Metadata == nil {
		return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the chart in the release Secret cannot be read")
	}
	if !archive.IsPlain(&c) {
		return &c, nil
	}
	// The caller wrote these defaults, so they are decoded again with exact numbers.
	exact, err := values.FromJSON(stored)
	if err != nil {
		return nil, err
	}
	c.Values, _ = exact["values"].(values.Values)
	return &c, nil
}
