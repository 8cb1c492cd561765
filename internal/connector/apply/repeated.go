package apply

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Server-side apply identifies the items of many lists by a key, and rejects a list in which a key repeats.

// untaggedLists has the keys of those lists in Kubernetes' types whose Go fields have no merge key. With "", the item is its own key.
var untaggedLists = map[reflect.Type]map[string]string{
	reflect.TypeFor[corev1.ResourceRequirements]():                      {"claims": "name"},
	reflect.TypeFor[corev1.ContainerRestartRuleOnExitCodes]():           {"values": ""},
	reflect.TypeFor[batchv1.PodFailurePolicyOnExitCodesRequirement]():   {"values": ""},
	reflect.TypeFor[discoveryv1.Endpoint]():                             {"addresses": ""},
	reflect.TypeFor[storagev1.CSIDriverSpec]():                          {"volumeLifecycleModes": ""},
	reflect.TypeFor[admissionv1.ValidatingAdmissionPolicyBindingSpec](): {"validationActions": ""},
	reflect.TypeFor[flowcontrolv1.ResourcePolicyRule]():                 {"verbs": "", "apiGroups": "", "resources": "", "namespaces": ""},
	reflect.TypeFor[flowcontrolv1.NonResourcePolicyRule]():              {"verbs": "", "nonResourceURLs": ""},
}

// CheckLists refuses the items that have a list which server-side apply rejects, if that is the method. crds has the CRDs that
// are written before or among the items. Any other CRD is read only if a new or changed resource may repeat a key.
func (a *Applier) CheckLists(ctx context.Context, items, crds []*Item) error {
	if a.Method != ServerSide {
		return nil
	}
	doubtful := slices.DeleteFunc(slices.Clone(items), func(item *Item) bool {
		isDeployed := item.Live != nil && reflect.DeepEqual(item.lastOriginal(), item.Body)
		return newTyped(item.Body) != nil || item.Is(kube.CRDs) || isDeployed || !mayRepeatKeys(item.Body.Object)
	})
	crds, err := a.withCRDsOf(ctx, doubtful, crds)
	if err != nil {
		return err
	}
	var errs []error
	for _, item := range items {
		found := item.repeatedKeys()
		if i := slices.IndexFunc(crds, func(crd *Item) bool { return crd.Defines(item) }); i >= 0 {
			found = append(found, repeatedCustomKeys(item.Body.Object, "", schemaIn(crds[i], item.Resource.Version))...)
		}
		if len(found) > 0 {
			errs = append(errs, kdu.Errorf(kdu.InvalidObject, "%s (%s): %s, which server-side apply rejects; "+
				"remove the repeated items, or set options.apply_method to client-side", item, item.Source, kdu.Enumerate(found, ", ")))
		}
	}
	return JoinErrors(errs)
}

// withCRDsOf adds to the known CRDs the live ones that the items need. One that may not be read is left out.
func (a *Applier) withCRDsOf(ctx context.Context, items, known []*Item) ([]*Item, error) {
	var live []*Item
	for _, item := range items {
		if !item.isDefinedByAny(known) && !item.isDefinedByAny(live) {
			ref := kube.Ref{Resource: kube.CRDs, Name: item.Resource.Plural + "." + item.Resource.Group}
			live = append(live, &Item{Object: manifest.Object{Ref: ref}})
		}
	}
	if err := ReadIgnoringForbidden(ctx, a.Client.NewBatch(), live); err != nil {
		return nil, err
	}
	live = slices.DeleteFunc(live, func(crd *Item) bool { return crd.Live == nil })
	for _, crd := range live {
		crd.Body = crd.Live
	}
	return slices.Concat(known, live), nil
}

// repeatedKeys describes the repeated keys in the lists that have a Go type. Of a custom resource, only the metadata has one.
func (i *Item) repeatedKeys() []string {
	schema := schemaOf(newTyped(i.Body))
	if schema == nil {
		schema = schemaOf(&metav1.PartialObjectMetadata{})
	}
	return repeatedTypedKeys(node{desired: i.Body.Object, schema: schema})
}

