package apply

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Helm's marks of ownership.
const (
	managedByLabel      = "app.kubernetes.io/managed-by"
	nameAnnotation      = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
)

// Owner is a release, as an object's annotations name it. It is zero for an object of no release.
type Owner struct{ Name, Namespace string }

// OwnerOf returns the release that an object says it belongs to.
func OwnerOf(object *kube.Object) Owner {
	annotations := object.GetAnnotations()
	return Owner{Name: annotations[nameAnnotation], Namespace: annotations[namespaceAnnotation]}
}

// Owns reports whether a live object is the release's.
func (o Owner) Owns(live *kube.Object) bool { return OwnerOf(live) == o }

// WithOwnership returns a copy of the object that says that it is the release's.
func (o Owner) WithOwnership(object *kube.Object) *kube.Object {
	marked := object.DeepCopy()
	for field, marks := range map[string]map[string]string{
		"labels":      {managedByLabel: "Helm"},
		"annotations": {nameAnnotation: o.Name, namespaceAnnotation: o.Namespace},
	} {
		entries := map[string]string{}
		written, _, _ := unstructured.NestedNullCoercingStringMap(marked.Object, "metadata", field)
		maps.Copy(entries, written)
		maps.Copy(entries, marks)
		// This fails only if metadata is not a map, and the object has a name in it.
		_ = unstructured.SetNestedStringMap(marked.Object, entries, "metadata", field)
	}
	return marked
}

// CheckOwnership is the owner's, unless the applier takes ownership.
func (a *Applier) CheckOwnership(items ...*Item) error {
	if a.TakeOwnership {
		return nil
	}
	if err := a.Owner.CheckOwnership(items...); err != nil {
		return fmt.Errorf("%w; options.take_ownership would take it over", err)
	}
	return nil
}

// CheckOwnership refuses items that exist and are not the release's to write.
func (o Owner) CheckOwnership(items ...*Item) error {
	var errs []error
	for _, item := range items {
		if item.Live == nil {
			continue
		}
		switch other := OwnerOf(item.Live); {
		case other == o, other == Owner{} && item.Reclaimable:
		case other == Owner{}:
			errs = append(errs, kdu.Errorf(kdu.ObjectNotOwned, "%s already exists, and belongs to no Helm release", item))
		default:
			errs = append(errs, kdu.Errorf(kdu.ObjectNotOwned, "%s already exists, and belongs to the release %q in namespace %q",
				item, other.Name, other.Namespace))
		}
	}
	return JoinErrors(errs)
}
