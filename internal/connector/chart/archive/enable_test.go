package archive

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// describeTree returns all of a chart and its subcharts that rendering reads.
func describeTree(t *testing.T, c *chart.Chart) []string {
	text, err := json.Marshal(c)
	require.NoError(t, err)
	all := []string{c.ChartFullPath() + " " + string(text)}
	for _, subchart := range c.Dependencies() {
		all = append(all, describeTree(t, subchart)...)
	}
	return all
}

func TestKeptSubchartsAreThoseThatHelmEnables(t *testing.T) {
	log.SetOutput(io.Discard)
	paths := []string{"useAMF", "amf", "amf.run", "amf.db", "amf.db.run", "amf.size", "amf.global.db", "global", "global.db", "tags", "tags.core", "smf.exports", "size"}
	leaves := []any{true, false, true, false, nil, "true", 1, values.Values{}}
	for name, more := range map[string]string{"by name": "", "with aliases": ", {name: amf, version: 1.0.0, alias: second, condition: amf.size}"} {
		t.Run(name, func(t *testing.T) {
			files, limits := Files{}, kdu.DefaultLimits()
			add := func(directory, name, dependencies, defaults string) {
				files[directory+"Chart.yaml"] = fmt.Appendf(nil, "{apiVersion: v2, name: %s, version: 1.0.0, dependencies: [%s]}", name, dependencies)
				files[directory+"values.yaml"] = []byte(defaults)
			}
			add("", "core", `{name: amf, version: 1.0.0, condition: "amf.run,useAMF"}, {name: smf, version: 1.0.0, tags: [core], import-values: [data]}`+more, "{useAMF: false, global: {db: true}}")
			add("charts/amf/", "amf", `{name: db, version: 1.0.0, condition: "db.run,global.db"}`, "{run: true}")
			add("charts/amf/charts/db/", "db", "", "{port: 1}")
			add("charts/smf/", "smf", "", "{exports: {data: {imported: 1}}}")
			packed, err := Pack.Run(worker.Env{Limits: limits}, files)
			require.NoError(t, err)

			random, outcomes := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
			for range 600 {
				given := values.Values{}
				for range random.IntN(3) {
					steps, leaf := strings.Split(paths[random.IntN(len(paths))], "."), leaves[random.IntN(len(leaves))]
					for i := len(steps) - 1; i > 0; i-- {
						leaf = values.Values{steps[i]: leaf}
					}
					given = chartutil.MergeTables(values.Copy(values.Values{steps[0]: leaf}), given)
				}
				helms, err := Load(packed, limits)
				require.NoError(t, err)
				refused := chartutil.ProcessDependenciesWithMerge(helms, given)

				ours, source, err := LoadCopy(packed, limits)
				require.NoError(t, err)
				ours, err = Enable(ours, source, given)
				if refused != nil {
					require.Error(t, err, given)
					continue
				}
				require.NoError(t, err, given)
				tree := describeTree(t, ours)
				require.Equal(t, describeTree(t, helms), tree, given)
				outcomes[strings.Join(tree, "")], ours.Values["spoilt"] = true, true
			}
			require.Greater(t, len(outcomes), 4)
		})
	}
}
