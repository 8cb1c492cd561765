// Package render turns a chart and values into a manifest, hooks and notes, with Helm's own engine
// and the checks that Helm's CLI and actions make around it.
package render

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Chart is a loaded chart. Rendering changes it, so it serves once.
type Chart struct{ chart *chart.Chart }

// Name returns the chart's name.
func (c *Chart) Name() string { return c.chart.Name() }

func invalidChart(format string, args ...any) error {
	return kdu.FieldErrorf(kdu.InvalidChart, "chart.archive", format, args...)
}

// Load reads an archive, and checks that the chart in it can be installed.
func Load(archive []byte) (*Chart, error) {
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	switch {
	case errors.Is(err, gzip.ErrHeader), errors.Is(err, io.EOF):
		return nil, invalidChart("is not a chart: send the bytes of a .tgz, as `helm package` writes it")
	case err != nil:
		return nil, invalidChart("is not a chart: %v", err)
	case loaded.Metadata.Type == "library":
		return nil, invalidChart("%s is a library chart, which cannot be installed", loaded.Name())
	}
	var missing []string
	for _, wanted := range loaded.Metadata.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(c *chart.Chart) bool { return c.Name() == wanted.Name }) {
			missing = append(missing, wanted.Name)
		}
	}
	if len(missing) > 0 {
		return nil, invalidChart("Chart.yaml depends on %s, missing from charts/: run `helm dependency build` before packaging",
			kdu.Enumerate(missing, ", "))
	}
	return &Chart{loaded}, nil
}

// FromRecord returns the chart that a release's record holds. A record has no subcharts, and
// rendering without them would prune their objects, so any sign of one is ChartNotKept.
func FromRecord(recorded json.RawMessage, manifest string) (*Chart, error) {
	loaded, err := decodeRecorded(recorded)
	if err != nil {
		return nil, err
	}
	if len(loaded.Metadata.Dependencies) > 0 || loaded.Lock != nil || strings.Contains(manifest, "# Source: "+loaded.Name()+"/charts/") {
		return nil, kdu.FieldErrorf(kdu.ChartNotKept, "chart",
			"send %s %s: Helm wrote the deployed revision, and its record lacks the subcharts", loaded.Name(), loaded.Metadata.Version)
	}
	return &Chart{loaded}, nil
}

func decodeRecorded(recorded json.RawMessage) (*chart.Chart, error) {
	var loaded chart.Chart
	if err := json.Unmarshal(recorded, &loaded); err != nil || loaded.Metadata == nil {
		return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the release's record holds no readable chart")
	}
	return &loaded, nil
}
