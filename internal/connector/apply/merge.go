package apply

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// merge returns the live object as it should be after a three-way merge. The result has every field of the desired object, and
// none that only the originals have. What others have added stays. The result shares maps and lists with the arguments.
//
// kdumgr merges by itself because a strategic merge patch cannot address the items of a list whose merge key repeats, and
// leaves two members of a union set.
func merge(originals []any, desired, live *kube.Object) fields {
	root := node{desired: desired.Object, normalized: desired.Object, live: live.Object}
	typed := newTyped(desired)
	if typed == nil {
		// Only the metadata of a custom resource has a known type. Each of its other lists counts as one value.
		root.schema = schemaOf(&metav1.PartialObjectMetadata{})
		return mergeMap(root, originals)
	}
	root.schema = schemaOf(typed)
	// An unknown field must stay in the patch, for the API server to warn about it or to refuse it.
	const refuseUnknownFields = true
	if normalized, err := normalize(desired, typed, refuseUnknownFields); err == nil {
		root.normalized = normalized
	}
	return mergeMap(root, originals)
}

// mergeValue returns the merged value at a node, or nil if there should be none. originals has each earlier revision's value
// at that node, which is nil if the revision has none.
func mergeValue(n node, originals []any) any {
	if n.desired == nil {
		return withoutOriginals(n, originals)
	}
	switch n.live.(type) {
	case fields:
		if _, isMap := n.desired.(fields); isMap {
			return mergeMap(n, originals)
		}
	case []any:
		if _, isList := n.desired.([]any); isList && isMergedList(n) {
			return mergeList(n, originals)
		}
		// The comparison below would overlook a field that the chart has removed from an item.
		if slices.ContainsFunc(originals, func(original any) bool { return !reflect.DeepEqual(original, n.desired) }) {
			return n.desired
		}
	}
	if len(comparer{}.compare(n)) == 0 {
		return n.live
	}
	return n.desired
}

func mergeMap(n node, originals []any) fields {
	desired, _ := n.desired.(fields)
	live, _ := n.live.(fields)
	names := slices.Collect(maps.Keys(desired))
	for _, original := range originals {
		original, _ := original.(fields)
		names = slices.AppendSeq(names, maps.Keys(original))
	}
	slices.Sort(names)

	merged := maps.Clone(live)
	for _, name := range slices.Compact(names) {
		fieldOriginals := make([]any, len(originals))
		isNew := len(originals) > 0
		for i, original := range originals {
			original, _ := original.(fields)
			value, found := original[name]
			fieldOriginals[i] = value
			isNew = isNew && !found
		}
		merged[name] = mergeValue(n.field(name), fieldOriginals)
		// As in Helm, a null that the chart adds removes the field, whoever set it.
		if merged[name] == nil || isNew && desired[name] == nil {
			delete(merged, name)
		}
	}
	for _, name := range displacedMembers(n) {
		delete(merged, name)
	}
	dropStaleDefaults(n, merged)
	return merged
}

// withoutOriginals returns what stays of a live value that the desired object does not have. Of labels, variables and the
// like, the entries that others have added stay. Any other value that an earlier revision set is removed whole.
func withoutOriginals(n node, originals []any) any {
	if !slices.ContainsFunc(originals, func(original any) bool { return original != nil }) {
		return n.live
	}
	switch n.live.(type) {
	case fields:
		if goType := n.goType(); goType != nil && goType.Kind() == reflect.Map {
			if rest := mergeMap(n, originals); len(rest) > 0 {
				return rest
			}
		}
	case []any:
		if isMergedList(n) {
			if rest := mergeList(n, originals); len(rest) > 0 {
				return rest
			}
		}
	}
	return nil
}
