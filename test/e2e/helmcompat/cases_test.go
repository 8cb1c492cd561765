package helmcompat

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// Each test here takes a chart of test/e2e/testdata/cases through steps at which Helm fails or gives a surprising result.

func TestOneValueDoesNotWipeTheOthers(t *testing.T) {
	f := NewFixture(t)
	archive := f.CaseChart("one-value-wipes-others")
	f.Install(archive, Set("region=north"))
	f.Upgrade(Chart(archive))
	f.Upgrade(Chart(archive), Set("logLevel=debug"))
	require.Equal(t, map[string]string{"region": "north", "logLevel": "debug"}, f.ConfigMap("amf"))
}

func TestUpgradeGetsNewDefaults(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("new-defaults/v1"), Set("dnn=ims"))
	v2 := Chart(f.CaseChart("new-defaults/v2"))
	f.RequireError(ErrOf(f.TryUpgrade(v2, ValuesPolicy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE))),
		codes.InvalidArgument, kdu.TemplateError, "pfcp.heartbeat")
	f.Upgrade(v2)
	require.Equal(t, map[string]string{"dnn": "ims", "heartbeat": "10s"}, f.ConfigMap("smf"))
}

func TestTelecomNumbersStayExact(t *testing.T) {
	f := NewFixture(t)
	installed := f.Install(f.CaseChart("telecom-numbers"), Values(f.CaseFile("telecom-numbers/subscriber.yaml")))
	want := map[string]string{"imsi": "999010000000123", "bitrate": "1000000", "mnc": "1", "sd": "4227"}
	require.Equal(t, want, f.ConfigMap("udm"))
	warnings := installed.GetOperation().GetWarnings()
	require.Len(t, warnings, 2)
	require.Regexp(t, `line 4: mnc .*quote it`, warnings[0])
	require.Regexp(t, `line 5: sd .*quote it`, warnings[1])
	f.Upgrade()
	require.Equal(t, want, f.ConfigMap("udm"))

	f.Upgrade(Set("imsi=999010000000123,bitrate=1000000,mnc=01,sd=010203"))
	want["mnc"], want["sd"] = "01", "010203"
	require.Equal(t, want, f.ConfigMap("udm"))
	f.Upgrade(ValuesPolicy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE))
	require.Equal(t, want, f.ConfigMap("udm"))
	f.Upgrade()
	require.Equal(t, want, f.ConfigMap("udm"))
}

func TestWholeNumbersStillWorkAsHelmsFloats(t *testing.T) {
	f := NewFixture(t)
	archive := f.Pack(Files{
		"values.yaml": "fromChart: 1000000",
		"values.schema.json": `{"properties": {"rate": {"type": "integer", "minimum": 1000000}, ` +
			`"deep": {"properties": {"list": {"items": {"properties": {"iccid": {"type": "integer"}}}}}}}}`,
		"templates/config.yaml": `
{{- $iccid := (index .Values.deep.list 0).iccid }}
apiVersion: v1
kind: ConfigMap
metadata: {name: config}
data:
  rate: '{{ .Values.rate }} {{ printf "%.0f" .Values.rate }} {{ gt .Values.rate 0.0 }} {{ int64 .Values.rate }}
    {{ int .Values.rate }} {{ toYaml .Values.rate }} {{ quote .Values.rate }} {{ add1 .Values.rate }}
    {{ kindIs "float64" .Values.rate }}'
  iccid: '{{ $iccid }} {{ printf "%.0f" $iccid }} {{ int64 $iccid }} {{ toYaml $iccid }} {{ toJson (deepCopy .Values.deep) }}'
  json: '{{ .Values.json.id }}'
  digits: '{{ .Values.digits }}'
  small: '{{ .Values.small }} {{ typeOf .Values.small }} {{ .Values.ratio }}'
  fromChart: '{{ .Values.fromChart }}'`,
	})
	want := map[string]string{
		"rate": `2000000 2000000 true 2000000 2000000 2000000 "2000000" 2000001 true`,
		"iccid": `8999010000000000123 8999010000000000123 8999010000000000123 8999010000000000123 ` +
			`{"list":[{"iccid":8999010000000000123}]}`,
		"json":      "9007199254740993",
		"digits":    "89990100000000001234",
		"small":     "3 float64 0.25",
		"fromChart": "1e+06",
	}
	f.Install(archive,
		Values("{rate: 2000000, deep: {list: [{iccid: 8999010000000000123}]}, digits: 89990100000000001234, small: 3, ratio: 0.25}"),
		Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: `json={"id":9007199254740993}`}}))
	require.Equal(t, want, f.ConfigMap("config"))
	for _, p := range []kdumgrv1.ValuesPolicy{kdumgrv1.ValuesPolicy_VALUES_POLICY_MERGE, kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE} {
		f.Upgrade(ValuesPolicy(p))
		require.Equal(t, want, f.ConfigMap("config"), p)
	}
}

