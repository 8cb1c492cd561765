package apply

import (
	"fmt"
	"reflect"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// A conflict is a field that another manager has set, and to which a write gives another value. kdumgr finds conflicts in the
// live object, and does not ask the API server. It can then refuse a change before its first write, and needs no second
// request to take a field over. The result is exact, because each write carries the live object's resource version.

var replicasPath = fieldpath.MakePathOrDie("spec", "replicas")

// CheckConflicts refuses the items whose writes would overwrite other managers' fields, if FailOnConflict is set.
func (a *Applier) CheckConflicts(items []*Item) error {
	if !a.FailOnConflict {
		return nil
	}
	var errs []error
	for _, item := range items {
		if item.Live != nil && item.Live.GetDeletionTimestamp() == nil {
			errs = append(errs, a.checkConflicts(item, a.patchFor(item)))
		}
	}
	return JoinErrors(errs)
}

func (a *Applier) checkConflicts(item *Item, change patch) error {
	if !a.FailOnConflict || len(change) == 0 {
		return nil
	}
	found := item.conflicts(item.Live, change.appliedTo(item.Live.Object))
	if len(found) == 0 {
		return nil
	}
	return kdu.Errorf(kdu.FieldConflict, "%s (%s) conflicts with other managers in %s; "+
		"set options.force_conflicts to overwrite their values, or remove the fields from the chart",
		item, item.Source, kdu.Enumerate(found, ", "))
}

// warnOfConflicts names the other managers' fields that a write has overwritten. Doing that is the purpose of a heal.
func (a *Applier) warnOfConflicts(item *Item, before, reply *kube.Object) {
	if a.Mode == Heal {
		return
	}
	if found := item.conflicts(before, reply.Object); len(found) > 0 {
		a.Warn(fmt.Sprintf("%s gets the chart's values in place of other managers' in %s", item, kdu.Enumerate(found, ", ")))
	}
}

// conflicts describes each of the chart's fields that another manager has in the live object, and that differs in the target.
func (i *Item) conflicts(live *kube.Object, target fields) (found []string) {
	foreign := slices.DeleteFunc(entriesOf(live), func(entry managerEntry) bool { return !entry.isForeign() })
	if len(foreign) == 0 {
		return nil
	}
	changed := &fieldpath.Set{}
	desired := comparableCopy(i.Body, i.Body.GetAPIVersion())
	addChangedFields(changed, nil, versions{desired.Object, target, live.Object}, managedBy(live, anyEntry))
	if i.overridesAutoscaler {
		changed = changed.Difference(fieldpath.NewSet(replicasPath))
	}
	for _, entry := range foreign {
		entry.fieldSet().Intersection(changed).Iterate(func(path fieldpath.Path) {
			found = append(found, fmt.Sprintf("%s (manager %q)", path, entry.manager()))
		})
	}
	return found
}

// addChangedFields adds to a set the managed fields at and below a path that the chart sets, and that get another value.
func addChangedFields(set *fieldpath.Set, path fieldpath.Path, v versions, managed *fieldpath.Set) {
	for element, child := range v.children(managed) {
		if child.desired == nil || !managesWithin(managed, element) || reflect.DeepEqual(child.live, child.target) {
			continue
		}
		childPath := append(path.Copy(), element)
		if isAtomic(managed, element) {
			set.Insert(childPath)
		} else {
			addChangedFields(set, childPath, child, managed.WithPrefix(element))
		}
	}
}
