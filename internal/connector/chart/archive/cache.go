package archive

import (
	"slices"

	"github.com/mitchellh/copystructure"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

// loadedCharts caches the charts that this worker process loaded last. Callers only ever get copies.
var loadedCharts = lru.New[kdu.Digest, *chart.Chart](16 * kdu.MiB)

// LoadCopy is Load with a cache. The caller and the chart's templates may change any part of the
// returned chart except the content of its files.
func LoadCopy(archive *kdu.Blob, limits kdu.Limits) (*chart.Chart, error) {
	if cached, ok := loadedCharts.Get(archive.Digest); ok {
		return copyChart(cached)
	}
	loaded, err := Load(archive, limits)
	if err != nil {
		return nil, err
	}
	loadedCharts.Put(archive.Digest, loaded, estimateMemory(loaded))
	return copyChart(loaded)
}

func estimateMemory(c *chart.Chart) kdu.Bytes {
	// Parsed values take about this many times the size of their text.
	const parsedValuesFactor = 8
	var size kdu.Bytes
	for _, file := range c.Raw {
		size += kdu.Bytes(len(file.Data))
		if file.Name == "values.yaml" {
			size += parsedValuesFactor * kdu.Bytes(len(file.Data))
		}
	}
	for _, subchart := range c.Dependencies() {
		size += estimateMemory(subchart)
	}
	return size
}

func copyChart(original *chart.Chart) (*chart.Chart, error) {
	c := new(*original)
	metadata, err := copystructure.Copy(c.Metadata)
	if err != nil {
		return nil, err
	}
	c.Metadata, _ = metadata.(*chart.Metadata)
	c.Templates = slices.Clone(c.Templates)
	c.Files = slices.Clone(c.Files)
	if c.Values != nil {
		c.Values = values.Copy(c.Values)
	}
	c.SetDependencies()
	for _, subchart := range original.Dependencies() {
		copied, err := copyChart(subchart)
		if err != nil {
			return nil, err
		}
		c.AddDependency(copied)
	}
	return c, nil
}
