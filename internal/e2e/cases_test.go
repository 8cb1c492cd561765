package e2e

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
)

// Each test here takes a chart of testdata/cases through the steps that trip Helm.

func TestOneValueDoesNotWipeTheOthers(t *testing.T) {
	s := newSite(t)
	archive := s.caseChart("one-value-wipes-others")
	s.install(archive, set("region=north"))
	s.upgrade(chart(archive))
	s.upgrade(chart(archive), set("logLevel=debug"))
	require.Equal(t, map[string]string{"region": "north", "logLevel": "debug"}, s.config("amf"))
}

func TestUpgradeGetsNewDefaults(t *testing.T) {
	s := newSite(t)
	s.install(s.caseChart("new-defaults/v1"), set("dnn=ims"))
	v2 := chart(s.caseChart("new-defaults/v2"))
	s.refused(errOf(s.tryUpgrade(v2, policy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE))), codes.InvalidArgument, kdu.TemplateError, "pfcp.heartbeat")
	s.upgrade(v2)
	require.Equal(t, map[string]string{"dnn": "ims", "heartbeat": "10s"}, s.config("smf"))
}

func TestTelecomNumbersStayExact(t *testing.T) {
	s := newSite(t)
	installed := s.install(s.caseChart("telecom-numbers"), values(s.caseFile("telecom-numbers/subscriber.yaml")))
	want := map[string]string{"imsi": "999010000000123", "bitrate": "1000000", "mnc": "1", "sd": "4227"}
	require.Equal(t, want, s.config("udm"))
	warnings := installed.GetOperation().GetWarnings()
	require.Len(t, warnings, 2)
	require.Regexp(t, `line 4: mnc .*quote it`, warnings[0])
	require.Regexp(t, `line 5: sd .*quote it`, warnings[1])
	s.upgrade()
	require.Equal(t, want, s.config("udm"))

	s.upgrade(set("imsi=999010000000123,bitrate=1000000,mnc=01,sd=010203"))
	want["mnc"], want["sd"] = "01", "010203"
	require.Equal(t, want, s.config("udm"))
	s.upgrade(policy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE))
	require.Equal(t, want, s.config("udm"))
	s.upgrade()
	require.Equal(t, want, s.config("udm"))
}

func TestWholeNumbersStillWorkAsHelmsFloats(t *testing.T) {
	s := newSite(t)
	archive := s.pack(files{
		"values.yaml":        "fromChart: 1000000",
		"values.schema.json": `{"properties": {"rate": {"type": "integer", "minimum": 1000000}, "deep": {"properties": {"list": {"items": {"properties": {"iccid": {"type": "integer"}}}}}}}}`,
		"templates/config.yaml": `
{{- $iccid := (index .Values.deep.list 0).iccid }}
apiVersion: v1
kind: ConfigMap
metadata: {name: config}
data:
  rate: '{{ .Values.rate }} {{ printf "%.0f" .Values.rate }} {{ gt .Values.rate 0.0 }} {{ int64 .Values.rate }} {{ int .Values.rate }} {{ toYaml .Values.rate }} {{ quote .Values.rate }} {{ add1 .Values.rate }} {{ kindIs "float64" .Values.rate }}'
  iccid: '{{ $iccid }} {{ printf "%.0f" $iccid }} {{ int64 $iccid }} {{ toYaml $iccid }} {{ toJson (deepCopy .Values.deep) }}'
  json: '{{ .Values.json.id }}'
  digits: '{{ .Values.digits }}'
  small: '{{ .Values.small }} {{ typeOf .Values.small }} {{ .Values.ratio }}'
  fromChart: '{{ .Values.fromChart }}'`,
	})
	want := map[string]string{
		"rate":      `2000000 2000000 true 2000000 2000000 2000000 "2000000" 2000001 true`,
		"iccid":     `8999010000000000123 8999010000000000123 8999010000000000123 8999010000000000123 {"list":[{"iccid":8999010000000000123}]}`,
		"json":      "9007199254740993",
		"digits":    "89990100000000001234",
		"small":     "3 float64 0.25",
		"fromChart": "1e+06",
	}
	s.install(archive,
		values("{rate: 2000000, deep: {list: [{iccid: 8999010000000000123}]}, digits: 89990100000000001234, small: 3, ratio: 0.25}"),
		layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: `json={"id":9007199254740993}`}}))
	require.Equal(t, want, s.config("config"))
	for _, p := range []kdumgrv1.ValuesPolicy{kdumgrv1.ValuesPolicy_VALUES_POLICY_MERGE, kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE} {
		s.upgrade(policy(p))
		require.Equal(t, want, s.config("config"), p)
	}
}

