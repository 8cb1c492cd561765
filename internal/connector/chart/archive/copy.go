package archive

import (
	"slices"

	"github.com/mitchellh/copystructure"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

// recent has the charts that this worker has rendered last. They are never handed out themselves.
var recent = lru.New[kdu.Digest, *chart.Chart](16 * kdu.MiB)

// LoadCopy is Load for a chart that is likely to come again. The caller, and the chart's templates, may
// change all of it but the content of its files.
func LoadCopy(archive []byte, limits kdu.Limits) (*chart.Chart, error) {
	digest := kdu.DigestOf(archive)
	if cached, ok := recent.Get(digest); ok {
		return copyOf(cached)
	}
	loaded, err := Load(archive, limits)
	if err != nil {
		return nil, err
	}
	recent.Put(digest, loaded, sizeOf(loaded))
	return copyOf(loaded)
}

func sizeOf(c *chart.Chart) (size kdu.Bytes) {
	const parsed = 8
	for _, file := range c.Raw {
		if size += kdu.Bytes(len(file.Data)); file.Name == "values.yaml" {
			size += parsed * kdu.Bytes(len(file.Data))
		}
	}
	for _, subchart := range c.Dependencies() {
		size += sizeOf(subchart)
	}
	return size
}

func copyOf(original *chart.Chart) (*chart.Chart, error) {
	c := new(*original)
	metadata, err := copystructure.Copy(c.Metadata)
	if err != nil {
		return nil, err
	}
	c.Metadata, _ = metadata.(*chart.Metadata)
	if c.Templates, c.Files = slices.Clone(c.Templates), slices.Clone(c.Files); c.Values != nil {
		c.Values = values.Copy(c.Values)
	}
	c.SetDependencies()
	for _, subchart := range original.Dependencies() {
		if subchart, err = copyOf(subchart); err != nil {
			return nil, err
		}
		c.AddDependency(subchart)
	}
	return c, nil
}
