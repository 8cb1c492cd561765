package action

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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

// holdsData reports whether deleting a live object may lose data, or other people's objects.
func holdsData(item *apply.Item) bool {
	phase, _, _ := unstructured.NestedString(item.Live.Object, "status", "phase")
	boundVolume := phase == "Bound" && (item.Is(kube.Claims) || item.Is(kube.Volumes))
	return boundVolume || item.Is(kube.CRDs) || item.Is(kube.Namespaces)
}

// deletable returns the items that exist, belong to the release, and are not kept by their policy. With
// keepData it also leaves out objects that hold data or existed before the change. Each object that
// stays is named in a warning or, with keepData, in the result.
func (e *executor) deletable(items []*apply.Item, keepData bool, keptByPolicy func(*apply.Item) bool) []*apply.Item {
	var deletable []*apply.Item
	for _, item := range items {
		if item.Live == nil {
			continue
		}
		switch {
		case !e.applier.Owner.Owns(item.Live):
			e.release.Reporter.Warn(item.String() + " stays, because its annotations do not name this release as its owner")
		case keepData && (keptByPolicy(item) || holdsData(item) || slices.Contains(e.result.PreExisting, item.ID().String())):
			e.result.leaveInPlace(item.Ref)
		case keptByPolicy(item):
			e.release.Reporter.Warn(item.String() + " stays, because of its annotation " + apply.ResourcePolicyAnnotation)
		default:
			deletable = append(deletable, item)
		}
	}
	return deletable
}
