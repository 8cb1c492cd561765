package render

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The tests call the tasks in this process, and not in a worker.
var defaultEnv = worker.Env{Limits: kdu.DefaultLimits()}

type chartFiles map[string]string

const (
	amfChartYAML = "apiVersion: v2\nname: amf\nversion: 1.0.0\n"
	dbChartYAML  = "apiVersion: v2\nname: db\nversion: 1.0.0\n"
	notesFile    = "templates/NOTES.txt"
)

// packChart packs the files as the chart amf, unless they include a Chart.yaml.
func packChart(t *testing.T, texts chartFiles) *kdu.Blob {
	t.Helper()
	all := chartFiles{"Chart.yaml": amfChartYAML}
	maps.Copy(all, texts)
	packed, err := archive.FromText.Run(defaultEnv, all)
	require.NoError(t, err)
	return kdu.BlobOf(packed)
}

func yamlLayer(text string) *kdumgrv1.ValuesLayer {
	return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}}
}

// newJob returns the install of the release north in the namespace core.
func newJob(t *testing.T, files chartFiles, valuesYAML string) Job {
	t.Helper()
	request := &kdumgrv1.RenderRequest{Name: "north", Namespace: "core", Values: []*kdumgrv1.ValuesLayer{yamlLayer(valuesYAML)}}
	return Job{Archive: packChart(t, files), Request: worker.Wrap(request), Revision: 1}
}

func mustRender(t *testing.T, job Job) Output {
	t.Helper()
	out, err := Task.Run(defaultEnv, job)
	require.NoError(t, err)
	return out
}

func renderError(t *testing.T, job Job, want kdu.Reason) kdu.Error {
	t.Helper()
	_, err := Task.Run(defaultEnv, job)
	require.Error(t, err)
	require.Equal(t, want, kdu.AsError(err).Reason, err.Error())
	return *kdu.AsError(err)
}

func object(apiVersion, kind, name string) string {
	return "apiVersion: " + apiVersion + "\nkind: " + kind + "\nmetadata:\n  name: " + name + "\n"
}

func sources(manifests []manifest.Manifest) (names []string) {
	for _, m := range manifests {
		names = append(names, m.Source)
	}
	return names
}

func TestObjectsAreInInstallOrderWithHooksApart(t *testing.T) {
	out := mustRender(t, newJob(t, chartFiles{
		"templates/a.yaml":       object("apps/v1", "Deployment", "amf"),
		"templates/b.yaml":       object("v1", "Service", "amf"),
		"templates/c.yaml":       object("v1", "ConfigMap", "amf"),
		"templates/empty.yaml":   "{{ if false }}x{{ end }}",
		"templates/_helpers.tpl": "not rendered",
		"templates/hook.yaml": object("batch/v1", "Job", "migrate") +
			"  annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-weight: '-5'}",
	}, ""))
	require.Equal(t, []string{"amf/templates/c.yaml", "amf/templates/b.yaml", "amf/templates/a.yaml"}, sources(out.Manifest))
	require.Len(t, out.Hooks, 1)
	require.Equal(t, []release.HookEvent{release.HookPreInstall, release.HookPreUpgrade}, out.Hooks[0].Events)
	require.Equal(t, -5, out.Hooks[0].Weight)
}

func TestTemplatesSeeTheRelease(t *testing.T) {
	const template = "{{ with .Release }}{{ .Name }} {{ .Namespace }} {{ .Revision }} {{ .IsInstall }} {{ .IsUpgrade }}{{ end }}"
	job := newJob(t, chartFiles{notesFile: template}, "")
	require.Equal(t, "north core 1 true false", mustRender(t, job).Notes)
	job.Revision, job.Request.M.IsUpgrade = 4, true
	require.Equal(t, "north core 4 false true", mustRender(t, job).Notes)
}

func TestSubchartNotesComeOnlyOnRequest(t *testing.T) {
	job := newJob(t, chartFiles{notesFile: "parent", "charts/db/Chart.yaml": dbChartYAML, "charts/db/" + notesFile: "subchart"}, "")
	out := mustRender(t, job)
	require.Equal(t, "parent", out.Notes)
	require.Empty(t, out.Manifest)
	job.Request.M.SubchartNotes = true
	require.Equal(t, "parent\nsubchart", mustRender(t, job).Notes)
}

func TestBrokenChartIsRefusedWithItsCause(t *testing.T) {
	for name, test := range map[string]struct {
		files   chartFiles
		values  string
		reason  kdu.Reason
		message string
	}{
		"required value": {chartFiles{"templates/a.yaml": `{{ required "set mcc" .Values.mcc }}`}, "", kdu.TemplateError, "set mcc"},
		"tab indent":     {chartFiles{"templates/a.yaml": "a:\n\tb: 1"}, "", kdu.TemplateError, "indent with spaces"},
		"library":        {chartFiles{"Chart.yaml": amfChartYAML + "type: library"}, "", kdu.InvalidChart, "library"},
		"missing subchart": {
			chartFiles{"Chart.yaml": amfChartYAML + "dependencies: [{name: db}]"}, "", kdu.InvalidChart, "missing from charts/",
		},
		"scalar for a subchart": {chartFiles{"charts/db/Chart.yaml": dbChartYAML}, "db: hunter2", kdu.InvalidValues, "db is a subchart"},
		"invalid schema":        {chartFiles{"values.schema.json": "{"}, "", kdu.InvalidChart, "values.schema.json"},
	} {
		t.Run(name, func(t *testing.T) {
			err := renderError(t, newJob(t, test.files, test.values), test.reason)
			require.Contains(t, err.Message, test.message)
			require.NotContains(t, err.Message, "hunter2")
		})
	}
}

