package helmcompat

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// scenario is one comparison with Helm, or another use of a chart.
type scenario struct {
	name string
	run  func(f *Fixture, archive []byte)
}

// scenariosFor returns what is tested with a chart.
func scenariosFor(chart string) []scenario {
	scenarios := []scenario{
		{"installs as with Helm 3", func(f *Fixture, archive []byte) { installsAsWithHelm(f, kdu.Helm3, archive) }},
		{"installs as with Helm 4", func(f *Fixture, archive []byte) { installsAsWithHelm(f, kdu.Helm4, archive) }},
		{"an upgrade that changes nothing writes only records", writesOnlyRecords},
		{"gives no alarm at rest", givesNoAlarmAtRest},
	}
	if chart == "free5gc" {
		scenarios = append(scenarios, scenario{"is the core of a stack", runsAsStackWithRadio}, scenario{"scales its AMF", scalesItsAMF})
	}
	for _, name := range slices.Sorted(maps.Keys(Helms)) {
		scenarios = append(scenarios,
			scenario{name + " takes over ours", func(f *Fixture, archive []byte) { helmTakesOver(f, Helms[name], archive) }},
			scenario{"we take over " + name + "'s", func(f *Fixture, archive []byte) { takesOverFromHelm(f, Helms[name], archive) }},
		)
	}
	return scenarios
}

// TestCharts compares kdumgr with the Helm CLIs on each installable chart. The example chart runs all its scenarios.
// Unless Full is true, a public chart runs a sample of one.
// A chart's scenarios run one after another, because free5gc has a fixed node port.
func TestCharts(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"free5gc", "redis", "open5gs-amf", "podinfo", "ueransim", "omec-sub-provision", "example"} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			archive, scenarios := f.ExampleChart(), scenariosFor(name)
			if name != "example" {
				archive, scenarios = PublicChart(f, name), Sample(t, 1, scenarios)
			}
			for _, scenario := range scenarios {
				t.Run(scenario.name, func(t *testing.T) { scenario.run(NewSerialFixture(t), archive) })
			}
		})
	}
}

// installsAsWithHelm compares an install by kdumgr with one by Helm.
// A value that differs between two installs by Helm counts as generated, and is not compared.
func installsAsWithHelm(f *Fixture, version kdu.HelmVersion, archive []byte) {
	h := f.Helm(HelmOfEngine[version])
	var byHelm [2]snapshot
	for i := range byHelm {
		h.Install(archive, "--wait")
		byHelm[i] = takeSnapshot(f, version)
		h.Run("uninstall", "--wait")
	}
	require.NotContains(f, fmt.Sprint(f.Install(archive, Engine(version)).GetOperation().GetWarnings()), "does not have what the chart sets")
	ours := takeSnapshot(f, version)
	require.True(f, f.Status().GetReady())
	require.Empty(f, f.Drift())
	f.Uninstall()

	generated := 0
	for key, value := range byHelm[0] {
		if _, ok := ours[key]; ok && value != byHelm[1][key] {
			byHelm[0][key], ours[key] = "generated", "generated"
			generated++
		}
	}
	f.Logf("compared %d values, of which %d are generated", len(ours), generated)
	require.Less(f, generated*10, len(ours))
	require.Equal(f, byHelm[0], ours)
}

func givesNoAlarmAtRest(f *Fixture, archive []byte) {
	f = f.OnServer(f.StartServer(MonitorEvery(time.Second))).WithOwnClusterID()
	f.Install(archive)
	f.AwaitChecks(3)
	require.Empty(f, f.AwaitObserved(Healthy, false).GetMessage())
	events, _ := f.MonitorEvents()
	require.Empty(f, events)
	f.Uninstall()
}

// manifestObjects returns the objects in the release's manifest, as Helm reads it.
func manifestObjects(f *Fixture) []*unstructured.Unstructured {
	f.Helper()
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(f.Helm3().Run("get manifest"), "\n---\n") {
		object := &unstructured.Unstructured{}
		require.NoError(f, yaml.Unmarshal([]byte(document), &object.Object))
		if object.Object != nil {
			objects = append(objects, object)
		}
	}
	return objects
}

func requireGone(f *Fixture, objects []*unstructured.Unstructured) {
	f.Helper()
	for _, object := range objects {
		require.Nil(f, f.Get(object.GroupVersionKind().GroupKind().String(), object.GetName()), "%s %s", object.GetKind(), object.GetName())
	}
	require.Empty(f, f.History())
}

func writesOnlyRecords(f *Fixture, archive []byte) {
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(archive, SkipHooks)
	recorder.TakeWrites()
	f.Upgrade(SkipHooks)
	require.Equal(f, []string{
		"POST secrets/" + RecordPrefix + "nf.v2", "PUT secrets/" + RecordPrefix + "nf.v2", "PUT secrets/" + RecordPrefix + "nf.v1",
	}, recorder.TakeWrites())
	f.Uninstall(SkipHooks)
}