func repeatedTypedKeys(n node) (found []string) {
	desired, _ := n.desired.(fields)
	if n.schema == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(desired)) {
		child := n.field(name)
		items, isList := child.desired.([]any)
		if !isList {
			found = append(found, repeatedTypedKeys(child)...)
			continue
		}
		key, isKeyed := untaggedLists[n.goType()][name]
		if isMergedList(child) {
			key, isKeyed = child.patchMeta.GetPatchMergeKey(), true
		}
		if isKeyed {
			found = append(found, describeRepeats(child.path, items, func(item any) string {
				if key != "" && fieldOf(item, key) == nil {
					return ""
				}
				id := idOf(item, key)
				return strings.TrimSpace(id.key + " " + id.qualifier)
			})...)
		}
		for i, item := range items {
			found = append(found, repeatedTypedKeys(node{path: fmt.Sprintf("%s[%d]", child.path, i), desired: item, schema: child.schema})...)
		}
	}
	return found
}

// describeRepeats describes each key that several items of a list have. An item whose key is "" is invalid for another reason.
func describeRepeats(path string, items []any, keyOf func(item any) string) (found []string) {
	counts := map[string]int{}
	for _, item := range items {
		key := keyOf(item)
		if counts[key]++; counts[key] == 2 && key != "" {
			found = append(found, fmt.Sprintf("the list %s repeats %.100q", strings.TrimPrefix(path, "."), key))
		}
	}
	return found
}

// mayRepeatKeys reports whether two items of any list in a value are equal, or have a field with the same simple value.
func mayRepeatKeys(value any) bool {
	switch value := value.(type) {
	case fields:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), mayRepeatKeys)
	case []any:
		seen := map[[2]any]bool{}
		for _, item := range value {
			parts, isMap := item.(fields)
			if !isMap {
				parts = fields{"": item}
			}
			for name, part := range parts {
				if part == nil || !reflect.TypeOf(part).Comparable() {
					continue
				}
				if seen[[2]any{name, part}] {
					return true
				}
				seen[[2]any{name, part}] = true
			}
		}
		return slices.ContainsFunc(value, mayRepeatKeys)
	}
	return false
}

// schemaIn returns a CRD's OpenAPI schema for a version, or nil.
func schemaIn(crd *Item, version string) any {
	versions, _ := specOf(crd.Body)["versions"].([]any)
	for _, candidate := range versions {
		if fieldOf(candidate, "name") == version {
			return fieldOf(fieldOf(candidate, "schema"), "openAPIV3Schema")
		}
	}
	return nil
}

// repeatedCustomKeys is repeatedKeys for a part of a custom resource with its OpenAPI schema.
func repeatedCustomKeys(value any, path string, schema any) (found []string) {
	if schema == nil {
		return nil
	}
	switch value := value.(type) {
	case fields:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			inner := fieldOf(fieldOf(schema, "properties"), name)
			if inner == nil {
				inner = fieldOf(schema, "additionalProperties")
			}
			found = append(found, repeatedCustomKeys(value[name], path+"."+name, inner)...)
		}
	case []any:
		if listType := fieldOf(schema, "x-kubernetes-list-type"); listType == "map" || listType == "set" {
			found = describeRepeats(path, value, func(item any) string { return customKey(item, schema) })
		}
		for i, item := range value {
			found = append(found, repeatedCustomKeys(item, fmt.Sprintf("%s[%d]", path, i), fieldOf(schema, "items"))...)
		}
	}
	return found
}

func customKey(item, listSchema any) string {
	names, _ := fieldOf(listSchema, "x-kubernetes-list-map-keys").([]any)
	if len(names) == 0 {
		return fmt.Sprint(item)
	}
	properties := fieldOf(fieldOf(listSchema, "items"), "properties")
	var parts []string
	for _, name := range names {
		part := fieldOf(item, fmt.Sprint(name))
		if part == nil {
			part = fieldOf(fieldOf(properties, fmt.Sprint(name)), "default")
		}
		parts = append(parts, fmt.Sprint(part))
	}
	return strings.Join(parts, " ")
}
