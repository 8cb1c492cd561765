package apply

import (
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// union returns an object with every field and keyed list item that any of them has: after a failed
// revision, the live object may hold any of them.
func union(objects []fields, typed runtime.Object) fields {
	var lists strategicpatch.LookupPatchMeta
	if typed != nil {
		lists, _ = strategicpatch.NewPatchMetaFromStruct(typed)
	}
	out := fields{}
	for _, object := range objects {
		out = unionOfMaps(out, object, lists)
	}
	return out
}

func unionOfMaps(older, newer fields, lists strategicpatch.LookupPatchMeta) fields {
	out := maps.Clone(older)
	for key, value := range newer {
		switch before := older[key].(type) {
		case fields:
			var inner strategicpatch.LookupPatchMeta
			if lists != nil {
				inner, _, _ = lists.LookupPatchMetadataForStruct(key)
			}
			after, _ := value.(fields)
			value = unionOfMaps(before, after, inner)
		case []any:
			if lists != nil {
				after, _ := value.([]any)
				value = unionOfLists(before, after, lists, key)
			}
		}
		out[key] = value
	}
	return out
}

func unionOfLists(older, newer []any, parent strategicpatch.LookupPatchMeta, key string) []any {
	inner, meta, err := parent.LookupPatchMetadataForSlice(key)
	if err != nil || !slices.Contains(meta.GetPatchStrategies(), "merge") {
		return newer
	}
	identity := func(item any) any {
		if entry, ok := item.(fields); ok {
			return entry[meta.GetPatchMergeKey()]
		}
		return item
	}
	out := slices.Clone(older)
	for _, item := range newer {
		i := slices.IndexFunc(out, func(other any) bool { return reflect.DeepEqual(identity(other), identity(item)) })
		switch after, _ := item.(fields); {
		case i < 0:
			out = append(out, item)
		default:
			if before, ok := out[i].(fields); ok {
				out[i] = unionOfMaps(before, after, inner)
			}
		}
	}
	return out
}
