package stack

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func recordedApp(name string, dependsOn ...string) *kdumgrv1.StackApp {
	return &kdumgrv1.StackApp{Name: name, DependsOn: dependsOn, Outcome: pending}
}

func TestRecordedAppsAreSortedWhateverTheirDependencies(t *testing.T) {
	for name, test := range map[string]struct {
		apps []*kdumgrv1.StackApp
		want []string
	}{
		"order is kept":       {[]*kdumgrv1.StackApp{recordedApp("b"), recordedApp("a")}, []string{"b", "a"}},
		"dependency is later": {[]*kdumgrv1.StackApp{recordedApp("ui", "db"), recordedApp("db")}, []string{"db", "ui"}},
		"dependency is gone":  {[]*kdumgrv1.StackApp{recordedApp("ui", "db")}, []string{"ui"}},
		"cycle":               {[]*kdumgrv1.StackApp{recordedApp("a", "b"), recordedApp("b", "a")}, []string{"b", "a"}},
		"moved app is recorded twice": {
			[]*kdumgrv1.StackApp{recordedApp("db"), recordedApp("ui", "db"), recordedApp("db")}, []string{"db", "db", "ui"},
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, test.want, namesOf(sortStoredApps(test.apps))) })
	}
}

func TestDependantsAreRemovedFirstAndInitLast(t *testing.T) {
	stack := &kdumgrv1.Stack{
		Init: recordedApp("init"), Apps: []*kdumgrv1.StackApp{recordedApp("db"), recordedApp("ui", "db"), recordedApp("dns")},
	}
	stack.Apps[2].Outcome = kept

	waitsFor := map[string][]string{}
	for _, removal := range (&stackRun{stack: stack}).uninstallTasks(allApps(stack), nil) {
		require.Equal(t, pending, removal.app.GetOutcome())
		for _, earlier := range removal.DependsOn {
			waitsFor[removal.app.GetName()] = append(waitsFor[removal.app.GetName()], earlier.Name)
		}
	}
	require.Equal(t, map[string][]string{"db": {"ui"}, "init": {"dns", "ui", "db"}}, waitsFor)
}

func TestNamespaceIsUnusedOnceAllItsAppsAreRemoved(t *testing.T) {
	apps := []*kdumgrv1.StackApp{
		{ClusterId: "hub", Namespace: "shared", Outcome: removed},
		{ClusterId: "hub", Namespace: "shared", Outcome: unchanged},
		{ClusterId: "edge", Namespace: "shared", Outcome: removed},
		{ClusterId: "edge", Namespace: "shared", Outcome: removed},
	}
	require.Equal(t, []kdu.Target{{Cluster: "edge", Namespace: "shared"}}, unusedNamespaces(&kdumgrv1.Stack{Apps: apps}, namespacesOf(apps)))
}
