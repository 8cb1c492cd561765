package exact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestOwnNamespaceIsNeverPruned(t *testing.T) {
	f := NewFixture(t)
	requireStays := func(warnings []string) {
		t.Helper()
		requireWarning(f, warnings, "Namespace", "stays")
		require.Nil(t, f.Get("Namespace", f.Namespace).GetDeletionTimestamp())
	}
	f.Install(f.CaseChart("own-namespace"), SkipWait)
	plan := f.Upgrade(Set("own=false"), ValidateOnly)
	require.Empty(t, plan.GetChanges())
	requireStays(plan.GetWarnings())
	requireStays(warningsOf(f.Upgrade(Set("own=false"), SkipWait)))

	f.Rollback(1, SkipWait)
	requireStays(warningsOf(rollback(f, 2, SkipWait)))
	f.Uninstall()
	require.Nil(t, f.Get("Namespace", f.Namespace).GetDeletionTimestamp())
}

func TestUndoneInstallKeepsThePasswordWithTheVolume(t *testing.T) {
	f := NewFixture(t)
	archive := f.CaseChart("password-after-undo")
	id := f.Install(archive, Set("tag=missing"), Async).GetOperation().GetId()
	f.Eventually("the claim is bound", func() bool { return f.Get(claims, "db") != nil && f.Field(claims, "db", "status", "phase") == "Bound" })
	password, volume := f.Secret("db", "password"), f.Field(claims, "db", "spec", "volumeName")
	f.Cancel(id, false)
	op := f.AwaitEnd(id)
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	require.Contains(t, op.GetError().GetMessage(), "Secret "+f.Namespace+"/db")
	requireWarning(f, op.GetWarnings(), "Secret", "passwords that the data was made with")
	require.Nil(t, f.Get(deployments, "db"))

	f.Install(archive)
	require.Equal(t, []string{password, volume}, []string{f.Secret("db", "password"), f.Field(claims, "db", "spec", "volumeName")})
	f.Uninstall()
	require.Nil(t, f.Get("Secret", "db"))
}

const passwordSecret = `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ randAlphaNum 12 }}"}}`

func TestUndoneInstallKeepsThePasswordWithAStatefulSetsVolume(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(passwordSecret, Workload("StatefulSet")+`
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`)
	requireUndone(f, ErrOf(f.TryInstall(archive, Set("tag=missing"), failFast)), kdu.Stuck, "data-main-0")
	require.NotNil(t, f.Get("Secret", "db"))
}

func TestUndoneInstallWithoutAVolumeKeepsNoSecret(t *testing.T) {
	f := NewFixture(t)
	requireUndone(f, ErrOf(f.TryInstall(f.ChartOf(passwordSecret, Breakable), Set("broken=true"))), kdu.InvalidObject)
	require.Nil(t, f.Get("Secret", "db"))
}

func TestMaskingLeavesAnObjectsIdentity(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(`
apiVersion: v1
kind: Secret
metadata: {name: words}
stringData: {kind: ConfigMap, version: networking.k8s.io/v1, namespace: "{{ .Release.Namespace }}"}`, `
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Values.name }}", namespace: "{{ .Release.Namespace }}"}
data: {copy: "{{ .Values.name }}"}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}`)
	name := Sensitive(Set("name=subscribers"))
	requireIdentities := func(text string) {
		t.Helper()
		for _, line := range []string{"kind: ConfigMap", "apiVersion: networking.k8s.io/v1", "name: subscribers", "namespace: " + f.Namespace} {
			require.Contains(t, text, line)
		}
		require.NotRegexp(t, `copy: .?subscribers`, text)
	}

	var diffs strings.Builder
	for _, change := range f.Install(archive, name, ValidateOnly).GetChanges() {
		diffs.WriteString(change.GetDiff())
	}
	requireIdentities(diffs.String())
	rendered, err := f.Server.Render(f.Ctx, &kdumgrv1.RenderRequest{
		ClusterId: f.ClusterID, Namespace: f.Namespace, Chart: f.Request([]Option{Chart(archive)}).GetChart(), Values: Layers(name),
	})
	require.NoError(t, err)
	requireIdentities(rendered.GetManifest())
	f.Install(archive, name)
	status, err := f.Server.Status(f.Ctx,
		&kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, IncludeManifest: true})
	require.NoError(t, err)
	var kinds []string
	for _, text := range status.GetManifest() {
		fields, _ := parseYAML(f, text).(object)
		kinds = append(kinds, keyOf(fields))
	}
	require.ElementsMatch(t, []string{"Secret/words", "ConfigMap/subscribers", "NetworkPolicy.networking.k8s.io/closed"}, kinds)
}
