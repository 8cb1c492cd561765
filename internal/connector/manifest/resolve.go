package manifest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Object is a document with its address on a cluster.
type Object struct {
	kube.Ref
	Document
}

// UnresolvedRef returns a document's address as far as it says itself.
func (d Document) UnresolvedRef() kube.Ref {
	return kube.Ref{Resource: kube.Resource{GroupVersionKind: d.Body.GroupVersionKind()}, Namespace: d.Body.GetNamespace(), Name: d.Body.GetName()}
}

func bind(document Document, resource kube.Resource, namespace string) Object {
	document.Body = document.Body.DeepCopy()
	if !resource.Namespaced {
		namespace = ""
	} else {
		namespace = cmp.Or(document.Body.GetNamespace(), namespace)
	}
	document.Body.SetNamespace(namespace)
	document.Body.SetGroupVersionKind(resource.GroupVersionKind)
	return Object{kube.Ref{Resource: resource, Namespace: namespace, Name: document.Body.GetName()}, document}
}

// Resolve addresses new objects, which go to namespace unless they name another. The cluster must serve
// each at its own API version; the error names all the kinds that it does not.
func Resolve(documents []Document, apis *kube.APIs, namespace string) ([]Object, error) {
	var objects []Object
	var missing []string
	for _, document := range documents {
		kind := document.Body.GroupVersionKind()
		if resource, ok := apis.Find(kind); ok {
			objects = append(objects, bind(document, resource, namespace))
			continue
		}
		if apis.DiscoveryFailed(kind.Group) {
			return nil, errUnanswered(kind.Group)
		}
		advice := "install its CRD first"
		if others := apis.Versions(kind.GroupKind()); len(others) > 0 {
			advice = "it is served in " + others[0].GroupVersion().String()
		}
		if fault := fmt.Sprintf("%s in %s (%s: %s)", kind.Kind, document.Body.GetAPIVersion(), document.Source, advice); !slices.Contains(missing, fault) {
			missing = append(missing, fault)
		}
	}
	if len(missing) > 0 {
		return nil, kdu.Errorf(kdu.KindNotServed, "the cluster does not serve the kind %s", kdu.Enumerate(missing, ", nor "))
	}
	return objects, nil
}

// ResolveStored addresses the objects of an earlier revision, at another API version if theirs is
// no longer served. Those whose kind is gone altogether are gone too, and are returned apart.
func ResolveStored(documents []Document, apis *kube.APIs, namespace string) (objects []Object, gone []Document, err error) {
	for _, document := range documents {
		kind := document.Body.GroupVersionKind()
		resource, ok := apis.Find(kind)
		switch others := apis.Versions(kind.GroupKind()); {
		case document.Body.GetName() == "":
		case ok:
			objects = append(objects, bind(document, resource, namespace))
		case len(others) > 0:
			objects = append(objects, bind(document, others[0], namespace))
		case apis.DiscoveryFailed(kind.Group):
			return nil, nil, errUnanswered(kind.Group)
		default:
			gone = append(gone, document)
		}
	}
	return objects, gone, nil
}

func errUnanswered(group string) error {
	return kdu.Errorf(kdu.ClusterError, "the cluster's API group %s does not answer: see `kubectl get apiservices`", group)
}

// CheckDistinct refuses objects that have no name, or the same one.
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
