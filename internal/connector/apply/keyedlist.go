package apply

import (
	"maps"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// keepingOthersItems returns a custom resource's patch that leaves in its keyed lists what Helm does not manage, as a server-side
// apply does. The three-way merge takes each such list for one value, because only the CRD and managedFields know its keys.
func keepingOthersItems(change patch, live *kube.Object) patch {
	if len(change) == 0 {
		return change
	}
	ours := managedBy(live, func(entry managerEntry) bool { return !entry.isForeign() })
	const inList = false
	root := versions{target: change.appliedTo(live.Object), live: live.Object}
	target, _ := withOthersItems(root, managedBy(live, anyEntry), ours, inList).(fields)
	return diff(live.Object, target)
}

// withOthersItems returns the target value with the parts of lists put back that it lacks, and of which ours has nothing.
func withOthersItems(v versions, managed, ours *fieldpath.Set, inList bool) any {
	switch target := v.target.(type) {
	case fields:
		target = maps.Clone(target)
		for element, child := range v.children(managed) {
			switch {
			case element.FieldName == nil:
			case child.target != nil && !isAtomic(managed, element):
				target[*element.FieldName] = withOthersItems(child, managed.WithPrefix(element), ours.WithPrefix(element), inList)
			case child.target == nil && inList && !managesWithin(ours, element):
				target[*element.FieldName] = child.live
			}
		}
		return target
	case []any:
		live, _ := v.live.([]any)
		key, isKeyed := listKeyOf(live, managed)
		if !isKeyed {
			return target
		}
		positions := map[string]int{}
		for i, item := range target {
			positions[key.elementOf(item).String()] = i
		}
		merged := slices.Clone(target)
		// before has the items of others that come before each of the target's items.
		before := make([][]any, len(target))
		var pending []any
		for element, child := range v.children(managed) {
			if position, found := positions[element.String()]; found {
				merged[position] = withOthersItems(child, managed.WithPrefix(element), ours.WithPrefix(element), true)
				before[position], pending = pending, nil
			} else if !managesWithin(ours, element) {
				pending = append(pending, child.live)
			}
		}
		all := []any{}
		for i, item := range merged {
			all = append(append(all, before[i]...), item)
		}
		return append(all, pending...)
	}
	return v.target
}