func TestNullInASubchartWorksAsInHelm3(t *testing.T) {
	f := NewFixture(t)
	archive, nulls := f.CaseChart("null-in-subchart"), f.CaseFile("null-in-subchart/site.yaml")
	h := f.InNamespace(f.Namespace + "-helm").Helm3()
	h.Install(archive)
	f.Install(archive)
	require.JSONEq(t, `{"n3":"eth1","n4":"eth2","n6":"eth3"}`, f.ConfigMap("upf")["links"])
	require.Equal(t, h.ConfigMap("upf"), f.ConfigMap("upf"))

	h.Upgrade(archive, "--values", f.WriteFile("site.yaml", []byte(nulls)))
	f.Upgrade(Values(nulls))
	require.JSONEq(t, `{"n3":"eth1","n4":"eth2","n19":null}`, f.ConfigMap("upf")["links"])
	require.Equal(t, h.ConfigMap("upf"), f.ConfigMap("upf"))
	f.Upgrade()
	require.Equal(t, h.ConfigMap("upf"), f.ConfigMap("upf"))
}

func TestUpgradeRestoresAnEditedCustomResource(t *testing.T) {
	f := NewFixture(t)
	const cell = "Cell.cases.example.com"
	f.Install(f.CaseChart("custom-resource-edit"))
	f.Patch(cell, "macro", "{spec: {band: n41}, metadata: {labels: {added: by-hand}}}")
	f.Upgrade(Set("site=south"))
	require.Equal(t, "map[band:n78 site:south]", f.Field(cell, "macro", "spec"))
	require.Equal(t, "by-hand", f.Field(cell, "macro", "metadata", "labels", "added"))

	f.Patch(cell, "macro", "spec: {band: n41}")
	f.Upgrade()
	require.Equal(t, "n78", f.Field(cell, "macro", "spec", "band"))
}

func TestFailedUpgradeLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for name, kept := range map[string]bool{"undone": false, "kept": true} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			f.Install(f.CaseChart("failed-upgrade-leftovers"))
			opts := []Option{Set("broken=true")}
			if kept {
				opts = append(opts, KeepOnFailure)
			}
			f.RequireError(ErrOf(f.TryUpgrade(opts...)),
				codes.InvalidArgument, kdu.InvalidObject, "Service "+f.Namespace+"/pcf-trial", "70000")
			require.Equal(t, kept, f.Get("ConfigMap", "pcf-trial") != nil)
			require.Equal(t, kept, f.ConfigMap("pcf")["trial"] == "on")

			f.Upgrade(Set("broken=false"))
			require.Nil(t, f.Get("ConfigMap", "pcf-trial"))
			require.Equal(t, map[string]string{"policy": "basic"}, f.ConfigMap("pcf"))
		})
	}
}

func TestUninstallRemovesWhatFailedRevisionsLeft(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("failed-upgrade-leftovers"))
	require.Error(t, ErrOf(f.TryUpgrade(Set("broken=true"), KeepOnFailure)))
	require.Error(t, ErrOf(f.TryUpgrade(Chart(f.ChartOf(Deployment)), Set("tag=missing"), StuckAfter(time.Second), KeepOnFailure)))
	require.Error(t, ErrOf(f.TryUpgrade(Set("broken=true"), KeepOnFailure)))
	f.Uninstall()
	require.Nil(t, f.Get("ConfigMap", "pcf"))
	require.Nil(t, f.Get("ConfigMap", "pcf-trial"))
	require.Nil(t, f.Get("Deployment.apps", "main"))
}

func TestMisspeltFieldIsNamed(t *testing.T) {
	f := NewFixture(t)
	archive := f.CaseChart("misspelt-field")
	f.RequireError(ErrOf(f.TryInstall(archive, Strict)),
		codes.InvalidArgument, kdu.InvalidObject, "Deployment "+f.Namespace+"/nrf", "spec.replcas")
	require.Empty(t, f.History())

	require.Equal(t, []string{"Deployment " + f.Namespace + `/nrf: unknown field "spec.replcas"`},
		f.Install(archive).GetOperation().GetWarnings())
	require.Contains(t, strings.Join(f.Upgrade().GetOperation().GetWarnings(), "\n"), "spec.replcas")
	failure := f.RequireError(ErrOf(f.TryUpgrade(Strict)), codes.InvalidArgument, kdu.InvalidObject, "spec.replcas")
	require.NotContains(t, failure.Message, "managedFields", "the live object is not quoted")
}

