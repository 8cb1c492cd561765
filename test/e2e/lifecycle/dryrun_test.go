package lifecycle

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

type plannedResponse interface {
	proto.Message
	GetOperation() *kdumgrv1.Operation
	GetChanges() []*kdumgrv1.Change
	GetWarnings() []string
}

// planThenRun makes a call with validate_only, which must write nothing, and then without. The second call must write exactly the
// objects that the first has listed, and give the same warnings. It returns the plan.
func planThenRun(f *Fixture, recorder *Recorder, call func(validateOnly bool) (plannedResponse, error)) plannedResponse {
	f.Helper()
	records := func() string {
		operations, err := f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: f.ClusterID})
		require.NoError(f, err)
		return fmt.Sprint(operations, f.Instances())
	}
	before := records()
	recorder.TakeWrites()
	plan, err := call(true)
	require.NoError(f, err)
	require.Nil(f, plan.GetOperation())
	require.Empty(f, recorder.TakeWrites())
	require.Equal(f, before, records())
	require.NotContains(f, fmt.Sprint(plan), "hunter2")
	require.NotContains(f, fmt.Sprint(plan), base64.StdEncoding.EncodeToString([]byte("hunter")))

	done, err := call(false)
	require.NoError(f, err)
	methods := map[kdumgrv1.ChangeAction]string{
		kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE: "POST", kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE: "PATCH",
		kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE: "DELETE",
	}
	var planned []string
	for _, change := range plan.GetChanges() {
		planned = append(planned, fmt.Sprintf("%s %ss/%s", methods[change.GetAction()], strings.ToLower(change.GetKind()), change.GetName()))
	}
	require.ElementsMatch(f, planned, slices.Compact(slices.Sorted(slices.Values(recorder.TakeObjectWrites()))))
	require.ElementsMatch(f, plan.GetWarnings(), done.GetOperation().GetWarnings())
	return plan
}

func diffsOf(plan plannedResponse) (all string) {
	for _, change := range plan.GetChanges() {
		all += change.GetDiff()
	}
	return all
}

