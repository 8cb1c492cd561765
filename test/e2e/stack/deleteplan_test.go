package stack

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestDryRunOfADeleteIsWhatTheDeleteThenDoes(t *testing.T) {
	f := NewStackFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	secret := Chart(f.ChartOf(`{apiVersion: v1, kind: Secret, metadata: {name: "{{ .Release.Name }}"}, stringData: {password: hunter2}}`))
	db, cache, web := f.App("db", nil, secret), f.App("cache", nil, secret), f.App("web", After("db"), secret)
	cache.Namespace = f.OfApp("db").Namespace
	f.ApplyStack(f.StackRequest(db, cache, web))
	f.OfApp("web").Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: by-hand}}`)

	records := func() string {
		stack, err := f.Server.GetStack(f.Ctx, &kdumgrv1.GetStackRequest{ClusterId: f.ClusterID, Name: f.Release})
		require.NoError(t, err)
		operations, err := f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: f.ClusterID})
		require.NoError(t, err)
		return fmt.Sprint(stack, operations, f.Instances())
	}
	before := records()
	recorder.TakeWrites()
	req := &kdumgrv1.DeleteStackRequest{ClusterId: f.ClusterID, Name: f.Release, ValidateOnly: true, Options: &kdumgrv1.Options{SkipWait: true}}
	plan, err := f.Server.DeleteStack(f.Ctx, req)
	require.NoError(t, err)
	require.Regexp(t, `(?s)== db in \S+ on \S+ would be removed\ndelete Secret .*== the stack's namespaces\ndelete Namespace `,
		f.CLI("stack delete --dry-run", f.Release))
	require.Empty(t, recorder.TakeWrites())
	require.Equal(t, before, records())
	require.Contains(t, plan.String(), "password: __MASKED__")
	require.Equal(t, []string{"DELETE Namespace/" + cache.GetNamespace(), "DELETE Namespace/" + f.Namespace}, SummarizeChanges(plan.GetChanges()))

	changes := plan.GetChanges()
	for _, app := range plan.GetStack().GetApps() {
		changes = append(changes, app.GetChanges()...)
	}
	var planned []string
	for _, change := range changes {
		planned = append(planned, "DELETE "+strings.ToLower(change.GetKind())+"s/"+change.GetName())
	}
	req.ValidateOnly = false
	done, err := f.Server.DeleteStack(f.Ctx, req)
	require.NoError(t, err)
	require.ElementsMatch(t, planned, recorder.TakeObjectWrites())
	require.Equal(t, Outcomes(done.GetStack()), Outcomes(plan.GetStack()))
	require.Equal(t, done.GetOperation().GetWarnings(), plan.GetWarnings())
	require.Contains(t, fmt.Sprint(plan.GetWarnings()), "by-hand")

	_, log := f.CLIExits(0, "stack delete --dry-run --detailed-exitcode", f.Release)
	require.Contains(t, log, "there was no")
}
