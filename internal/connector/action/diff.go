package action

import (
	"reflect"

	"github.com/aymanbagabas/go-udiff"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// describeChanges returns a change with a diff for each result, except those that change nothing.
func describeChanges(results []apply.DryRunResult, masker *mask.Masker, revealSecrets bool) ([]*kdumgrv1.Change, error) {
	for _, result := range results {
		if result.Before != nil {
			masker.AddSecrets([]manifest.Document{{Body: result.Before}})
		}
	}
	var changes []*kdumgrv1.Change
	for _, result := range results {
		before, after := withoutServerFields(result.Before), withoutServerFields(result.After)
		if reflect.DeepEqual(before, after) && !result.Recreate && result.Unchecked == "" {
			continue
		}
		change := &kdumgrv1.Change{
			ApiVersion: result.Resource.GroupVersion().String(), Kind: result.Resource.Kind, Namespace: result.Namespace, Name: result.Name,
			Action: changeAction(before, after), Recreate: result.Recreate, Unchecked: masker.Text(result.Unchecked),
		}
		if !revealSecrets {
			before, after = masker.Pair(before, after)
		}
		liveYAML, err := toYAML(before)
		if err != nil {
			return nil, err
		}
		plannedYAML, err := toYAML(after)
		if err != nil {
			return nil, err
		}
		change.Diff = udiff.Unified("live", "planned", liveYAML, plannedYAML)
		changes = append(changes, change)
	}
	return changes, nil
}

func changeAction(before, after *kube.Object) kdumgrv1.ChangeAction {
	switch {
	case before == nil:
		return kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE
	case after == nil:
		return kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE
	}
	return kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE
}

// toYAML returns "" for nil.
func toYAML(object *kube.Object) (string, error) {
	if object == nil {
		return "", nil
	}
	written, err := manifest.Document{Body: object}.Manifest()
	if err != nil {
		return "", err
	}
	return written.Text + "\n", nil
}

// withoutServerFields returns a copy of an object without its status, the metadata that the API server
// sets, and kubectl's copy of the object.
func withoutServerFields(object *kube.Object) *kube.Object {
	if object == nil {
		return nil
	}
	object = object.DeepCopy()
	delete(object.Object, "status")
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	return object
}