func TestNullInASubchartWorksAsInHelm3(t *testing.T) {
	s := newSite(t)
	archive, nulls := s.caseChart("null-in-subchart"), s.caseFile("null-in-subchart/site.yaml")
	h := s.in(s.namespace + "-helm").helm3()
	h.install(archive)
	s.install(archive)
	require.JSONEq(t, `{"n3":"eth1","n4":"eth2","n6":"eth3"}`, s.config("upf")["links"])
	require.Equal(t, h.config("upf"), s.config("upf"))

	h.upgrade(archive, "--values", s.file("site.yaml", []byte(nulls)))
	s.upgrade(values(nulls))
	require.JSONEq(t, `{"n3":"eth1","n4":"eth2","n19":null}`, s.config("upf")["links"])
	require.Equal(t, h.config("upf"), s.config("upf"))
	s.upgrade()
	require.Equal(t, h.config("upf"), s.config("upf"))
}

func TestUpgradeRestoresAnEditedCustomResource(t *testing.T) {
	s := newSite(t)
	const cell = "Cell.cases.example.com"
	s.install(s.caseChart("custom-resource-edit"))
	s.patch(cell, "macro", "{spec: {band: n41}, metadata: {labels: {added: by-hand}}}")
	s.upgrade(set("site=south"))
	require.Equal(t, "map[band:n78 site:south]", s.field(cell, "macro", "spec"))
	require.Equal(t, "by-hand", s.field(cell, "macro", "metadata", "labels", "added"))

	s.patch(cell, "macro", "spec: {band: n41}")
	s.upgrade()
	require.Equal(t, "n78", s.field(cell, "macro", "spec", "band"))
}

func TestFailedUpgradeLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for name, kept := range map[string]bool{"undone": false, "kept": true} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.install(s.caseChart("failed-upgrade-leftovers"))
			args := []arg{set("broken=true")}
			if kept {
				args = append(args, keepOnFailure)
			}
			s.refused(errOf(s.tryUpgrade(args...)), codes.InvalidArgument, kdu.InvalidObject, "Service "+s.namespace+"/pcf-trial", "70000")
			require.Equal(t, kept, s.get("ConfigMap", "pcf-trial") != nil)
			require.Equal(t, kept, s.config("pcf")["trial"] == "on")

			s.upgrade(set("broken=false"))
			require.Nil(t, s.get("ConfigMap", "pcf-trial"))
			require.Equal(t, map[string]string{"policy": "basic"}, s.config("pcf"))
		})
	}
}

func TestUninstallRemovesWhatFailedRevisionsLeft(t *testing.T) {
	s := newSite(t)
	s.install(s.caseChart("failed-upgrade-leftovers"))
	require.Error(t, errOf(s.tryUpgrade(set("broken=true"), keepOnFailure)))
	require.Error(t, errOf(s.tryUpgrade(chart(s.chartOf(deployment)), set("tag=missing"), stuckAfter(time.Second), keepOnFailure)))
	require.Error(t, errOf(s.tryUpgrade(set("broken=true"), keepOnFailure)))
	s.uninstall()
	require.Nil(t, s.get("ConfigMap", "pcf"))
	require.Nil(t, s.get("ConfigMap", "pcf-trial"))
	require.Nil(t, s.get("Deployment.apps", "main"))
}

func TestMisspeltFieldIsNamed(t *testing.T) {
	s := newSite(t)
	archive := s.caseChart("misspelt-field")
	s.refused(errOf(s.tryInstall(archive, strict)), codes.InvalidArgument, kdu.InvalidObject, "Deployment "+s.namespace+"/nrf", "spec.replcas")
	require.Empty(t, s.history())

	require.Equal(t, []string{"Deployment " + s.namespace + `/nrf: unknown field "spec.replcas"`}, s.install(archive).GetOperation().GetWarnings())
	require.Contains(t, strings.Join(s.upgrade().GetOperation().GetWarnings(), "\n"), "spec.replcas")
	told := s.refused(errOf(s.tryUpgrade(strict)), codes.InvalidArgument, kdu.InvalidObject, "spec.replcas")
	require.NotContains(t, told.message, "managedFields", "the live object is not quoted")
}

