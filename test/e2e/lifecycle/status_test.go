package lifecycle

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestStatusDescribesTheRelease(t *testing.T) {
	f := NewFixture(t)
	archive := f.ExampleChart()
	labels := map[string]string{"osm.etsi.org/ns-id": "7"}
	resp := f.Install(archive, Set("replicaCount=2"), func(r *kdumgrv1.UpgradeRequest) { r.Labels = labels })
	installed := resp.GetInstance()
	RequireProtosEqual(t, &kdumgrv1.Instance{
		ClusterId: f.ClusterID, Namespace: f.Namespace, Name: "nf", Revision: 1, State: kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED,
		Description: "Install complete", ChartName: "nrf", ChartVersion: "0.1.0", AppVersion: "1.37.0",
		ChartDigest: fmt.Sprintf("sha256:%x", sha256.Sum256(archive)), Labels: labels,
		HelmVersion: 3, ApplyMethod: kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE,
		CreateTime: installed.GetCreateTime(), UpdateTime: installed.GetCreateTime(), Caller: "anonymous", OperationId: resp.GetOperation().GetId(),
		Observed: &kdumgrv1.Observed{Condition: Healthy, Revision: 1, ChartVersion: "0.1.0", CheckTime: installed.GetObserved().GetCheckTime()},
	}, installed)
	require.NotContains(t, f.Get("Deployment.apps", "nrf-nf").GetLabels(), "osm.etsi.org/ns-id")

	status := f.Status()
	require.Less(t, installed.GetObserved().GetCheckTime().AsTime(), status.GetInstance().GetObserved().GetCheckTime().AsTime())
	status.Instance.Observed.CheckTime = installed.GetObserved().GetCheckTime()
	RequireProtosEqual(t, installed, status.GetInstance())
	RequireProtosEqual(t, []*kdumgrv1.Instance{installed}, f.Instances())
	require.True(t, status.GetReady())
	require.Nil(t, status.GetOperation())
	require.Empty(t, status.GetManifest())
	require.Contains(t, status.GetNotes(), "http://nrf-nf."+f.Namespace)
	require.Len(t, status.GetResources(), 4)
	require.Len(t, status.GetPods(), 2)
	pod := status.GetPods()[0]
	RequireProtosEqual(t, &kdumgrv1.Pod{
		Namespace: f.Namespace, Name: pod.GetName(), Workload: "Deployment/nrf-nf", Phase: "Running", Ready: true, Node: "sandbox",
		Ips:        []string{f.Field("Pod", pod.GetName(), "status", "podIP")},
		Containers: []*kdumgrv1.Container{{Name: "nrf", Image: "busybox:1.37.0", Ready: true}},
	}, pod)

	upgraded := f.Upgrade().GetInstance()
	require.Equal(t, labels, upgraded.GetLabels())
	RequireProtosEqual(t, installed.GetCreateTime(), upgraded.GetCreateTime())
	require.Equal(t, map[string]string{"a": "b"},
		f.Upgrade(func(r *kdumgrv1.UpgradeRequest) { r.Labels = map[string]string{"a": "b"} }).GetInstance().GetLabels())

	f.Delete("ConfigMap", "nrf-nf")
	status = f.Status()
	require.False(t, status.GetReady())
	require.Equal(t, kdumgrv1.Health_HEALTH_MISSING, status.GetResources()[1].GetHealth())
}

func TestSecretDataIsMaskedUnlessRevealed(t *testing.T) {
	f := NewFixture(t)
	const password, token = `hunter2"quoted`, "hook-token-123"
	archive := f.Pack(Files{
		"templates/NOTES.txt": "Log in with {{ .Values.password }} ({{ b64enc .Values.password }}) or " + token,
		"templates/all.yaml": `
apiVersion: v1
kind: Secret
metadata: {name: subscribers}
data: {password: {{ b64enc .Values.password }}}
stringData: {pin: "1234", database: subscribers}
---
{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}, stringData: {token: ` + token + `}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: config
  labels: { {{- if .Values.leak }}leak: {{ quote .Values.password }}{{ end -}} }
data: {uri: {{ printf "db://nf:%s@db" .Values.password | quote }}}`,
	})
	requireMasked := func(text string) {
		t.Helper()
		for _, secret := range []string{"hunter2", token, base64.StdEncoding.EncodeToString([]byte(password)), `"1234`} {
			require.NotContains(t, text, secret)
		}
	}
	f.Install(archive, Values("password: '"+password+"'"))

	req := &kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, IncludeManifest: true}
	masked, err := f.Server.Status(f.Ctx, req)
	require.NoError(t, err)
	require.Equal(t, "Log in with __MASKED__ (__MASKED__) or __MASKED__", masked.GetNotes())
	require.JSONEq(t, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"subscribers"},
		"data":{"password":"__MASKED__"},"stringData":{"pin":"__MASKED__","database":"__MASKED__"}}`, masked.GetManifest()[0])
	require.Contains(t, masked.GetManifest()[1], "db://nf:__MASKED__@db")

	req.RevealSecrets = true
	revealed, err := f.Server.Status(f.Ctx, req)
	require.NoError(t, err)
	require.Contains(t, revealed.GetNotes(), password)
	require.Contains(t, strings.Join(revealed.GetManifest(), ""), `"pin":"1234"`)

	// The API server quotes the label that it refuses.
	failure := f.RequireError(ErrOf(f.TryUpgrade(Set("leak=true"), KeepOnFailure)), codes.InvalidArgument, kdu.InvalidObject, kdu.Mask)
	requireMasked(failure.Message)
	requireMasked(protojson.Format(f.Operation(failure.OperationID)))
	requireMasked(protojson.Format(f.Status()))
	requireMasked(protojson.Format(f.Instances()[0]))
	requireMasked(f.Helm3().Run("history"))
	requireMasked(f.Server.Log())
}

func TestValuesNeverReachTheLog(t *testing.T) {
	f := NewFixture(t)
	const secret = "a-value-that-helm-would-log"
	f.Install(f.Pack(Files{"values.yaml": "db: {password: " + secret + "}"}), Set("db.password.nested=1"))
	f.RequireError(ErrOf(f.TryUpgrade(Chart(f.ChartOf(`{{ fail .Values.text }}`)), Set("text="+secret))),
		codes.InvalidArgument, kdu.TemplateError)
	require.NotContains(t, f.Server.Log(), secret)
}

func TestSecretsAreMaskedWhereverATemplateGotOrPutThem(t *testing.T) {
	f := NewFixture(t)
	f.Create(`{apiVersion: v1, kind: Secret, metadata: {name: existing}, stringData: {password: "Tr0ub4dor&3"}}`)
	f.Install(f.Pack(Files{
		"values.schema.json": `{"properties": {"pin": {"pattern": "^[0-9]+$"}}}`,
		"templates/NOTES.txt": `{{ $p := (lookup "v1" "Secret" .Release.Namespace "existing").data.password | b64dec }}{{ $p }} {{ ` +
			`toJson $p }} {{ urlquery $p }}`,
	}))
	require.Equal(t, `__MASKED__ "__MASKED__" __MASKED__`, f.Status().GetNotes())
	failure := f.RequireError(ErrOf(f.TryUpgrade(Set("pin=hunter2"))),
		codes.InvalidArgument, kdu.SchemaViolation, "pin: the value does not match pattern")
	require.NotContains(t, failure.Message, "hunter2")
}
