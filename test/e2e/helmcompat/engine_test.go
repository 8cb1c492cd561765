package helmcompat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// engineChart renders differently under the two Helms. Its pods restart if its ConfigMap changes.
func engineChart(f *Fixture) []byte {
	return f.Pack(Files{
		"values.yaml":           "{replicas: 1, config: {a: 1, b: }}\n---\nextra: true",
		"templates/config.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {config: {{ toJson .Values.config | quote }}}}`,
		"templates/extra.yaml":  "{{ if .Values.extra }}{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}{{ end }}",
		"templates/hook.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}},
  data: {config: {{ toJson .Values.config | quote }}}}`,
		"templates/main.yaml": restartingDeployment,
	})
}

// restartingDeployment has a checksum of templates/config.yaml.
const restartingDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: main}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: main}}
  template:
    metadata:
      labels: {app: main}
      annotations: {checksum: "{{ include "test/templates/config.yaml" . | sha256sum }}"}
    spec: {containers: [{name: main, image: "main:1"}]}
`

func engineOf(f *Fixture) kdu.HelmVersion {
	return kdu.HelmVersion(f.Status().GetInstance().GetHelmVersion())
}

func TestReleaseKeepsTheEngineOfTheHelmThatMadeIt(t *testing.T) {
	t.Parallel()
	for version, tool := range HelmOfEngine {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			f := NewFixture(t)
			archive, h := engineChart(f), f.Helm(tool)
			h.Install(archive)
			byHelm := h.Run("get manifest")
			require.Equal(t, version, engineOf(f))

			require.Empty(t, f.Upgrade(Chart(archive)).GetOperation().GetWarnings())
			require.Equal(t, byHelm, h.Run("get manifest"))
			require.JSONEq(t, h.Run("get values", "--all", "--output=json"), f.GetValues(&kdumgrv1.GetValuesRequest{All: true}))
			require.Equal(t, version, engineOf(f))
		})
	}
}

func TestPlanShowsWhatMovingToHelm4Changes(t *testing.T) {
	f := NewFixture(t)
	archive := engineChart(f)
	f.Install(archive)
	require.Equal(t, kdu.Helm3, engineOf(f))

	plan := f.Upgrade(Engine(kdu.Helm4), ValidateOnly)
	var changes []string
	for _, change := range plan.GetChanges() {
		changes = append(changes, change.GetAction().String()+" "+change.GetName())
	}
	require.ElementsMatch(t, []string{"CHANGE_ACTION_UPDATE config", "CHANGE_ACTION_CREATE extra", "CHANGE_ACTION_UPDATE main"}, changes)
	require.Contains(t, fmt.Sprint(plan), "moves from Helm 3's engine to Helm 4's. These hooks change too: ConfigMap in test/templates/hook.yaml")

	f.Upgrade(Engine(kdu.Helm4))
	f.Upgrade()
	require.Equal(t, kdu.Helm4, engineOf(f))
	require.Equal(t, `{"a":1}`, f.ConfigMap("config")["config"])
	require.NotNil(t, f.Get("ConfigMap", "extra"))

	f.Rollback(1)
	require.Equal(t, kdu.Helm3, engineOf(f))
	require.Nil(t, f.Get("ConfigMap", "extra"))
}

func TestServersDefaultEngineIsOnlyForNewReleases(t *testing.T) {
	f := NewFixture(t)
	archive := engineChart(f)
	f.Helm3().Install(archive)
	f = f.StartReplica("--default-helm-version=4").WithOwnClusterID()
	f.Upgrade(Chart(archive))
	require.Equal(t, kdu.Helm3, engineOf(f))
	f.Uninstall()

	require.EqualValues(t, kdu.Helm4, f.Install(archive).GetInstance().GetHelmVersion())
	require.Contains(t, f.Render(Archive(archive)).GetManifest(), "name: extra")
	require.NotContains(t, f.Render(Archive(archive), func(r *kdumgrv1.RenderRequest) { r.HelmVersion = 3 }).GetManifest(), "name: extra")
	f.Uninstall()

	// This is how kdumgr-helm asks.
	f.Install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Options.HelmValues = true })
	require.Equal(t, kdu.Helm3, engineOf(f))
}