func TestImmutableFieldIsNamedAndTheRestIsAsBefore(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("immutable-field"))
	failure := f.RequireError(ErrOf(f.TryUpgrade(Set("label=auth"))), codes.FailedPrecondition, kdu.ImmutableField,
		"Deployment "+f.Namespace+"/ausf", "spec.selector")
	require.Equal(t, map[string]string{"label": "ausf"}, f.ConfigMap("ausf"))
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, f.Operation(failure.OperationID).GetUndo())
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", f.History())
}

func TestOversizedReleaseIsRefusedBeforeAnyWrite(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	archive := f.CaseChart("oversized-release")
	failure := f.RequireError(ErrOf(f.TryInstall(archive)), codes.InvalidArgument, kdu.ReleaseTooLarge, "1048576 bytes")
	require.Regexp(t, `would take 12\d{5} bytes`, failure.Message)
	require.Empty(t, recorder.TakeWrites())

	f.Install(archive, Set("shards=1"))
	recorder.TakeWrites()
	f.RequireError(ErrOf(f.TryUpgrade(Set("shards=2"))), codes.InvalidArgument, kdu.ReleaseTooLarge)
	require.Empty(t, recorder.TakeWrites())
}

func TestQuotaRefusalIsQuoted(t *testing.T) {
	t.Parallel()
	for name, archive := range map[string]func(*Fixture) []byte{
		"Deployment":  func(f *Fixture) []byte { return f.CaseChart("quota-refusal") },
		"StatefulSet": func(f *Fixture) []byte { return f.ChartOf(Workload("StatefulSet")) },
		"DaemonSet":   func(f *Fixture) []byte { return f.ChartOf(Workload("DaemonSet")) },
		"ReplicaSet":  func(f *Fixture) []byte { return f.ChartOf(Workload("ReplicaSet")) },
		"Job":         func(f *Fixture) []byte { return f.ChartOf(Job("")) },
	} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			f.Create(f.CaseFile("quota-refusal/quota.yaml"))
			f.Eventually("the quota is in force", func() bool {
				return f.Field("ResourceQuota", "no-pods", "status", "used", "pods") == "0" && f.Get("ServiceAccount", "default") != nil
			})
			start := time.Now()
			err := ErrOf(f.TryInstall(archive(f), StuckAfter(2*time.Second)))
			f.RequireError(err, codes.FailedPrecondition, kdu.Stuck, name+" "+f.Namespace, "exceeded quota: no-pods, requested: pods=1")
			require.Greater(t, time.Since(start), 2*time.Second)
		})
	}
}

func TestStuckFinalizerIsNamedAndUninstallCanBeRepeated(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("stuck-finalizer"))
	failure := f.RequireError(ErrOf(f.TryUninstall(Timeout(5*time.Second))), codes.DeadlineExceeded, kdu.Timeout,
		"ConfigMap "+f.Namespace+"/charging-records", "cases.example.com/flush-records")
	require.Equal(t, kdumgrv1.Health_HEALTH_TERMINATING, f.Operation(failure.OperationID).GetDiagnosis()[0].GetHealth())
	require.Equal(t, "1 uninstalling", f.History())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLING, f.Instances()[0].GetState())
	f.RequireError(ErrOf(f.TryUpgrade()), codes.FailedPrecondition, kdu.ReleaseUninstalled, "Uninstall again")

	f.Patch("ConfigMap", "charging-records", "metadata: {finalizers: null}")
	f.Uninstall()
	require.Empty(t, f.History())
	require.Empty(t, f.Instances())
}

func TestObjectOfARemovedAPIVersionIsStillManaged(t *testing.T) {
	f := NewFixture(t)
	const bearer, definition = "Bearer.cases.example.com", "CustomResourceDefinition.apiextensions.k8s.io"
	f.Install(f.CaseChart("removed-api"))
	uid := f.Field(bearer, "voice", "metadata", "uid")
	patch, err := yaml.YAMLToJSON([]byte(f.CaseFile("removed-api/stop-serving.yaml")))
	require.NoError(t, err)
	_, err = f.Resource(definition).Patch(f.Ctx, "bearers.cases.example.com", types.JSONPatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)
	f.Cleanup(func() {
		require.NoError(t, f.Resource(definition).Delete(context.WithoutCancel(f.Ctx), "bearers.cases.example.com", metav1.DeleteOptions{}))
	})
	f.Eventually("v1beta1 is withdrawn", func() bool { return f.Status().GetResources()[0].GetApiVersion() == "cases.example.com/v1" })

	f.RequireError(ErrOf(f.TryUpgrade()),
		codes.FailedPrecondition, kdu.KindNotServed, "Bearer in cases.example.com/v1beta1", "served in cases.example.com/v1")
	f.Upgrade(Set("api=v1"))
	require.Equal(t, uid, f.Field(bearer, "voice", "metadata", "uid"))
	f.Uninstall()
	require.Nil(t, f.Get(bearer, "voice"))
}
