package storage

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChartInfoIsFoundAtAnyPosition(t *testing.T) {
	const metadata = `"metadata": {"name": "nf", "version": "1.0.0", "appVersion": "2"}`
	whole := ChartInfo{Name: "nf", Version: "1.0.0", AppVersion: "2"}
	for chart, want := range map[string]ChartInfo{
		`{` + metadata + `, "files": []}`: whole,
		`{"lock": null, "schema": "metadata", "values": {"metadata": {"name": "other"}}, ` + metadata + `}`: whole,
		`{"files": []}`: {}, `{"metadata": null}`: {}, `null`: {}, `[1, 2, 3]`: {}, ``: {},
	} {
		require.Equal(t, want, (&Content{Chart: []byte(chart)}).ChartInfo(), chart)
	}
}