func TestChartThatCannotBeRenderedSaysWhatItNeeds(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {a: {{ mustToYaml "b" }}}}`)
	f.RequireError(ErrOf(f.TryInstall(archive)), codes.InvalidArgument, kdu.TemplateError, "mustToYaml", "set options.helm_version to 4")
	f.RequireError(ErrOf(f.TryInstall(archive, Engine(5))), codes.InvalidArgument, kdu.InvalidArgument, "options.helm_version", "3 or 4")
	for version := range HelmOfEngine {
		future := f.Pack(Files{"Chart.yaml": "{apiVersion: v3, name: test, version: 1.0.0}"})
		f.RequireError(ErrOf(f.TryInstall(future, Engine(version))), codes.InvalidArgument, kdu.InvalidChart, `apiVersion "v3"`)
	}
	require.Empty(t, f.History())
	f.Install(archive, Engine(kdu.Helm4))
	require.Equal(t, "b", f.ConfigMap("config")["a"])
}

// installWithMixedNumbers has Helm install numbers from a file and from --set, which its record cannot tell apart.
func installWithMixedNumbers(h Helm) []byte {
	archive := h.Pack(Files{
		"values.yaml": "{replicas: 1, config: {a: 1, b: }}",
		"templates/config.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: config}
data:
  rates: "{{ .Values.file }} {{ .Values.set }} {{ .Values.huge }} {{ .Values.iccid }}"
  types: "{{ eq .Values.port 80 }} {{ gt .Values.ratio 0.5 }} {{ printf "%d" .Values.mtu }}"
  config: {{ toJson .Values.config | quote }}`,
		"templates/peers.yaml": `
apiVersion: v1
kind: Secret
metadata: {name: peers}
data: {peers: {{ print .Values.replicas " at " .Values.hidden | b64enc }}}`,
		"templates/main.yaml": restartingDeployment,
	})
	file := h.WriteFile("values.yaml", []byte("{file: 200000000, hidden: 3000000, huge: 89990100000000001234, ratio: 1, unused: 200000000}"))
	h.Install(archive, "--values", file, "--set=set=200000000,port=80,mtu=1500,iccid=8999010000000000123")
	return archive
}

func TestScaleOfHelmsReleaseChangesOnlyTheCount(t *testing.T) {
	t.Parallel()
	for name, tool := range Helms {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			h := f.Helm(tool)
			installWithMixedNumbers(h)
			require.Equal(t, "2e+08 200000000 8.99901e+19 8999010000000000123", f.ConfigMap("config")["rates"])
			_, config, _ := strings.Cut(h.Run("get manifest"), "kind: ConfigMap")
			config, _, _ = strings.Cut(config, "---")
			require.Contains(t, config, "rates")
			template := f.Field("Deployment.apps", "main", "spec", "template")

			for _, count := range []int32{3, 2} {
				f.Scale("", count)
				require.Equal(t, fmt.Sprint(count), f.Field("Deployment.apps", "main", "spec", "replicas"))
				require.Equal(t, template, f.Field("Deployment.apps", "main", "spec", "template"))
				require.Contains(t, h.Run("get manifest"), config)
				require.Equal(t, fmt.Sprint(count, " at 3e+06"), f.Secret("peers", "peers"))
			}
		})
	}
}