func TestDryRunOfEachVerbIsWhatTheVerbThenDoes(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(f.ChartOf(ConfigMap, ScaledDeployment("main", "{{ .Values.replicaCount }}"),
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: "only-{{ .Values.value }}"}, data: {token: "{{ .Values.token }}"}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "hunter2-{{ .Values.value }}"}}`),
		Set("value=a,replicaCount=1"), Sensitive(Set("token=hunter2-token")), PullSecret("pull", "hunter2"), ClientSide)
	f.Upgrade(Set("value=b"))

	rollback := &kdumgrv1.RollbackRequest{ClusterId: f.ClusterID, Name: f.Release, ValidateOnly: true, RevealSecrets: true}
	revealed, err := f.Server.Rollback(f.Ctx, rollback)
	require.NoError(t, err)
	require.Contains(t, diffsOf(revealed), base64.StdEncoding.EncodeToString([]byte("hunter2-a")))
	plan := planThenRun(f, recorder, func(validateOnly bool) (plannedResponse, error) {
		rollback.ValidateOnly, rollback.RevealSecrets = validateOnly, false
		return f.Server.Rollback(f.Ctx, rollback)
	})
	require.Equal(t, []string{"UPDATE Secret/db", "UPDATE ConfigMap/config", "CREATE ConfigMap/only-a", "DELETE ConfigMap/only-b"},
		SummarizeChanges(plan.GetChanges()))
	require.Contains(t, diffsOf(plan), "-  value: b\n+  value: a\n")
	require.Equal(t, "a", f.ConfigMap("config")["value"])

	plan = planThenRun(f, recorder, func(validateOnly bool) (plannedResponse, error) {
		return f.Server.Scale(f.Ctx, &kdumgrv1.ScaleRequest{ClusterId: f.ClusterID, Name: f.Release, Replicas: new(int32(2)), ValidateOnly: validateOnly})
	})
	require.Contains(t, diffsOf(plan), "-  replicas: 1\n+  replicas: 2\n")
	require.Equal(t, "2", f.Field("Deployment.apps", "main", "spec", "replicas"))

	heal := func(restart ...string) []string {
		return SummarizeChanges(planThenRun(f, recorder, func(validateOnly bool) (plannedResponse, error) {
			return f.Server.Heal(f.Ctx, &kdumgrv1.HealRequest{ClusterId: f.ClusterID, Name: f.Release, Restart: restart, ValidateOnly: validateOnly})
		}).GetChanges())
	}
	require.Empty(t, heal())
	f.Delete("Secret", "db")
	f.Patch("ConfigMap", "config", "data: {value: edited}")
	require.Equal(t, []string{"CREATE Secret/db", "UPDATE ConfigMap/config", "UPDATE Deployment/main"}, heal("Deployment/main"))

	uninstall := func(validateOnly bool) (plannedResponse, error) {
		return f.Server.Uninstall(f.Ctx, &kdumgrv1.UninstallRequest{
			ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, DeleteNamespace: true, ValidateOnly: validateOnly,
			Options: &kdumgrv1.Options{SkipWait: true},
		})
	}
	require.ElementsMatch(t, []string{
		"DELETE Deployment/main", "DELETE ConfigMap/config", "DELETE ConfigMap/only-a", "DELETE Secret/db", "DELETE Secret/pull",
		"DELETE Namespace/" + f.Namespace,
	}, SummarizeChanges(planThenRun(f, recorder, uninstall).GetChanges()))
}

func TestDryRunOfAnUninstallNamesWhatStays(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(f.ChartOf(ConfigMap, `{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}`))
	uninstall := func(validateOnly bool) (plannedResponse, error) {
		return f.Server.Uninstall(f.Ctx, &kdumgrv1.UninstallRequest{
			ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, DeleteNamespace: true, ValidateOnly: validateOnly,
		})
	}
	plan := planThenRun(f, recorder, uninstall)
	require.Equal(t, []string{"DELETE ConfigMap/config"}, SummarizeChanges(plan.GetChanges()))
	require.Contains(t, fmt.Sprint(plan.GetWarnings()), "the namespace "+f.Namespace+" stays")
	require.Contains(t, fmt.Sprint(planThenRun(f, recorder, uninstall).GetWarnings()), "there was no")
}

func TestDryRunFailsAsItsVerbWould(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	f.Install(f.ChartOf(ConfigMap, strings.Replace(Job("helm.sh/hook: pre-delete"), "Never", "Seldom", 1)))
	id, name := f.ClusterID, f.Release
	for _, validateOnly := range []bool{true, false} {
		f.RequireError(ErrOf(f.Server.Rollback(f.Ctx, &kdumgrv1.RollbackRequest{ClusterId: id, Name: name, ValidateOnly: validateOnly})),
			codes.NotFound, kdu.RevisionNotFound)
		scale := &kdumgrv1.ScaleRequest{ClusterId: id, Name: name, Replicas: new(int32(2)), ValidateOnly: validateOnly}
		f.RequireError(ErrOf(f.Server.Scale(f.Ctx, scale)), kdu.NotScalable.Code(), kdu.NotScalable)
		heal := &kdumgrv1.HealRequest{ClusterId: id, Name: name, Restart: []string{"Deployment/absent"}, ValidateOnly: validateOnly}
		f.RequireError(ErrOf(f.Server.Heal(f.Ctx, heal)), codes.InvalidArgument, kdu.InvalidArgument, "no workload")
		uninstall := &kdumgrv1.UninstallRequest{ClusterId: id, Name: name, ExpectedRevision: 7, ValidateOnly: validateOnly}
		f.RequireError(ErrOf(f.Server.Uninstall(f.Ctx, uninstall)), kdu.RevisionMismatch.Code(), kdu.RevisionMismatch)
		uninstall.ExpectedRevision = 0
		require.ErrorContains(t, ErrOf(f.Server.Uninstall(f.Ctx, uninstall)), "Seldom")
	}

	// This is the request that a server which does not know validate_only sees.
	guarded := &kdumgrv1.UninstallRequest{ClusterId: id, Name: name, RequestId: kdumgrv1.ValidateOnlyRequestID}
	f.RequireError(ErrOf(f.Server.Uninstall(f.Ctx, guarded)), codes.InvalidArgument, kdu.InvalidArgument, "request_id")
}
