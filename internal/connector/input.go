package connector

import (
	"github.com/kdumgr/kdumgr/internal/connector/render"
	"github.com/kdumgr/kdumgr/internal/connector/values"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// CheckChart refuses an archive that holds no installable chart, and returns the chart's name.
func CheckChart(archive []byte) (string, error) {
	chart, err := render.Load(archive)
	if err != nil {
		return "", err
	}
	return chart.Name(), nil
}

// CheckValues refuses layers that cannot be read.
func CheckValues(layers []*kdumgrv1.ValuesLayer) error {
	_, _, err := values.Merge(layers)
	return err
}
