package apply

import (
	"encoding/base64"
	"errors"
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
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

type fields = map[string]any

type patch struct {
	kind types.PatchType
	body []byte
}

// newPatch returns the three-way patch that makes live what is wanted, or nil if it already is. It
// removes what an earlier revision set and wanted does not, and leaves what others have added. It
// applies only to the live object's resource version.
func newPatch(earlier []*kube.Object, wanted, live *kube.Object) (*patch, error) {
	// Built-in kinds have a Go type that says how their lists merge. Custom resources have none.
	typed, _ := scheme.Scheme.New(wanted.GroupVersionKind())
	wanted = inLiveTerms(wanted, wanted)
	originals, unchanged := make([]fields, len(earlier)), true
	for i, object := range earlier {
		originals[i] = inLiveTerms(object, wanted).Object
		unchanged = unchanged && reflect.DeepEqual(originals[i], wanted.Object)
	}
	if unchanged && satisfies(live, wanted, typed) {
		return nil, nil
	}

	change, err := threeWay(union(originals, typed), wanted.Object, live.Object, typed)
	if err != nil {
		// A revision may have failed for a malformed list. Then its object never reached the cluster.
		originals = slices.DeleteFunc(originals, func(original fields) bool {
			_, err := threeWay(original, wanted.Object, live.Object, typed)
			return err != nil
		})
		change, err = threeWay(union(originals, typed), wanted.Object, live.Object, typed)
	}
	if err != nil {
		return nil, kdu.Errorf(kdu.InvalidObject, "it does not fit its kind: %s", quotedContent.ReplaceAllString(err.Error(), "[...]"))
	}
	var body fields
	if err := json.Unmarshal(change.body, &body); err != nil || len(body) == 0 {
		return nil, err
	}
	if err := unstructured.SetNestedField(body, live.GetResourceVersion(), "metadata", "resourceVersion"); err != nil {
		return nil, err
	}
	change.body, err = json.Marshal(body)
	return change, err
}

// quotedContent is where the strategic merge prints a part of the object, with whatever values it has.
var quotedContent = regexp.MustCompile(`(?s)(map)?\[.*\]`)

func threeWay(original, wanted, live fields, typed runtime.Object) (change *patch, err error) {
	// The strategic merge panics on some lists that are not what their type says.
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("%v", recovered)
		}
	}()
	originalJSON, err1 := json.Marshal(original)
	wantedJSON, err2 := json.Marshal(wanted)
	liveJSON, err3 := json.Marshal(live)
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	if typed == nil {
		body, err := jsonmergepatch.CreateThreeWayJSONMergePatch(originalJSON, wantedJSON, liveJSON)
		return &patch{types.MergePatchType, body}, err
	}
	lists, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return nil, err
	}
	const overwrite = true
	body, err := strategicpatch.CreateThreeWayMergePatch(originalJSON, wantedJSON, liveJSON, lists, overwrite)
	return &patch{types.StrategicMergePatchType, body}, err
}

// inLiveTerms returns a copy of a chart's object in the terms of the live one: at the wanted API
// version, without what only the server sets, and with a Secret's stringData as the data it becomes.
func inLiveTerms(object, wanted *kube.Object) *kube.Object {
	out := object.DeepCopy()
	out.SetAPIVersion(wanted.GetAPIVersion())
	for _, field := range []string{"resourceVersion", "uid", "creationTimestamp", "generation", "selfLink", "managedFields"} {
		unstructured.RemoveNestedField(out.Object, "metadata", field)
	}
	plain, _, err := unstructured.NestedNullCoercingStringMap(out.Object, "stringData")
	if out.GroupVersionKind() != kube.Secrets.GroupVersionKind || err != nil {
		return out
	}
	delete(out.Object, "stringData")
	data, _ := out.Object["data"].(fields)
	for key, text := range plain {
		if data == nil {
			data = fields{}
			out.Object["data"] = data
		}
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	return out
}