func helmTakesOver(f *Fixture, tool sandbox.Tool, archive []byte) {
	f.Install(archive, Set("site=north"))
	objects := manifestObjects(f)
	h := f.Helm(tool)
	require.JSONEq(f, `{"site":"north"}`, h.Run("get values", "--output=json"))

	h.Upgrade(archive, "--set=site=south")
	seen := f.Status().GetInstance()
	require.EqualValues(f, 2, seen.GetRevision())
	require.Empty(f, seen.GetChartDigest(), "Helm's revision is not mistaken for ours")
	h.Run("rollback", "1")
	require.Equal(f, "1 superseded, 2 superseded, 3 deployed", f.History())
	require.JSONEq(f, `{"site":"north"}`, h.Run("get values", "--output=json"))
	h.Run("uninstall", "--wait")
	requireGone(f, objects)
}

func takesOverFromHelm(f *Fixture, tool sandbox.Tool, archive []byte) {
	h := f.Helm(tool)
	h.Install(archive, "--set=site=north")
	objects := manifestObjects(f)
	f.Eventually("the release is ready", func() bool { return f.Status().GetReady() })
	status := f.Status()
	require.Len(f, status.GetResources(), len(objects))
	require.Equal(f, kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED, status.GetInstance().GetState())
	require.Empty(f, f.Instances(), "reading does not adopt")

	f.Upgrade(Chart(archive), Set("zone=a"))
	require.Equal(f, "1 superseded, 2 deployed", f.History())
	require.JSONEq(f, `{"site":"north","zone":"a"}`, h.Run("get values", "--output=json"))
	require.Len(f, f.Instances(), 1)
	f.Uninstall()
	requireGone(f, objects)
	require.Empty(f, f.Instances())
}

func TestHelm4RecordKeepsItsOwnFieldsWhenSuperseded(t *testing.T) {
	f := NewFixture(t)
	h := f.Helm(sandbox.Helm4)
	h.Install(f.ChartOf(ConfigMap))
	f.Upgrade(Set("value=ours"))
	require.Regexp(t, `"status":"superseded".*"applyMethod":"ssa"`, h.Run("get metadata", "--output=json", "--revision=1"))

	h.Upgrade(f.ChartOf(ConfigMap), "--set=value=theirs")
	require.Equal(t, "theirs", f.ConfigMap("config")["value"])
}

func TestHelm4MovesOurReleaseToServerSideApply(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(ConfigMap, Deployment)
	f.Install(archive, Set("value=ours"))
	f.Helm(sandbox.Helm4).Upgrade(archive, "--server-side=true", "--set=value=theirs,tag=2")
	require.Equal(t, "theirs", f.ConfigMap("config")["value"])
}

func TestTemplatesSeeWhatTheySeeUnderHelm(t *testing.T) {
	f := NewFixture(t)
	f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: found, labels: {a: b}}, data: {key: value}}`)
	archive := f.Pack(Files{"note.txt": "from a file", "templates/facts.yaml": `
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: facts}
  data:
    release: {{ toJson .Release | quote }}
    chart: {{ toJson .Chart | quote }}
    kube: {{ toJson .Capabilities.KubeVersion | quote }}
    helm3: "{{ semverCompare "^3" .Capabilities.HelmVersion.Version }}"
    apis: "{{ range list "v1" "apps/v1" "apps/v1/Deployment" "apps/v1/Scale"
      "k8s.cni.cncf.io/v1/NetworkAttachmentDefinition" "apps/v1beta1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
    file: {{ .Files.Get "note.txt" }}
    object: {{ (lookup "v1" "ConfigMap" .Release.Namespace "found").data.key }}
    listed: "{{ range (lookup "v1" "ConfigMap" .Release.Namespace "").items }}{{ .data.key }}{{ end }}"
    clusterWide: {{ (lookup "v1" "Namespace" "ignored" "default").metadata.name }}
    absent: "{{ lookup "v1" "Secret" .Release.Namespace "absent" }} {{ lookup "v1" "Unheard" "" "x" }}"
    host: "{{ getHostByName "localhost" }}"`})
	for version, tool := range HelmOfEngine {
		f.Helm(tool).Install(archive)
		byHelm := f.ConfigMap("facts")
		f.Helm(tool).Run("uninstall", "--wait")
		f.Install(archive, Engine(version))
		require.Equal(t, byHelm, f.ConfigMap("facts"))
		require.Equal(t, "value", byHelm["listed"])
		f.Uninstall()
	}
}