func TestImmutableFieldIsNamedAndTheRestIsAsBefore(t *testing.T) {
	s := newSite(t)
	s.install(s.caseChart("immutable-field"))
	told := s.refused(errOf(s.tryUpgrade(set("label=auth"))), codes.FailedPrecondition, kdu.ImmutableField,
		"Deployment "+s.namespace+"/ausf", "spec.selector")
	require.Equal(t, map[string]string{"label": "ausf"}, s.config("ausf"))
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, s.operation(told.operationID).GetUndo())
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", s.history())
}

func TestOversizedReleaseIsRefusedBeforeAnyWrite(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	archive := s.caseChart("oversized-release")
	told := s.refused(errOf(s.tryInstall(archive)), codes.InvalidArgument, kdu.ReleaseTooLarge, "1048576 bytes")
	require.Regexp(t, `would take 12\d{5} bytes`, told.message)
	require.Empty(t, recorder.take())

	s.install(archive, set("shards=1"))
	recorder.take()
	s.refused(errOf(s.tryUpgrade(set("shards=2"))), codes.InvalidArgument, kdu.ReleaseTooLarge)
	require.Empty(t, recorder.take())
}

func TestQuotaRefusalIsQuoted(t *testing.T) {
	t.Parallel()
	for name, archive := range map[string]func(*site) []byte{
		"Deployment":  func(s *site) []byte { return s.caseChart("quota-refusal") },
		"StatefulSet": func(s *site) []byte { return s.chartOf(workload("StatefulSet")) },
		"DaemonSet":   func(s *site) []byte { return s.chartOf(workload("DaemonSet")) },
		"ReplicaSet":  func(s *site) []byte { return s.chartOf(workload("ReplicaSet")) },
		"Job":         func(s *site) []byte { return s.chartOf(job("")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.create(s.caseFile("quota-refusal/quota.yaml"))
			s.eventually("the quota is in force", func() bool {
				return s.field("ResourceQuota", "no-pods", "status", "used", "pods") == "0" && s.get("ServiceAccount", "default") != nil
			})
			start := time.Now()
			err := errOf(s.tryInstall(archive(s), stuckAfter(2*time.Second)))
			s.refused(err, codes.FailedPrecondition, kdu.Stuck, name+" "+s.namespace, "exceeded quota: no-pods, requested: pods=1")
			require.Greater(t, time.Since(start), 2*time.Second)
		})
	}
}

func TestStuckFinalizerIsNamedAndUninstallCanBeRepeated(t *testing.T) {
	s := newSite(t)
	s.install(s.caseChart("stuck-finalizer"))
	told := s.refused(errOf(s.tryUninstall(timeout(5*time.Second))), codes.DeadlineExceeded, kdu.Timeout,
		"ConfigMap "+s.namespace+"/charging-records", "cases.example.com/flush-records")
	require.Equal(t, kdumgrv1.Health_HEALTH_TERMINATING, s.operation(told.operationID).GetDiagnosis()[0].GetHealth())
	require.Equal(t, "1 uninstalling", s.history())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLING, s.instances()[0].GetState())
	s.refused(errOf(s.tryUpgrade()), codes.FailedPrecondition, kdu.ReleaseUninstalled, "Uninstall again")

	s.patch("ConfigMap", "charging-records", "metadata: {finalizers: null}")
	s.uninstall()
	require.Empty(t, s.history())
	require.Empty(t, s.instances())
}

func TestObjectOfARemovedAPIVersionIsStillManaged(t *testing.T) {
	s := newSite(t)
	const bearer, definition = "Bearer.cases.example.com", "CustomResourceDefinition.apiextensions.k8s.io"
	s.install(s.caseChart("removed-api"))
	uid := s.field(bearer, "voice", "metadata", "uid")
	patch, err := yaml.YAMLToJSON([]byte(s.caseFile("removed-api/stop-serving.yaml")))
	require.NoError(t, err)
	_, err = s.kind(definition).Patch(s.ctx, "bearers.cases.example.com", types.JSONPatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)
	s.Cleanup(func() {
		require.NoError(t, s.kind(definition).Delete(context.WithoutCancel(s.ctx), "bearers.cases.example.com", metav1.DeleteOptions{}))
	})
	s.eventually("v1beta1 is withdrawn", func() bool { return s.status().GetResources()[0].GetApiVersion() == "cases.example.com/v1" })

	s.refused(errOf(s.tryUpgrade()), codes.FailedPrecondition, kdu.KindNotServed, "Bearer in cases.example.com/v1beta1", "served in cases.example.com/v1")
	s.upgrade(set("api=v1"))
	require.Equal(t, uid, s.field(bearer, "voice", "metadata", "uid"))
	s.uninstall()
	require.Nil(t, s.get(bearer, "voice"))
}
