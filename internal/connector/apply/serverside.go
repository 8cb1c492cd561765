package apply

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// With either method, the three-way merge decides what an object should become. A server-side apply usually gives just that,
// and is then the only write. But an apply removes only what Helm alone has applied, and so would leave a default or another
// manager's field beside a new member of its union, for example. In such a case the patch is sent instead, so that the object
// still changes in one write, and method.go then gives the fields to the apply's entry.

// canApply reports whether a server-side apply of the chart's object has the same result as a patch.
func (a *Applier) canApply(item *Item, change patch) bool {
	if a.Method != ServerSide || a.Replace || item.restarted || !isFullyApplied(item.Live) || checkStaysHeadless(item) != nil {
		return false
	}
	root := versions{a.desiredObject(item).Object, change.appliedTo(item.Live.Object), item.Live.Object}
	others := managedBy(item.Live, func(entry managerEntry) bool { return !entry.isApplied() })
	applied := managedBy(item.Live, managerEntry.isApplied)
	return applyReachesTarget(root, applied.Union(others), others)
}

// applyReachesTarget reports whether applying a desired value removes from the live value just what the target lacks. managed
// has all managers' fields inside the value, and others has those that Helm has not applied, or not alone.
func applyReachesTarget(v versions, managed, others *fieldpath.Set) bool {
	if items, isList := v.live.([]any); isList && len(items) > 0 {
		key, isKeyed := listKeyOf(items, managed)
		if !isKeyed || len(key.index(items)) < len(items) {
			return false
		}
	}
	for element, child := range v.children(managed) {
		var reaches bool
		switch {
		case reflect.DeepEqual(child.live, child.target):
			reaches = true
		case child.target == nil:
			reaches = child.desired == nil && managesWithin(managed, element) && !managesWithin(others, element)
		case child.desired == nil:
			// The apply would remove all of the value or nothing of it.
		case isAtomic(managed, element):
			reaches = true
		case isEmpty(child.target):
			// The API server leaves a null in place of a map or a list from which it removes all entries.
		default:
			reaches = applyReachesTarget(child, managed.WithPrefix(element), others.WithPrefix(element))
		}
		if !reaches {
			return false
		}
	}
	return true
}

func isEmpty(value any) bool {
	entries, isMap := value.(fields)
	items, isList := value.([]any)
	return isMap && len(entries) == 0 || isList && len(items) == 0
}

// desiredObject returns the chart's object as a server-side apply has it.
func (a *Applier) desiredObject(item *Item) *kube.Object {
	return appliable(a.Owner.WithOwnership(item.Body))
}

// appliable returns a copy of an object for a server-side apply. Its stringData is moved into its data, of which the apply would
// otherwise manage no key. It has no nulls, because an apply would reset those fields each time, whoever has set them.
func appliable(object *kube.Object) *kube.Object {
	object = comparableCopy(object, object.GetAPIVersion())
	isBuiltIn := newTyped(object) != nil
	removeNulls(object.Object, isBuiltIn)
	return object
}

// removeNulls goes into lists only if inLists is set. A custom resource's list is one value, in which a null may matter.
func removeNulls(value any, inLists bool) {
	switch value := value.(type) {
	case fields:
		maps.DeleteFunc(value, func(_ string, inner any) bool { return inner == nil })
		for _, inner := range value {
			removeNulls(inner, inLists)
		}
	case []any:
		for i := 0; inLists && i < len(value); i++ {
			removeNulls(value[i], inLists)
		}
	}
}

// mayStoreNulls reports whether the item is a custom resource with a null that appliable would remove. A create stores such a null
// if the CRD allows that, as in the values of a Flux HelmRelease, and else drops it. An apply would refuse it.
func (i *Item) mayStoreNulls() bool {
	if newTyped(i.Body) != nil || i.Is(kube.CRDs) {
		return false
	}
	for name, value := range i.Body.Object {
		if name != "metadata" && name != "status" && hasNulls(value) {
			return true
		}
	}
	return false
}

// hasNulls does not go into lists.
func hasNulls(value any) bool {
	entries, _ := value.(fields)
	return value == nil || slices.ContainsFunc(slices.Collect(maps.Values(entries)), hasNulls)
}

// applyToLive applies a desired object to an item's live object, and returns the reply. It changes desired.
func (a *Applier) applyToLive(ctx context.Context, item *Item, desired *kube.Object, change patch, options kube.WriteOptions,
) (*kube.Object, error) {
	live := item.Live
	root := versions{desired.Object, change.appliedTo(live.Object), live.Object}
	keepAddedKeys(root, managedBy(live, anyEntry))
	keepStoredNulls(desired.Object, item.Body.Object, live.Object)
	// The apply would reset a count that it has set before and now leaves out.
	if item.autoscaled && specOf(desired) != nil && managedBy(live, managerEntry.isApplied).Has(replicasPath) {
		specOf(desired)["replicas"] = replicasOf(live)
	}
	if item.restarted {
		// If the apply managed a heal's annotation, the next apply would remove it, and so restart the pods once more.
		unstructured.RemoveNestedField(desired.Object, restartPath...)
	}
	return a.sendApply(ctx, item, desired, live, options)
}

// sendApply applies an object, and returns the reply. live is nil if the object must not exist yet.
func (a *Applier) sendApply(ctx context.Context, item *Item, desired, live *kube.Object, options kube.WriteOptions) (*kube.Object, error) {
	reply, err := a.applyKnownFields(ctx, item, desired, live, options)
	item.applied = err == nil && !options.DryRun
	return reply, err
}

// keepAddedKeys copies the target's keys into each desired map that an apply replaces whole, such as a node selector. What others
// have added to the map would otherwise be lost.
func keepAddedKeys(v versions, managed *fieldpath.Set) {
	for element, child := range v.children(managed) {
		desired, _ := child.desired.(fields)
		target, _ := child.target.(fields)
		switch {
		case child.desired == nil:
		case !isAtomic(managed, element):
			keepAddedKeys(child, managed.WithPrefix(element))
		case len(desired) > 0:
			maps.Copy(desired, runtime.DeepCopyJSON(target))
		}
	}
}

// keepStoredNulls puts back into a desired value those of the chart's nulls that the live value has too. If Helm 4 has applied
// them, an apply without them would remove them.
func keepStoredNulls(desired, chart, live any) {
	desiredMap, isMap := desired.(fields)
	chartMap, _ := chart.(fields)
	liveMap, _ := live.(fields)
	for name, value := range chartMap {
		if liveValue, isStored := liveMap[name]; isMap && isStored && value == nil && liveValue == nil {
			desiredMap[name] = nil
		} else {
			keepStoredNulls(desiredMap[name], value, liveValue)
		}
	}
}
