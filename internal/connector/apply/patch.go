package apply

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// fields is a JSON object: a whole Kubernetes object, or a map inside one.
type fields = map[string]any

type patch struct {
	patchType types.PatchType
	body      []byte
}

// quotedContent matches the part of a strategic merge error that prints the object's values, which may be secret.
var quotedContent = regexp.MustCompile(`(?s)(map)?\[.*\]`)

// newPatch returns the three-way patch from the live object to the desired one, or nil if no write is needed. The patch removes
// the fields that an original has and the desired object does not, and keeps the fields that others have added. It carries the
// live object's resource version, so it conflicts if the object has changed since it was read.
func newPatch(originals []*kube.Object, desired, live *kube.Object) (*patch, error) {
	desired = comparableCopy(desired, desired.GetAPIVersion())
	originalFields := make([]fields, len(originals))
	chartChanged := false
	for i, original := range originals {
		originalFields[i] = comparableCopy(original, desired.GetAPIVersion()).Object
		chartChanged = chartChanged || !reflect.DeepEqual(originalFields[i], desired.Object)
	}
	if !chartChanged && isUpToDate(desired, live) {
		return nil, nil
	}

	typed := newTyped(desired)
	change, err := threeWayPatch(union(originalFields, typed), desired.Object, live.Object, typed)
	if err != nil {
		// A revision may have failed because of a malformed list. Its object never reached the cluster, so leave it out.
		wellFormed := slices.DeleteFunc(originalFields, func(original fields) bool {
			_, err := threeWayPatch(original, desired.Object, live.Object, typed)
			return err != nil
		})
		change, err = threeWayPatch(union(wellFormed, typed), desired.Object, live.Object, typed)
	}
	if err != nil {
		return nil, kdu.Errorf(kdu.InvalidObject, "the object does not match the schema of its kind: %s",
			quotedContent.ReplaceAllString(err.Error(), "[...]"))
	}
	return change.withResourceVersion(live.GetResourceVersion())
}

// withResourceVersion returns the patch with a resource version as its precondition, or nil if the patch is empty.
func (p *patch) withResourceVersion(version string) (*patch, error) {
	var changes fields
	if err := json.Unmarshal(p.body, &changes); err != nil {
		return nil, err
	}
	if len(changes) == 0 {
		return nil, nil
	}
	if err := unstructured.SetNestedField(changes, version, "metadata", "resourceVersion"); err != nil {
		return nil, err
	}
	body, err := json.Marshal(changes)
	if err != nil {
		return nil, err
	}
	return &patch{p.patchType, body}, nil
}

// threeWayPatch returns a strategic merge patch for a built-in kind, and a JSON merge patch if typed is nil.
func threeWayPatch(original, desired, live fields, typed runtime.Object) (change *patch, err error) {
	// The strategicpatch package panics on some lists that do not match their Go type.
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("%v", recovered)
		}
	}()
	originalJSON, err := json.Marshal(original)
	if err != nil {
		return nil, err
	}
	desiredJSON, err := json.Marshal(desired)
	if err != nil {
		return nil, err
	}
	liveJSON, err := json.Marshal(live)
	if err != nil {
		return nil, err
	}
	if typed == nil {
		body, err := jsonmergepatch.CreateThreeWayJSONMergePatch(originalJSON, desiredJSON, liveJSON)
		return &patch{types.MergePatchType, body}, err
	}
	const overwrite = true
	body, err := strategicpatch.CreateThreeWayMergePatch(originalJSON, desiredJSON, liveJSON, schemaOf(typed), overwrite)
	return &patch{types.StrategicMergePatchType, body}, err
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
