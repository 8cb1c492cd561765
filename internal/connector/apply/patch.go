package apply

import (
	"context"
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// fields is a JSON object: a whole Kubernetes object, or a map inside one.
type fields = map[string]any

// patch is a JSON merge patch (RFC 7386). A null removes a field, and a list replaces the live list.
type patch fields

// newPatch returns the patch from the live object to the three-way merge of the objects. It is empty if no write is needed.
func newPatch(originals []*kube.Object, desired, live *kube.Object) patch {
	desired = comparableCopy(desired, desired.GetAPIVersion())
	originalFields := make([]any, len(originals))
	chartChanged := false
	for i, original := range originals {
		originalFields[i] = comparableCopy(original, desired.GetAPIVersion()).Object
		chartChanged = chartChanged || !reflect.DeepEqual(originalFields[i], desired.Object)
	}
	if !chartChanged && isUpToDate(desired, live) {
		return nil
	}
	merged := merge(originalFields, desired, live)
	if desired.GroupVersionKind() == kube.Pods.GroupVersionKind {
		keepDefaultPullPolicies(merged, live)
	}
	change := diff(live.Object, merged)
	if desired.GroupVersionKind() == kube.Services.GroupVersionKind {
		resetIPFamilyPolicy(change, desired)
	}
	return change
}

// diff returns the patch that turns one map into another. apimachinery's function for that rounds large integers.
func diff(from, to fields) patch {
	change := patch{}
	for name, value := range from {
		if value != nil && to[name] == nil {
			change[name] = nil
		}
	}
	for name, value := range to {
		fromMap, wasMap := from[name].(fields)
		toMap, isMap := value.(fields)
		if wasMap && isMap {
			if inner := diff(fromMap, toMap); len(inner) > 0 {
				change[name] = fields(inner)
			}
		} else if !reflect.DeepEqual(from[name], value) {
			change[name] = value
		}
	}
	return change
}

// appliedTo returns a map as it is after the patch. The result shares maps and lists with the patch and with the argument.
func (p patch) appliedTo(before fields) fields {
	after := make(fields, len(before))
	maps.Copy(after, before)
	for name, value := range p {
		switch value := value.(type) {
		case nil:
			delete(after, name)
		case fields:
			inner, _ := before[name].(fields)
			after[name] = patch(value).appliedTo(inner)
		default:
			after[name] = value
		}
	}
	return after
}

// send patches an item's object, and returns the reply. The request carries the live object's resource version, so it
// conflicts if the object has changed since it was read. An empty patch needs no request.
func (p patch) send(ctx context.Context, client *kube.Client, item *Item, options kube.WriteOptions) (*kube.Object, error) {
	if len(p) == 0 {
		return item.Live, nil
	}
	conditional := &kube.Object{Object: runtime.DeepCopyJSON(p)}
	conditional.SetResourceVersion(item.Live.GetResourceVersion())
	body, err := json.Marshal(conditional.Object)
	if err != nil {
		return nil, err
	}
	return client.Patch(ctx, item.Ref, types.MergePatchType, body, options)
}

// fieldPath leads through nested maps to a field.
type fieldPath []string

func (p fieldPath) String() string { return strings.Join(p, ".") }

func (p fieldPath) valueIn(object *kube.Object) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, p...)
	return value
}

// paths returns the fields that the patch sets or removes, sorted.
func (p patch) paths() (paths []fieldPath) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		inner, _ := p[name].(fields)
		if len(inner) == 0 {
			paths = append(paths, fieldPath{name})
		}
		for _, rest := range patch(inner).paths() {
			paths = append(paths, append(fieldPath{name}, rest...))
		}
	}
	return paths
}

// without returns a patch that leaves some fields as they are.
func (p patch) without(omitted []fieldPath) patch {
	rest := patch{}
	for _, path := range p.paths() {
		if !slices.ContainsFunc(omitted, func(other fieldPath) bool { return slices.Equal(other, path) }) {
			// This cannot fail, because no path of a patch leads through another.
			_ = unstructured.SetNestedField(rest, path.valueIn(&kube.Object{Object: p}), path...)
		}
	}
	return rest
}

// comparableCopy returns a copy of a chart's object that can be compared with a live object. The copy has the given API version
// and none of the metadata that only the API server sets. A Secret's stringData is moved into its data.
func comparableCopy(object *kube.Object, apiVersion string) *kube.Object {
	object = object.DeepCopy()
	object.SetAPIVersion(apiVersion)
	for _, name := range []string{"resourceVersion", "uid", "creationTimestamp", "generation", "selfLink", "managedFields"} {
		unstructured.RemoveNestedField(object.Object, "metadata", name)
	}
	if object.GroupVersionKind() == kube.Secrets.GroupVersionKind {
		moveStringData(object.Object)
	}
	return object
}

// moveStringData merges a Secret's stringData into its data, as the API server does. Malformed stringData stays, for the
// server to refuse.
func moveStringData(secret fields) {
	stringData, _, err := unstructured.NestedNullCoercingStringMap(secret, "stringData")
	if err != nil {
		return
	}
	delete(secret, "stringData")
	data, _ := secret["data"].(fields)
	for key, text := range stringData {
		if data == nil {
			data = fields{}
			secret["data"] = data
		}
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
}
