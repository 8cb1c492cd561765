package stack

import (
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// dependenciesFirst returns the items with each item after its dependencies, and otherwise in their order.
//
// Before it follows a dependency that is not sorted yet, it calls check with the chain of items that led there.
// An error from check ends the sort. A dependency that closes a cycle is ignored, unless check refuses it.
func dependenciesFirst[T comparable](items []T, dependenciesOf func(T) []T, check func(chain []T, dependency T) error) ([]T, error) {
	var sorted []T
	visited, isSorted := map[T]bool{}, map[T]bool{}
	var visit func(chain []T, item T) error
	visit = func(chain []T, item T) error {
		if visited[item] {
			return nil
		}
		visited[item] = true
		chain = append(chain, item)
		for _, dependency := range dependenciesOf(item) {
			if isSorted[dependency] {
				continue
			}
			if err := check(chain, dependency); err != nil {
				return err
			}
			if err := visit(chain, dependency); err != nil {
				return err
			}
		}
		sorted = append(sorted, item)
		isSorted[item] = true
		return nil
	}
	for _, item := range items {
		if err := visit(nil, item); err != nil {
			return nil, err
		}
	}
	return sorted, nil
}

// sortRequestedApps sorts the names of a request's apps. It refuses a cycle, and a dependency that is not in the request.
func sortRequestedApps(names []string, byName map[string]*appSpec) ([]string, error) {
	dependenciesOf := func(name string) []string { return byName[name].app.GetDependsOn() }
	return dependenciesFirst(names, dependenciesOf, func(chain []string, dependency string) error {
		if byName[dependency] == nil {
			dependant := byName[chain[len(chain)-1]]
			return dependant.wrapError(kdu.FieldErrorf(kdu.InvalidArgument, "depends_on", "%.80q is not an app of this stack", dependency))
		}
		if i := slices.Index(chain, dependency); i >= 0 {
			return kdu.FieldErrorf(kdu.InvalidArgument, byName[dependency].field+".depends_on",
				"the apps depend on each other in a cycle: %s -> %s", strings.Join(chain[i:], " -> "), dependency)
		}
		return nil
	})
}

// sortStoredApps sorts the apps of a stored stack, and refuses nothing. Apps that left the request at different
// times may form a cycle, and an app that has moved to another namespace is there twice under one name.
func sortStoredApps(apps []*kdumgrv1.StackApp) []*kdumgrv1.StackApp {
	dependenciesOf := func(app *kdumgrv1.StackApp) []*kdumgrv1.StackApp {
		return slices.DeleteFunc(slices.Clone(apps), func(other *kdumgrv1.StackApp) bool {
			return !slices.Contains(app.GetDependsOn(), other.GetName())
		})
	}
	acceptAll := func([]*kdumgrv1.StackApp, *kdumgrv1.StackApp) error { return nil }
	sorted, _ := dependenciesFirst(apps, dependenciesOf, acceptAll)
	return sorted
}