func TestOutputLimitIsEnforced(t *testing.T) {
	env := defaultEnv
	env.Limits.Output.Max = kdu.KiB
	_, err := Task.Run(env, newJob(t, chartFiles{"templates/a.yaml": `# {{ repeat 2000 "a" }}`}, ""))
	require.True(t, kdu.Is(err, kdu.LimitExceeded), err)
	require.ErrorContains(t, err, "--max-render-output")
}

func TestKubeVersionIsCheckedAgainstTheChart(t *testing.T) {
	job := newJob(t, chartFiles{"Chart.yaml": amfChartYAML + "kubeVersion: '>=1.30.0'", notesFile: "{{ .Capabilities.KubeVersion }}"}, "")
	mustRender(t, job)
	job.Request.M.KubeVersion = "1.31.2"
	require.Equal(t, "v1.31.2", mustRender(t, job).Notes)
	job.Request.M.KubeVersion = "1.29.0"
	renderError(t, job, kdu.IncompatibleCluster)
	job.Request.M.KubeVersion = "latest"
	require.Equal(t, "kube_version", renderError(t, job, kdu.InvalidArgument).Field)
}

func TestSchemaViolationsNameKeysAndQuoteNoValue(t *testing.T) {
	files := chartFiles{
		"values.schema.json":           `{"required": ["mcc"], "properties": {"imsi": {"type": "integer"}}}`,
		"charts/db/Chart.yaml":         dbChartYAML,
		"charts/db/values.schema.json": `{"properties": {"auth/v1": {"properties": {"password": {"pattern": "^x"}}}}}`,
	}
	mustRender(t, newJob(t, files, "{mcc: 1, imsi: 9007199254740993}"))

	err := renderError(t, newJob(t, files, "{imsi: text, db: {auth/v1: {password: hunter2}}}"), kdu.SchemaViolation)
	require.Equal(t, "values", err.Field)
	for _, want := range []string{
		"the top level: missing property 'mcc'", "imsi: got string", "db.auth/v1.password: the value does not match",
	} {
		require.Contains(t, err.Message, want)
	}
	require.NotContains(t, err.Message, "hunter2")
}

func TestErrorsMaskSensitiveValues(t *testing.T) {
	job := newJob(t, chartFiles{"templates/a.yaml": `{{ fail (printf "bad %s" .Values.password) }}`}, "password: correct-horse")
	require.Contains(t, renderError(t, job, kdu.TemplateError).Message, "bad correct-horse")
	job.Request.M.Values[0].Sensitive = true
	require.Contains(t, renderError(t, job, kdu.TemplateError).Message, "bad "+kdu.Mask)
}

func TestPostRenderChangesObjectsButNotHooks(t *testing.T) {
	job := newJob(t, chartFiles{
		"templates/a.yaml":    object("v1", "ConfigMap", "a"),
		"templates/hook.yaml": object("v1", "ConfigMap", "hook") + "  annotations: {helm.sh/hook: pre-install}",
	}, "")
	job.Request.M.PostRender = &kdumgrv1.PostRender{Labels: map[string]string{"site": "edge"}}
	out := mustRender(t, job)
	require.Contains(t, out.Manifest[0].Text, "site: edge")
	require.NotContains(t, out.Hooks[0].Manifest, "site: edge")
}

func TestDeprecatedChartWarns(t *testing.T) {
	out := mustRender(t, newJob(t, chartFiles{"Chart.yaml": amfChartYAML + "deprecated: true"}, ""))
	require.Equal(t, []string{"the chart amf is deprecated"}, out.Warnings)
}

func TestPlainFilesKeepWholeNumbersAndWarnOfDuplicateKeys(t *testing.T) {
	job := newJob(t, nil, "")
	packed, err := archive.FromText.Run(defaultEnv, map[string]string{
		"values.yaml": "imsi: 999010000000123",
		"a.yaml":      object("v1", "ConfigMap", "a") + "data:\n  imsi: old\n  imsi: '{{ .Values.imsi }}'",
	})
	require.NoError(t, err)
	job.Archive = kdu.BlobOf(packed)
	out := mustRender(t, job)
	require.True(t, strings.HasSuffix(out.Manifest[0].Text, "imsi: '999010000000123'"), out.Manifest[0].Text)
	require.Len(t, out.Warnings, 1)
	require.Contains(t, out.Warnings[0], "data.imsi is set again")
}
