package helmcompat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// takingTurns has two objects that change with `value`, and one that only Helm changes: with `last` it loses one key, and the other
// key and a defaulted field get new values.
const takingTurns = Breakable + `
---
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {value: "{{ .Values.value }}" {{ if not .Values.last }}, dropped: a{{ end }} }}
---
apiVersion: v1
kind: Service
metadata: {name: steady, labels: {changed: "{{ .Values.last }}" {{ if not .Values.last }}, dropped: a{{ end }} }}
spec: {ports: [{port: 80}] {{ if .Values.last }}, sessionAffinity: ClientIP{{ end }} }`

// requireHelm4Applies lets Helm 4 make the last upgrade of takingTurns, which must be server-side and have no conflict.
func requireHelm4Applies(f *Fixture, args ...string) {
	f.Helper()
	h := f.Helm(sandbox.Helm4)
	h.Upgrade(f.ChartOf(takingTurns), append(args, "--set=value=last,last=true")...)
	require.Contains(f, h.Run("get metadata", "--output=json"), `"applyMethod":"ssa"`)
	require.Equal(f, "last", f.ConfigMap("config")["value"])
	require.Equal(f, "last", f.Secret("db", "value"))
	require.Equal(f, "map[app.kubernetes.io/managed-by:Helm changed:true]", f.Field("Service", "steady", "metadata", "labels"))
	require.Empty(f, f.Drift())
}

func TestHelm4UpgradesOurServerSideRevisions(t *testing.T) {
	t.Parallel()
	t.Run("after our upgrade and undo of its release", func(t *testing.T) {
		f := NewFixture(t)
		f.Helm(sandbox.Helm4).Install(f.ChartOf(takingTurns), "--set=value=first")
		require.NotContains(t, strings.Join(f.Upgrade(Set("value=ours")).GetOperation().GetWarnings(), " "), "manager")
		require.Error(t, ErrOf(f.TryUpgrade(Set("value=undone,broken=true"))))
		require.Equal(t, "1 superseded, 2 superseded, 3 failed, 4 deployed", f.History())
		requireHelm4Applies(f)
		require.Equal(t, "<nil>", f.Field("Secret", "db", "data", "dropped"))
	})
	t.Run("after our move from Helm 3", func(t *testing.T) {
		f := NewFixture(t)
		f.Helm3().Install(f.ChartOf(takingTurns), "--set=value=first")
		require.Equal(t, []string{"UPDATE Secret/db", "UPDATE ConfigMap/config"},
			SummarizeChanges(f.Upgrade(Set("value=ours"), ServerSide, ValidateOnly).GetChanges()))
		f.Upgrade(Set("value=ours"), ServerSide)
		requireHelm4Applies(f)
	})
	t.Run("after a heal that only moves", func(t *testing.T) {
		f := NewFixture(t)
		f.Install(f.ChartOf(takingTurns), Set("value=first"), ClientSide)
		require.NoError(t, ErrOf(f.TryHeal(nil, ServerSide)))
		requireHelm4Applies(f)
	})
	t.Run("after a failed move to client-side", func(t *testing.T) {
		f := NewFixture(t)
		f.Install(f.ChartOf(takingTurns), Set("value=first"), ServerSide)
		require.Error(t, ErrOf(f.TryUpgrade(Set("value=failed,broken=true"), ClientSide, KeepOnFailure)))
		require.Equal(t, "failed", f.ConfigMap("config")["value"])
		requireHelm4Applies(f, "--server-side=true")
	})
	t.Run("after a move to client-side", func(t *testing.T) {
		f := NewFixture(t)
		f.Install(f.ChartOf(takingTurns), Set("value=first"), ServerSide)
		f.Upgrade(Set("value=second"), ClientSide)
		require.Equal(t, kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE, f.Upgrade(Set("value=third")).GetInstance().GetApplyMethod())
		requireHelm4Applies(f, "--server-side=true")
	})
}

func TestHelm4AppliesOverOurHookAndCRD(t *testing.T) {
	f := NewFixture(t)
	chart := func(version string) []byte {
		return f.Pack(Files{
			"crds/widget.yaml": strings.Replace(CRD(f.APIGroup()), "type: object,", "type: object, description: "+version+",", 1),
			"templates/hook.yaml": `{apiVersion: v1, kind: ConfigMap, data: {version: ` + version + `},
  metadata: {name: hook, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-failed}}}`,
		})
	}
	f.Install(chart("first"), ServerSide)
	f.Uninstall()
	f.Helm(sandbox.Helm4).Install(chart("second"))
	require.Equal(t, "second", f.ConfigMap("hook")["version"])
}

func TestHelm4KeepsTheCountThatWeLeftToAnAutoscaler(t *testing.T) {
	f := NewFixture(t)
	archive := f.CaseChart("hpa-takes-over")
	f.Install(archive, ServerSide, SkipWait)
	f.Upgrade(Set("hpa=true"), SkipWait)
	f.Helm(sandbox.Helm4).Upgrade(archive, "--set=hpa=true,tag=2")
	require.Equal(t, "5", f.Field("Deployment.apps", "amf", "spec", "replicas"))
}

func TestServerSideKeepsACustomResourcesNulls(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]func(*Fixture, []byte){
		"ours":     func(f *Fixture, archive []byte) { f.Install(archive, ServerSide, Set("tag=a")) },
		"Helm 4's": func(f *Fixture, archive []byte) { f.Helm(sandbox.Helm4).Install(archive, "--set=tag=a") },
	} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			kind := "Widget." + f.APIGroup()
			f.Create(CRD(f.APIGroup()))
			f.Resource(kind)
			install(f, f.ChartOf("{apiVersion: "+f.APIGroup()+"/v1, kind: Widget, metadata: {name: w}, spec: {probe: null, tag: {{ .Values.tag }} }}"))
			require.Equal(t, "map[probe:<nil> tag:a]", f.Field(kind, "w", "spec"))
			f.Upgrade(Set("tag=b"))
			require.Equal(t, "map[probe:<nil> tag:b]", f.Field(kind, "w", "spec"))
		})
	}
}

func TestRollbackAndUndoTakeTheTargetsLabels(t *testing.T) {
	f := NewFixture(t)
	label := func(key string) Option {
		return func(r *kdumgrv1.UpgradeRequest) { r.Options.ReleaseLabels = map[string]string{key: "set"} }
	}
	requireLabels := func(revision string, want ...string) {
		t.Helper()
		var got []string
		for key, value := range f.Get("Secret", RecordPrefix+f.Release+".v"+revision).GetLabels() {
			if value == "set" {
				got = append(got, key)
			}
		}
		require.ElementsMatch(t, want, got)
	}
	f.Install(f.ChartOf(Breakable), label("first"))
	f.Upgrade(label("second"))
	requireLabels("2", "first", "second")
	f.Rollback(1, label("third"))
	requireLabels("3", "first", "third")
	require.Error(t, ErrOf(f.TryUpgrade(Set("value=new,broken=true"), label("failed"))))
	requireLabels("5", "first", "third")
}
