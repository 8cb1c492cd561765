package stack

import (
	"testing"

	"github.com/stretchr/testify/require"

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
		t.Run(name, func(t *testing.T) { require.Equal(t, test.want, namesOf(dependenciesFirst(test.apps))) })
	}
}

func TestDependantsAreRemovedFirstAndInitLast(t *testing.T) {
	stack := &kdumgrv1.Stack{
		Init: recordedApp("init"), Apps: []*kdumgrv1.StackApp{recordedApp("db"), recordedApp("ui", "db"), recordedApp("dns")},
	}
	stack.Apps[2].Outcome = kept

	waitsFor := map[string][]string{}
	for _, removal := range (&work{stack: stack}).removals(everyApp(stack), nil) {
		require.Equal(t, pending, removal.app.GetOutcome())
		for _, earlier := range removal.after {
			waitsFor[removal.app.GetName()] = append(waitsFor[removal.app.GetName()], earlier.app.GetName())
		}
	}
	require.Equal(t, map[string][]string{"db": {"ui"}, "init": {"dns", "ui", "db"}}, waitsFor)
}
