package apply

import (
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// union merges the objects, oldest first, into one that has every field and every keyed list item of any of them. It is the
// original of a three-way patch: after a failed revision, the live object may have fields from several revisions.
// typed is nil for a custom resource.
func union(objects []fields, typed runtime.Object) fields {
	schema := schemaOf(typed)
	merged := fields{}
	for _, object := range objects {
		merged = unionOfMaps(merged, object, schema)
	}
	return merged
}

// schemaOf returns how the lists of a Go type merge, or nil if there is no type.
func schemaOf(typed runtime.Object) strategicpatch.LookupPatchMeta {
	if typed == nil {
		return nil
	}
	// This fails only for a type that is not a struct, and every built-in kind is one.
	schema, _ := strategicpatch.NewPatchMetaFromStruct(typed)
	return schema
}

func unionOfMaps(older, newer fields, schema strategicpatch.LookupPatchMeta) fields {
	merged := maps.Clone(older)
	for name, value := range newer {
		switch olderValue := older[name].(type) {
		case fields:
			var fieldSchema strategicpatch.LookupPatchMeta
			if schema != nil {
				fieldSchema, _, _ = schema.LookupPatchMetadataForStruct(name)
			}
			newerValue, _ := value.(fields)
			value = unionOfMaps(olderValue, newerValue, fieldSchema)
		case []any:
			if schema != nil {
				newerValue, _ := value.([]any)
				value = unionOfLists(olderValue, newerValue, schema, name)
			}
		}
		merged[name] = value
	}
	return merged
}

// unionOfLists merges the lists in the field with the given name if a strategic merge patch would. Otherwise the newer list wins.
func unionOfLists(older, newer []any, parentSchema strategicpatch.LookupPatchMeta, name string) []any {
	itemSchema, patchMeta, err := parentSchema.LookupPatchMetadataForSlice(name)
	if err != nil || !slices.Contains(patchMeta.GetPatchStrategies(), "merge") {
		return newer
	}
	identity := func(item any) any {
		if entry, ok := item.(fields); ok {
			return entry[patchMeta.GetPatchMergeKey()]
		}
		return item
	}
	merged := slices.Clone(older)
	for _, item := range newer {
		i := slices.IndexFunc(merged, func(other any) bool { return reflect.DeepEqual(identity(other), identity(item)) })
		if i < 0 {
			merged = append(merged, item)
			continue
		}
		if olderItem, ok := merged[i].(fields); ok {
			newerItem, _ := item.(fields)
			merged[i] = unionOfMaps(olderItem, newerItem, itemSchema)
		}
	}
	return merged
}
