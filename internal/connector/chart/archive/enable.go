package archive

import (
	"encoding/json"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Enable returns the chart with only the subcharts that the values enable, and with what it imports
// from them. source is the digest of its archive if it is as LoadCopy returned it, and else empty.
//
// Helm copies all the values again for each subchart, which can take as long as the rest of a
// rendering. Its result depends on few of them, so it is kept for when those come again.
func Enable(c *chart.Chart, source kdu.Digest, given values.Values) (*chart.Chart, error) {
	names := map[string]bool{"tags": true, chartutil.GlobalKey: true}
	if source == "" || len(c.Dependencies()) == 0 || !noteSwitchNames(c, names) {
		return c, chartutil.ProcessDependenciesWithMerge(c, given)
	}
	text, err := json.Marshal(switches(given, names))
	if err != nil {
		return nil, err
	}
	key := kdu.DigestOf(append(text, source...))
	if enabled, ok := recent.Get(key); ok {
		return copyOf(enabled)
	}
	if err := chartutil.ProcessDependenciesWithMerge(c, given); err != nil {
		return nil, err
	}
	recent.Put(key, c, sizeOf(c))
	return copyOf(c)
}

// noteSwitchNames adds each key on the way to a subchart's values, a condition or a tag. It reports
// false for a chart with an alias: Helm lets those share their own subcharts, which a copy would not.
func noteSwitchNames(c *chart.Chart, names map[string]bool) bool {
	paths := []string{c.Name()}
	for _, dependency := range c.Metadata.Dependencies {
		if dependency == nil || dependency.Alias != "" {
			return false
		}
		paths = slices.Concat(paths, dependency.Tags, strings.Split(strings.TrimSpace(dependency.Condition), ","))
	}
	for _, path := range paths {
		for _, name := range append(strings.Split(path, "."), path) {
			names[name] = true
		}
	}
	return !slices.ContainsFunc(c.Dependencies(), func(subchart *chart.Chart) bool { return !noteSwitchNames(subchart, names) })
}

// switches returns the part of a tree that lies along the names. Of a leaf it keeps whether it is true, false or null.
func switches(tree values.Values, names map[string]bool) values.Values {
	part := values.Values{}
	for key, value := range tree {
		if !names[key] {
			continue
		}
		switch value := value.(type) {
		case values.Values:
			part[key] = switches(value, names)
		case bool, nil:
			part[key] = value
		default:
			part[key] = "other"
		}
	}
	return part
}
