package action

import (
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// keptWhenPruning reads the resource policy from the live object, as Helm does.
func keptWhenPruning(item *apply.Item) bool {
	return item.Live.GetAnnotations()[apply.ResourcePolicyAnnotation] == "keep"
}

// keptWhenUninstalling reads the resource policy from the manifest, as Helm does. Helm deletes no object
// that has any policy at all, so a misspelled "keep" loses no data.
func keptWhenUninstalling(item *apply.Item) bool {
	_, found := item.Body.GetAnnotations()[apply.ResourcePolicyAnnotation]
	return found
}

// KeptObjects returns the objects that the uninstall leaves because of their resource policy, as Kind/name.
func (u *UninstallPlan) KeptObjects() (kept []string) {
	const maxListed = 1000
	for _, item := range u.items {
		if keptWhenUninstalling(item) && len(kept) < maxListed {
			kept = append(kept, item.Resource.Kind+"/"+item.Name)
		}
	}
	return kept
}

// deletable returns the items that exist, belong to the release, and are not kept by their policy. With
// keepData it also leaves out objects that hold data, existed before the change, or were chosen to stay. Each
// object that stays is named in a warning or, with keepData, in the result.
func (e *executor) deletable(items []*apply.Item, keepData bool, keptByPolicy func(*apply.Item) bool) []*apply.Item {
	var deletable []*apply.Item
	for _, item := range items {
		switch {
		case item.ForbiddenErr != nil:
			// The attempt to delete the object reports that it cannot be read.
			deletable = append(deletable, item)
		case item.Live == nil:
		case !e.applier.Owner.Owns(item.Live):
			e.release.Reporter.Warn(item.String() + " stays, because its annotations do not name this release as its owner")
		case keepData && (keptByPolicy(item) || item.HoldsData() || e.result.staysInUndo(item.Ref)):
			e.result.leaveInPlace(item.Ref)
		case keptByPolicy(item):
			e.release.Reporter.Warn(item.String() + " stays, because of its annotation " + apply.ResourcePolicyAnnotation)
		default:
			deletable = append(deletable, item)
		}
	}
	return deletable
}

// withoutOwnNamespace removes the release's namespace from items that are to be pruned, and warns.
func (e *executor) withoutOwnNamespace(items []*apply.Item) []*apply.Item {
	return slices.DeleteFunc(items, func(item *apply.Item) bool {
		isOwn := e.isOwnNamespace(item)
		if isOwn {
			e.release.Reporter.Warn(item.String() + " is no longer in the chart, but stays, because the release itself is in it")
		}
		return isOwn
	})
}

func (e *executor) isOwnNamespace(item *apply.Item) bool {
	return item.Is(kube.Namespaces) && item.Name == e.release.state.Target.Namespace
}
