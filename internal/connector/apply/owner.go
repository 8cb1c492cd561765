package apply

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The label and the annotations with which Helm records an object's release.
const (
	managedByLabel      = "app.kubernetes.io/managed-by"
	nameAnnotation      = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
)

// Owner identifies a Helm release. The zero value stands for no release.
type Owner struct{ Name, Namespace string }

// OwnerOf returns the release that an object's annotations name.
func OwnerOf(object *kube.Object) Owner {
	annotations := object.GetAnnotations()
	return Owner{Name: annotations[nameAnnotation], Namespace: annotations[namespaceAnnotation]}
}

// Owns reports whether a live object belongs to the release.
func (o Owner) Owns(live *kube.Object) bool { return OwnerOf(live) == o }

// WithOwnership returns a copy of the object with Helm's ownership label and annotations for the release.
func (o Owner) WithOwnership(object *kube.Object) *kube.Object {
	owned := object.DeepCopy()
	for field, ownership := range map[string]map[string]string{
		"labels":      {managedByLabel: "Helm"},
		"annotations": {nameAnnotation: o.Name, namespaceAnnotation: o.Namespace},
	} {
		entries := map[string]string{}
		existing, _, _ := unstructured.NestedNullCoercingStringMap(owned.Object, "metadata", field)
		maps.Copy(entries, existing)
		maps.Copy(entries, ownership)
		// This fails only if metadata is not a map. It is a map, because the object has a name.
		_ = unstructured.SetNestedStringMap(owned.Object, entries, "metadata", field)
	}
	return owned
}

// CheckOwnership calls Owner.CheckOwnership, unless TakeOwnership is set.
func (a *Applier) CheckOwnership(items ...*Item) error {
	if a.TakeOwnership {
		return nil
	}
	if err := a.Owner.CheckOwnership(items...); err != nil {
		return fmt.Errorf("%w; set options.take_ownership to take over existing objects", err)
	}
	return nil
}

// CheckOwnership refuses the items whose live objects belong to another release, or to no release unless they are Reclaimable.
func (o Owner) CheckOwnership(items ...*Item) error {
	var errs []error
	for _, item := range items {
		if item.Live == nil {
			continue
		}
		other := OwnerOf(item.Live)
		switch {
		case other == o, other == Owner{} && item.Reclaimable:
			continue
		case other == Owner{}:
			errs = append(errs, kdu.Errorf(kdu.ObjectNotOwned, "%s already exists, and belongs to no Helm release", item))
		default:
			errs = append(errs, kdu.Errorf(kdu.ObjectNotOwned, "%s already exists, and belongs to the release %q in namespace %q",
				item, other.Name, other.Namespace))
		}
	}
	return JoinErrors(errs)
}
