package stack

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestRunningReleaseJoinsAStackUnderItsOwnName(t *testing.T) {
	f := NewStackFixture(t)
	chart := f.ChartOf(ConfigMap, Deployment, `{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, port: 5432}]}}`)
	running := f.InNamespace(f.Namespace + "-db").Named("postgres")
	running.Helm3().Install(chart, "--set", "value=kept,old=1")
	db := f.App("db", nil, Chart(chart), Set("value=kept"))
	db.ReleaseName = "postgres"
	req := f.StackRequest(db, f.App("client", After("db"), FromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Port: "sql"})))
	f.RequireError(f.TryApplyStack(req), codes.AlreadyExists, kdu.NameInUse, "set adopt")

	req.Adopt, req.ValidateOnly = true, true
	planned := f.ApplyStack(req).GetStack().GetApps()[0]
	require.Equal(t, []string{"old"}, planned.GetLostValues())
	require.Empty(t, planned.GetChanges())
	file := f.WriteFile("stack.yaml", fmt.Appendf(nil, "{name: %s, adopt: true, apps: [{name: db, release_name: postgres, chart: %q}]}",
		f.Release, f.WriteFile("db.tgz", chart)))
	require.Contains(t, f.CLI("stack apply --dry-run -f", file), "values that would be lost: old, value\n")
	req.ValidateOnly = false
	require.Equal(t, "db upgraded, client installed", Outcomes(f.ApplyStack(req).GetStack()))
	require.Equal(t, "1", running.Field("Deployment.apps", "main", "metadata", "generation"))
	require.Equal(t, "5432", f.OfApp("client").ConfigMap("config")["value"])

	rival := f.StackRequest(db)
	rival.Name, rival.Namespace, rival.Adopt = f.Release+"2", f.Namespace, true
	f.RequireError(f.TryApplyStack(rival), codes.AlreadyExists, kdu.NameInUse, "belongs to the stack")
	twin := f.App("twin", nil)
	twin.Namespace, twin.ReleaseName = running.Namespace, "postgres"
	require.Equal(t, "apps[1].release_name", f.RequireError(f.TryApplyStack(f.StackRequest(db, twin)), codes.InvalidArgument, kdu.InvalidArgument).Field)

	f.DeleteStack()
	require.Empty(t, running.History())
}

func TestPlanOfAnUnchangedAppSaysWhatTheApplyDoes(t *testing.T) {
	f := NewStackFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	req := f.StackRequest(f.App("app", nil))
	req.RegistryCredentials = f.Request([]Option{PullSecret("pull", "first")}).GetRegistryCredentials()
	f.ApplyStack(req)
	requireAsPlanned := func(outcome string, changes ...string) {
		t.Helper()
		recorder.TakeWrites()
		req.ValidateOnly = true
		plan := f.ApplyStack(req).GetStack()
		require.Equal(t, outcome, Outcomes(plan))
		require.Equal(t, changes, SummarizeChanges(plan.GetApps()[0].GetChanges()))
		req.ValidateOnly = false
		require.Equal(t, outcome, Outcomes(f.ApplyStack(req).GetStack()))
		require.Len(t, recorder.TakeWrites(), len(changes))
	}
	requireAsPlanned("app unchanged")
	req.Apps[0].NamespaceLabels = map[string]string{"team": "core"}
	requireAsPlanned("app upgraded", "UPDATE Namespace/"+f.OfApp("app").Namespace)
	req.RegistryCredentials = nil
	requireAsPlanned("app upgraded", "DELETE Secret/pull")
	requireAsPlanned("app unchanged")

	f.OfApp("app").Delete("ConfigMap", "config")
	req.ValidateOnly = true
	f.RequireError(f.TryApplyStack(req), kdu.ObjectFailed.Code(), kdu.ObjectFailed, "ConfigMap config", "call Heal")
}
