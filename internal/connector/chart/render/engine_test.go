package render

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func withHelm(job Job, helm kdu.HelmVersion) Job {
	job.Request.M.HelmVersion = int32(helm)
	return job
}

func TestEnginesDifferAsTheHelmsDo(t *testing.T) {
	for name, test := range map[string]struct {
		files        chartFiles
		helm3, helm4 string
	}{
		"null defaults": {
			chartFiles{"values.yaml": "config: {a: 1, b: }", notesFile: "{{ toJson .Values.config }}"}, `{"a":1,"b":null}`, `{"a":1}`,
		},
		"several documents": {
			chartFiles{
				"values.yaml": "a: 1\n---\nb: 2", "charts/db/Chart.yaml": dbChartYAML, "charts/db/values.yaml": "c: 3\n---\nc: 4",
				notesFile: "{{ .Values.a }} {{ .Values.b }} {{ .Values.db.c }}",
			}, "1  3", "1 2 4",
		},
		"capabilities": {
			chartFiles{notesFile: `{{ semverCompare "^4" .Capabilities.HelmVersion.Version }} {{ .Capabilities.APIVersions.Has "apps/v1" }}`},
			"false true", "true true",
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, test.helm3, mustRender(t, withHelm(newJob(t, test.files, ""), kdu.Helm3)).Notes)
			require.Equal(t, test.helm4, mustRender(t, withHelm(newJob(t, test.files, ""), kdu.Helm4)).Notes)
		})
	}
}

func TestHelm4OrdersWebhooksBeforeCustomResources(t *testing.T) {
	job := newJob(t, chartFiles{
		"templates/cell.yaml":    object("example.com/v1", "Cell", "a"),
		"templates/webhook.yaml": object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "a"),
	}, "")
	require.Equal(t, "amf/templates/cell.yaml", mustRender(t, withHelm(job, kdu.Helm3)).Manifest[0].Source)
	require.Equal(t, "amf/templates/webhook.yaml", mustRender(t, withHelm(job, kdu.Helm4)).Manifest[0].Source)
}

func TestHelm4StoresTheChartWithItsLockAndItsAliases(t *testing.T) {
	const dependencies = "dependencies: [{name: db, version: 1.0.0, alias: store}, {name: db, version: 1.0.0, condition: cache}]"
	job := newJob(t, chartFiles{
		"Chart.yaml": amfChartYAML + dependencies, "Chart.lock": dependencies, "note.txt": "text", "values.schema.json": "{}",
		"charts/db/Chart.yaml": dbChartYAML, "charts/db/values.yaml": "port: 5432",
		"charts/db/templates/db.yaml": object("v1", "ConfigMap", "{{ .Chart.Name }}"),
	}, "cache: false")
	job.ForStorage = true
	by3, by4 := mustRender(t, withHelm(job, kdu.Helm3)), mustRender(t, withHelm(job, kdu.Helm4))
	require.Equal(t, []string{"amf/charts/store/templates/db.yaml"}, sources(by4.Manifest))
	require.JSONEq(t, string(by3.Chart), string(by4.Chart))
}

func TestFailureNamesTheEngineThatTheChartNeeds(t *testing.T) {
	job := newJob(t, chartFiles{notesFile: "{{ mustToYaml .Values }}"}, "")
	require.Regexp(t, `"mustToYaml" not defined.* needs Helm 4: set helm_version to 4$`, renderError(t, job, kdu.TemplateError).Message)
	require.Equal(t, "{}", mustRender(t, withHelm(job, kdu.Helm4)).Notes)

	job = newJob(t, chartFiles{notesFile: `{{ if semverCompare ">=4" .Capabilities.HelmVersion.Version }}{{ fail "too new" }}{{ end }}`}, "")
	job.ForStorage = true
	require.Contains(t, renderError(t, withHelm(job, kdu.Helm4), kdu.TemplateError).Message, "set options.helm_version to 3")

	job = newJob(t, chartFiles{notesFile: `{{ fail "broken" }}`}, "")
	require.NotContains(t, renderError(t, job, kdu.TemplateError).Message, "helm_version")
}

func TestOnlyHelm4PostRendersHooks(t *testing.T) {
	pod := func(metadata string) string {
		return "apiVersion: v1\nkind: Pod\nmetadata: {" + metadata + "}\nspec: {containers: [{name: a, image: public/amf}]}\n---\n"
	}
	hook := func(name, event string) string { return pod(name + ", annotations: {helm.sh/hook: " + event + "}") }
	job := newJob(t, chartFiles{
		"templates/object.yaml": pod("name: twice") + pod("name: patched"),
		"templates/hooks.yaml": hook("name: twice", "pre-install") + hook("name: twice", "post-install") +
			hook("generateName: run-", "pre-upgrade") + hook("generateName: run-", "post-upgrade"),
	}, "")
	job.Request.M.PostRender = &kdumgrv1.PostRender{
		Images:  []*kdumgrv1.ImageOverride{{Name: "public/amf", NewName: "mirror/amf"}},
		Patches: []*kdumgrv1.Patch{{Patch: "{apiVersion: v1, kind: Pod, metadata: {name: patched, labels: {a: b}}}"}},
	}
	for helm, wantImage := range map[kdu.HelmVersion]string{kdu.Helm3: "public/amf", kdu.Helm4: "mirror/amf"} {
		out := mustRender(t, withHelm(job, helm))
		require.Empty(t, out.Warnings)
		require.Len(t, out.Manifest, 2)
		require.Contains(t, out.Manifest[1].Text, "a: b")
		documents, err := manifest.ParseAll(manifest.OfHooks(out.Hooks))
		require.NoError(t, err)
		require.Equal(t, []string{wantImage}, manifest.Images(documents))
		names := map[string]string{}
		for i, hook := range out.Hooks {
			require.Equal(t, "amf/templates/hooks.yaml", hook.Path)
			names[hook.Events[0].String()] = documents[i].Body.GetName()
		}
		require.Equal(t, map[string]string{"pre-install": "twice", "post-install": "twice", "pre-upgrade": "", "post-upgrade": ""}, names)
	}
}

func TestAllValuesFollowTheRevisionsEngine(t *testing.T) {
	stored := json.RawMessage(`{"metadata": {"name": "amf"}, "templates": [null], "values": {"a": 1, "b": null}}`)
	for helm, want := range map[kdu.HelmVersion]string{kdu.Helm3: `{"a":1,"b":null}`, kdu.Helm4: `{"a":1}`} {
		all, err := AllValues.Run(defaultEnv, Job{Previous: Previous{Chart: stored, HelmVersion: helm}})
		require.NoError(t, err)
		require.JSONEq(t, want, string(all))
	}
}
