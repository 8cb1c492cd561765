package render

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const printValues = "{{ toJson .Values }}"

// installed renders an install, and returns what an upgrade would read from its release.
func installed(t *testing.T, files chartFiles, valuesYAML string) Previous {
	t.Helper()
	job := newJob(t, files, valuesYAML)
	job.ForStorage = true
	out := mustRender(t, job)
	return Previous{Values: out.Values, Chart: out.Chart, Manifest: manifest.Join(out.Manifest)}
}

// The policies are Helm's --reset-then-reuse-values, --reuse-values and --reset-values.
func TestValuesPolicyDecidesWhatAnUpgradeKeeps(t *testing.T) {
	previous := installed(t, chartFiles{"values.yaml": "{image: old, mcc: default}"}, "{mcc: first, mnc: first}")
	for policy, want := range map[kdumgrv1.ValuesPolicy]string{
		kdumgrv1.ValuesPolicy_VALUES_POLICY_UNSPECIFIED: `{"image": "new", "added": "new", "mcc": "first", "mnc": "second"}`,
		kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE:       `{"image": "old", "mcc": "first", "mnc": "second"}`,
		kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE:     `{"image": "new", "added": "new", "mcc": "default", "mnc": "second"}`,
	} {
		job := newJob(t, chartFiles{"values.yaml": "{image: new, added: new, mcc: default}", notesFile: printValues}, "mnc: second")
		job.Previous = previous
		job.Previous.Policy = policy
		require.JSONEq(t, want, mustRender(t, job).Notes, policy)
	}
}

func TestNullRemovesPreviousValuesAndDefaults(t *testing.T) {
	files := chartFiles{"values.yaml": "{mcc: default, image: default}", notesFile: printValues}
	job := newJob(t, files, "{mcc: null, mnc: null}")
	job.Previous = installed(t, files, "{mcc: first, mnc: first}")
	require.JSONEq(t, `{"image": "default"}`, mustRender(t, job).Notes)
}

func TestRevisionStoresOnlyTheCallersValues(t *testing.T) {
	files := chartFiles{"values.yaml": "image: default"}
	require.Equal(t, `{"imsi":9007199254740993}`, string(installed(t, files, "imsi: 9007199254740993").Values))
	require.Empty(t, installed(t, files, "").Values)
}

func TestSensitiveKeysStaySensitiveInLaterRevisions(t *testing.T) {
	job := newJob(t, nil, "password: second-password")
	job.Previous = installed(t, nil, "password: first-password")
	job.Previous.Sensitive = []string{"password"}
	out := mustRender(t, job)
	require.Equal(t, job.Previous.Sensitive, out.Sensitive)
	require.ElementsMatch(t, []string{"first-password", "second-password"}, out.Secrets)
}

func TestUpgradeWithoutAnArchiveRendersTheStoredChart(t *testing.T) {
	job := newJob(t, nil, "mnc: second")
	job.Archive, job.Previous = nil, installed(t, chartFiles{"values.yaml": "image: default", notesFile: printValues}, "mcc: first")
	require.JSONEq(t, `{"image": "default", "mcc": "first", "mnc": "second"}`, mustRender(t, job).Notes)
}

// A release does not store subcharts, so rendering its chart alone would prune their objects.
func TestStoredChartWithSubchartsIsRefused(t *testing.T) {
	for name, chartYAML := range map[string]string{
		"declared":   amfChartYAML + "dependencies: [{name: db, version: 1.0.0}]",
		"undeclared": amfChartYAML,
	} {
		t.Run(name, func(t *testing.T) {
			job := newJob(t, nil, "")
			job.Archive, job.Previous = nil, installed(t, chartFiles{
				"Chart.yaml": chartYAML, "charts/db/Chart.yaml": dbChartYAML, "charts/db/templates/a.yaml": object("v1", "ConfigMap", "db"),
			}, "")
			require.Equal(t, "chart", renderError(t, job, kdu.ChartNotKept).Field)
		})
	}
}

func TestUnreadableRevisionIsAnErrorOnlyIfItIsNeeded(t *testing.T) {
	job := newJob(t, nil, "")
	job.Previous = Previous{Values: []byte("[1]"), Chart: []byte("{}")}
	renderError(t, job, kdu.ReleaseCorrupt)
	job.Previous.Policy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
	mustRender(t, job)
	job.Archive = nil
	renderError(t, job, kdu.ReleaseCorrupt)
}

func TestAllValuesHasSubchartDefaultsOnlyWithTheArchive(t *testing.T) {
	files := chartFiles{
		"values.yaml": "{image: default, mcc: default}", "charts/db/Chart.yaml": dbChartYAML, "charts/db/values.yaml": "port: 1",
	}
	job := Job{Previous: installed(t, files, "mcc: first")}
	all, err := AllValues.Run(defaultEnv, job)
	require.NoError(t, err)
	require.JSONEq(t, `{"image": "default", "mcc": "first"}`, string(all))

	job.Archive = packChart(t, files)
	all, err = AllValues.Run(defaultEnv, job)
	require.NoError(t, err)
	require.JSONEq(t, `{"image": "default", "mcc": "first", "db": {"port": 1, "global": {}}}`, string(all))
}
