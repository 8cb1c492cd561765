package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func requireProtosEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	require.Empty(t, cmp.Diff(want, got, protocmp.Transform()))
}

func TestStatusDescribesTheRelease(t *testing.T) {
	s := newSite(t)
	archive := s.exampleChart()
	labels := map[string]string{"osm.etsi.org/ns-id": "7"}
	installed := s.install(archive, set("replicaCount=2"), func(r *kdumgrv1.UpgradeRequest) { r.Labels = labels }).GetInstance()
	requireProtosEqual(t, &kdumgrv1.Instance{
		ClusterId: s.cluster, Namespace: s.namespace, Name: "nf", Revision: 1, State: kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED,
		Description: "Install complete", ChartName: "nrf", ChartVersion: "0.1.0", AppVersion: "1.37.0",
		ChartDigest: fmt.Sprintf("sha256:%x", sha256.Sum256(archive)), Labels: labels,
		CreateTime: installed.GetCreateTime(), UpdateTime: installed.GetCreateTime(),
	}, installed)
	require.NotContains(t, s.get("Deployment.apps", "nrf-nf").GetLabels(), "osm.etsi.org/ns-id")

	status := s.status()
	requireProtosEqual(t, installed, status.GetInstance())
	requireProtosEqual(t, []*kdumgrv1.Instance{installed}, s.instances())
	require.True(t, status.GetReady())
	require.Nil(t, status.GetOperation())
	require.Empty(t, status.GetManifest())
	require.Contains(t, status.GetNotes(), "http://nrf-nf."+s.namespace)
	require.Len(t, status.GetResources(), 4)
	require.Len(t, status.GetPods(), 2)
	pod := status.GetPods()[0]
	requireProtosEqual(t, &kdumgrv1.Pod{
		Namespace: s.namespace, Name: pod.GetName(), Workload: "Deployment/nrf-nf", Phase: "Running", Ready: true, Node: "sandbox",
		Ips: []string{s.field("Pod", pod.GetName(), "status", "podIP")}, Containers: []*kdumgrv1.Container{{Name: "nrf", Image: "busybox:1.37.0", Ready: true}},
	}, pod)

	upgraded := s.upgrade().GetInstance()
	require.Equal(t, labels, upgraded.GetLabels())
	requireProtosEqual(t, installed.GetCreateTime(), upgraded.GetCreateTime())
	require.Equal(t, map[string]string{"a": "b"}, s.upgrade(func(r *kdumgrv1.UpgradeRequest) { r.Labels = map[string]string{"a": "b"} }).GetInstance().GetLabels())

	s.delete("ConfigMap", "nrf-nf")
	status = s.status()
	require.False(t, status.GetReady())
	require.Equal(t, kdumgrv1.Health_HEALTH_MISSING, status.GetResources()[1].GetHealth())
}

func TestSecretDataIsMaskedUnlessRevealed(t *testing.T) {
	s := newSite(t)
	const password, token = `hunter2"quoted`, "hook-token-123"
	archive := s.pack(files{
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
	s.install(archive, values("password: '"+password+"'"))

	req := &kdumgrv1.StatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, IncludeManifest: true}
	masked, err := s.server.Status(s.ctx, req)
	require.NoError(t, err)
	require.Equal(t, "Log in with __MASKED__ (__MASKED__) or __MASKED__", masked.GetNotes())
	require.JSONEq(t, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"subscribers"},
		"data":{"password":"__MASKED__"},"stringData":{"pin":"__MASKED__","database":"__MASKED__"}}`, masked.GetManifest()[0])
	require.Contains(t, masked.GetManifest()[1], "db://nf:__MASKED__@db")

	req.RevealSecrets = true
	revealed, err := s.server.Status(s.ctx, req)
	require.NoError(t, err)
	require.Contains(t, revealed.GetNotes(), password)
	require.Contains(t, strings.Join(revealed.GetManifest(), ""), `"pin":"1234"`)

	// The API server quotes the label that it refuses.
	told := s.refused(errOf(s.tryUpgrade(set("leak=true"), keepOnFailure)), codes.InvalidArgument, kdu.InvalidObject, kdu.Mask)
	requireMasked(told.message)
	requireMasked(protojson.Format(s.operation(told.operationID)))
	requireMasked(protojson.Format(s.status()))
	requireMasked(protojson.Format(s.instances()[0]))
	requireMasked(s.helm3().run("history"))
	requireMasked(s.server.Log())
}

func TestValuesNeverReachTheLog(t *testing.T) {
	s := newSite(t)
	const secret = "a-value-that-helm-would-log"
	s.install(s.pack(files{"values.yaml": "db: {password: " + secret + "}"}), set("db.password.nested=1"))
	s.refused(errOf(s.tryUpgrade(chart(s.chartOf(`{{ fail .Values.text }}`)), set("text="+secret))), codes.InvalidArgument, kdu.TemplateError)
	require.NotContains(t, s.server.Log(), secret)
}

func TestSecretsAreMaskedWhereverATemplateGotOrPutThem(t *testing.T) {
	s := newSite(t)
	s.create(`{apiVersion: v1, kind: Secret, metadata: {name: existing}, stringData: {password: "Tr0ub4dor&3"}}`)
	s.install(s.pack(files{
		"values.schema.json":  `{"properties": {"pin": {"pattern": "^[0-9]+$"}}}`,
		"templates/NOTES.txt": `{{ $p := (lookup "v1" "Secret" .Release.Namespace "existing").data.password | b64dec }}{{ $p }} {{ toJson $p }} {{ urlquery $p }}`,
	}))
	require.Equal(t, `__MASKED__ "__MASKED__" __MASKED__`, s.status().GetNotes())
	told := s.refused(errOf(s.tryUpgrade(set("pin=hunter2"))), codes.InvalidArgument, kdu.SchemaViolation, "pin: the value does not match pattern")
	require.NotContains(t, told.message, "hunter2")
}
