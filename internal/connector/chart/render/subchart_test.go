package render

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
)

const aliasOfAMF = ", {name: amf, version: 1.0.0, alias: second, condition: amf.size}"

// umbrellaChart returns the chart core, with the subcharts amf, amf's db and smf. Each chart renders one ConfigMap.
func umbrellaChart(moreDependencies string) chartFiles {
	files := chartFiles{}
	add := func(directory, name, dependencies, defaults string) {
		files[directory+"Chart.yaml"] = fmt.Sprintf("{apiVersion: v2, name: %s, version: 1.0.0, dependencies: [%s]}", name, dependencies)
		files[directory+"values.yaml"] = defaults
		files[directory+"templates/a.yaml"] = object("v1", "ConfigMap", "{{ .Chart.Name }}")
	}
	const dependencies = `{name: amf, version: 1.0.0, condition: "amf.run,useAMF"},` +
		` {name: smf, version: 1.0.0, tags: [core], import-values: [data]}`
	add("", "core", dependencies+moreDependencies, "{useAMF: false, global: {db: true}}")
	add("charts/amf/", "amf", `{name: db, version: 1.0.0, condition: "db.run,global.db"}`, "{run: true}")
	add("charts/amf/charts/db/", "db", "", "{port: 1}")
	add("charts/smf/", "smf", "", "{exports: {data: {imported: 1}}}")
	return files
}

// silenceHelm hides Helm's warnings about conditions that are not booleans.
func silenceHelm(t *testing.T) {
	original := log.Writer()
	log.SetOutput(io.Discard)
	t.Cleanup(func() { log.SetOutput(original) })
}

func TestConditionsAndTagsDecideWhichSubchartsRender(t *testing.T) {
	silenceHelm(t)
	for name, test := range map[string]struct {
		moreDependencies, values string
		want                     []string
	}{
		"the first condition":  {"", "", []string{"core", "amf", "amf/db", "smf"}},
		"a disabled parent":    {"", "amf: {run: false}", []string{"core", "smf"}},
		"not a boolean":        {"", "amf: {run: 'true'}", []string{"core", "smf"}},
		"the second condition": {"", "{amf: {run: 1}, useAMF: true}", []string{"core", "amf", "amf/db", "smf"}},
		"a nested condition":   {"", "amf: {db: {run: false}}", []string{"core", "amf", "smf"}},
		"a global condition":   {"", "global: {db: false}", []string{"core", "amf", "smf"}},
		"a tag":                {"", "tags: {core: false}", []string{"core", "amf", "amf/db"}},
		"a disabled alias":     {aliasOfAMF, "amf: {size: false}", []string{"core", "amf", "amf/db", "smf"}},
		"only the alias":       {aliasOfAMF, "amf: {run: false, size: true}", []string{"core", "second", "second/db", "smf"}},
	} {
		t.Run(name, func(t *testing.T) {
			var charts []string
			for _, source := range sources(mustRender(t, newJob(t, umbrellaChart(test.moreDependencies), test.values)).Manifest) {
				directory := path.Dir(path.Dir(source))
				charts = append(charts, strings.TrimPrefix(strings.ReplaceAll(directory, "/charts/", "/"), "core/"))
			}
			require.ElementsMatch(t, test.want, charts)
		})
	}
}

func TestValuesAreImportedOnlyFromEnabledSubcharts(t *testing.T) {
	files := umbrellaChart("")
	files[notesFile] = `{{ .Values.imported | default "nothing" }}`
	require.Equal(t, "1", mustRender(t, newJob(t, files, "")).Notes)
	require.Equal(t, "nothing", mustRender(t, newJob(t, files, "tags: {core: false}")).Notes)
}

// describeTree returns everything that rendering reads of a chart and its subcharts.
func describeTree(t *testing.T, c *chart.Chart) []string {
	text, err := json.Marshal(c)
	require.NoError(t, err)
	all := []string{c.ChartFullPath() + " " + string(text)}
	for _, subchart := range c.Dependencies() {
		all = append(all, describeTree(t, subchart)...)
	}
	return all
}

func randomSwitches(random *rand.Rand) values.Values {
	keys := strings.Fields("useAMF amf amf.run amf.db amf.db.run amf.size amf.global.db global global.db tags tags.core smf.exports size")
	leaves := []any{true, false, true, false, nil, "true", 1, values.Values{}}
	switches := values.Values{}
	for range random.IntN(3) {
		var key values.Path
		for step := range strings.SplitSeq(keys[random.IntN(len(keys))], ".") {
			key = append(key, step)
		}
		switches = chartutil.MergeTables(values.Copy(key.Tree(leaves[random.IntN(len(leaves))])), switches)
	}
	return switches
}

// Renders start from a cached chart, so this also shows that no render affects a later render.
func TestSubchartsAreThoseThatHelmEnablesInAFreshChart(t *testing.T) {
	if testing.Short() {
		t.Skip("loads 1,200 charts")
	}
	silenceHelm(t)
	for name, moreDependencies := range map[string]string{"by name": "", "with an alias": aliasOfAMF} {
		t.Run(name, func(t *testing.T) {
			packed := packChart(t, umbrellaChart(moreDependencies))
			random := rand.New(rand.NewPCG(1, 2))
			outcomes := map[string]bool{}
			for range 600 {
				switches := randomSwitches(random)
				fresh, err := archive.Load(packed, defaultEnv.Limits)
				require.NoError(t, err)
				helmErr := chartutil.ProcessDependenciesWithMerge(fresh, switches)

				ours, err := loadChart(Job{Archive: packed}, defaultEnv.Limits, nil)
				require.NoError(t, err)
				err = ours.mergeValues(switches, Previous{})
				if helmErr != nil {
					require.Error(t, err, switches)
					continue
				}
				require.NoError(t, err, switches)
				tree := describeTree(t, ours.chart)
				require.Equal(t, describeTree(t, fresh), tree, switches)
				outcomes[strings.Join(tree, "")] = true
				ours.chart.Values["changedByATemplate"] = true
			}
			require.Greater(t, len(outcomes), 4)
		})
	}
}
