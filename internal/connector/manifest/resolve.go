package manifest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Object is a document together with the resource, namespace and name that it has on a cluster.
type Object struct {
	kube.Ref
	Document
}

// UnresolvedRef returns the kind, namespace and name that the document itself states. The result is enough for messages, but
// not for requests.
func (d Document) UnresolvedRef() kube.Ref {
	resource := kube.Resource{GroupVersionKind: d.Body.GroupVersionKind()}
	return kube.Ref{Resource: resource, Namespace: d.Body.GetNamespace(), Name: d.Body.GetName()}
}

// newObject returns a copy of the document with the resource's API version and with its final namespace.
func newObject(document Document, resource kube.Resource, defaultNamespace string) Object {
	namespace := ""
	if resource.Namespaced {
		namespace = cmp.Or(document.Body.GetNamespace(), defaultNamespace)
	}
	document.Body = document.Body.DeepCopy()
	document.Body.SetNamespace(namespace)
	document.Body.SetGroupVersionKind(resource.GroupVersionKind)
	return Object{kube.Ref{Resource: resource, Namespace: namespace, Name: document.Body.GetName()}, document}
}

// Resolve maps newly rendered documents to the cluster's resources. A document without a namespace gets the given one.
// The cluster must serve each document's exact API version. Otherwise the error lists the kinds that it does not serve.
func Resolve(documents []Document, apis *kube.APIs, namespace string) ([]Object, error) {
	var objects []Object
	var missing []string
	for _, document := range documents {
		kind := document.Body.GroupVersionKind()
		if resource, ok := apis.Find(kind); ok {
			objects = append(objects, newObject(document, resource, namespace))
			continue
		}
		if apis.DiscoveryFailed(kind.Group) {
			return nil, errDiscoveryFailed(kind.Group)
		}
		advice := "install its CRD first"
		if others := apis.Versions(kind.GroupKind()); len(others) > 0 {
			advice = "the kind is served in " + others[0].GroupVersion().String()
		}
		problem := fmt.Sprintf("%s in %s (%s: %s)", kind.Kind, document.Body.GetAPIVersion(), document.Source, advice)
		if !slices.Contains(missing, problem) {
			missing = append(missing, problem)
		}
	}
	if len(missing) > 0 {
		return nil, kdu.Errorf(kdu.KindNotServed, "the cluster does not serve the kind %s", kdu.Enumerate(missing, ", nor "))
	}
	return objects, nil
}

// ResolveStored is like Resolve, for the documents of a stored revision. If a document's API version is no longer served, it
// uses another version of the kind. If no version is served, the object cannot exist any more, and its document is returned
// in gone. Documents without a name are skipped.
func ResolveStored(documents []Document, apis *kube.APIs, namespace string) (objects []Object, gone []Document, err error) {
	for _, document := range documents {
		if document.Body.GetName() == "" {
			continue
		}
		kind := document.Body.GroupVersionKind()
		resource, served := apis.Find(kind)
		otherVersions := apis.Versions(kind.GroupKind())
		switch {
		case served:
			objects = append(objects, newObject(document, resource, namespace))
		case len(otherVersions) > 0:
			objects = append(objects, newObject(document, otherVersions[0], namespace))
		case apis.DiscoveryFailed(kind.Group):
			return nil, nil, errDiscoveryFailed(kind.Group)
		default:
			gone = append(gone, document)
		}
	}
	return objects, gone, nil
}

func errDiscoveryFailed(group string) error {
	return kdu.Errorf(kdu.ClusterError, "the cluster's API group %s does not answer: see `kubectl get apiservices`", group)
}

// CheckDistinct refuses an object without a name, and two objects with the same kind, namespace and name.
func CheckDistinct(objects []Object) error {
	sources := map[kube.ID]string{}
	for _, object := range objects {
		if object.Name == "" {
			return kdu.Errorf(kdu.InvalidObject, "%s: a %s has no metadata.name", object.Source, object.Resource.Kind)
		}
		if first, ok := sources[object.ID()]; ok {
			return kdu.Errorf(kdu.InvalidObject, "the chart has %s twice: in %s and in %s", object.Ref, first, object.Source)
		}
		sources[object.ID()] = object.Source
	}
	return nil
}