func TestScaleOfASubchartKeepsItsNullsDropped(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.Pack(Files{
		"Chart.yaml":                       "{apiVersion: v2, name: test, version: 1.0.0, dependencies: [{name: amf, version: 1.0.0}]}",
		"charts/amf/Chart.yaml":            "{apiVersion: v2, name: amf, version: 1.0.0}",
		"charts/amf/values.yaml":           "{replicas: 1, config: {a: 1, b: }}",
		"charts/amf/templates/config.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {config: {{ toJson .Values.config | quote }}}}`,
		"charts/amf/templates/main.yaml":   strings.Replace(restartingDeployment, "test/", "test/charts/amf/", 1),
	}), Engine(kdu.Helm4))
	template := f.Field("Deployment.apps", "main", "spec", "template")

	for _, count := range []int32{2, 1} {
		f.Scale("amf", count)
		require.Equal(t, fmt.Sprint(count), f.Field("Deployment.apps", "main", "spec", "replicas"))
		require.Equal(t, `{"a":1}`, f.ConfigMap("config")["config"])
		require.Equal(t, template, f.Field("Deployment.apps", "main", "spec", "template"))
	}
}

func TestScaleKeepsWhatHelmsPostRendererDid(t *testing.T) {
	f := NewFixture(t)
	script := f.WriteFile("mirror.sh", []byte("#!/bin/sh\nsed s/main:1/mirror:1/\n"+
		"printf -- '---\\napiVersion: v1\\nkind: ConfigMap\\nmetadata: {name: added}\\n'"))
	require.NoError(t, os.Chmod(script, 0o700))
	f.Helm(sandbox.Helm3).Install(engineChart(f), "--post-renderer", script)
	recorder := f.NewRecorder()
	f.RegisterCluster(recorder.Kubeconfig).Scale("", 2)
	require.Equal(t, []string{"POST configmaps/hook", "PATCH deployments/main"}, recorder.TakeObjectWrites())
	require.Contains(t, f.Field("Deployment.apps", "main", "spec", "template"), "mirror:1")
}

func TestScaleKeepsWhatHelm4sPostRendererDidToHooks(t *testing.T) {
	f := NewFixture(t)
	plugins := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(plugins, "mirror"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(plugins, "mirror", "plugin.yaml"), []byte(`{apiVersion: v1, type: postrenderer/v1,
  name: mirror, version: 1.0.0, runtime: subprocess, runtimeConfig: {platformCommand: [{command: sed, args: ["s/main:1/mirror:1/"]}]}}`), 0o600))
	archive := f.Pack(Files{
		"values.yaml":         "replicas: 1",
		"templates/main.yaml": restartingDeployment,
		"templates/config.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: "hook-{{ .Release.Revision }}", annotations: {helm.sh/hook: pre-upgrade}},
  data: {image: "main:1", upgrade: "{{ .Release.IsUpgrade }}", replicas: "{{ .Values.replicas }}"}}`,
	})
	install := f.Helm(sandbox.Helm4).Command("install", f.WriteFile("chart.tgz", archive), "--create-namespace", "--post-renderer=mirror")
	install.Env = append(install.Env, "HELM_PLUGINS="+plugins, "PATH="+os.Getenv("PATH"))
	out, err := install.CombinedOutput()
	require.NoError(t, err, string(out))

	for _, count := range []int32{2, 3} {
		f.Scale("", count)
		require.Equal(t, map[string]string{"image": "mirror:1", "upgrade": "true", "replicas": fmt.Sprint(count)}, f.ConfigMap(fmt.Sprint("hook-", count)))
	}
}

func TestUpgradeWarnsOfEachNumberWhoseTextChanges(t *testing.T) {
	f := NewFixture(t)
	archive := installWithMixedNumbers(f.Helm3())
	changedValues := func(opts ...Option) (keys []string) {
		for _, warning := range f.Upgrade(append(opts, Chart(archive), Set("port=80"))...).GetOperation().GetWarnings() {
			key, _, _ := strings.Cut(strings.TrimPrefix(warning, "the text of the value "), " changes: ")
			keys = append(keys, key)
		}
		return keys
	}
	require.Equal(t, []string{"file", "hidden", "huge"}, changedValues())
	require.Empty(t, changedValues())
	require.Equal(t, []string{"file", "hidden", "set"},
		changedValues(SetString("huge=1,iccid=1"), func(r *kdumgrv1.UpgradeRequest) { r.Options.HelmValues = true }))
}
