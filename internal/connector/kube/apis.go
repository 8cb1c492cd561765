package kube

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// APIs is what a cluster served at one moment. It does not change.
type APIs struct {
	Version version.Info

	asked time.Time
	// tags are those of the listings that it was read from, if they had any.
	tags  entityTags
	kinds map[schema.GroupKind][]Resource
	// names has each "group/version" and "group/version/Kind".
	names map[string]bool
	// unanswered has the groups whose own API server did not say what it serves.
	unanswered map[string]bool
}

func (a *APIs) add(resource Resource) {
	groupVersion := resource.GroupVersion().String()
	a.names[groupVersion], a.names[groupVersion+"/"+resource.Kind] = true, true
	a.kinds[resource.GroupKind()] = append(slices.Clip(a.kinds[resource.GroupKind()]), resource)
}

// Names returns what templates find in .Capabilities.APIVersions.
func (a *APIs) Names() []string { return slices.Sorted(maps.Keys(a.names)) }

// Serves reports whether the cluster has the API version, such as "apps/v1".
func (a *APIs) Serves(apiVersion string) bool { return a.names[apiVersion] }

// Versions returns the kind at each version that is served.
func (a *APIs) Versions(kind schema.GroupKind) []Resource { return a.kinds[kind] }

// Namespaced returns each kind whose objects are in namespaces, at one of its versions, by name.
func (a *APIs) Namespaced() (resources []Resource) {
	for _, versions := range a.kinds {
		if len(versions) > 0 && versions[0].Namespaced {
			resources = append(resources, versions[0])
		}
	}
	slices.SortFunc(resources, func(a, b Resource) int { return cmp.Compare(a.GroupKind().String(), b.GroupKind().String()) })
	return resources
}

// Find returns the kind at exactly its version.
func (a *APIs) Find(kind schema.GroupVersionKind) (Resource, bool) {
	for _, resource := range a.kinds[kind.GroupKind()] {
		if resource.Version == kind.Version {
			return resource, true
		}
	}
	return Resource{}, false
}

// DiscoveryFailed reports whether the group exists and its kinds are unknown.
func (a *APIs) DiscoveryFailed(group string) bool { return a.unanswered[group] }

// WithCRD returns the APIs as they will be once a CRD is created or, with update, updated, and whether it adds a kind.
func (a *APIs) WithCRD(crd *Object, update bool) (*APIs, bool) {
	text := func(fields ...string) string {
		value, _, _ := unstructured.NestedString(crd.Object, fields...)
		return value
	}
	kind := schema.GroupKind{Group: text("spec", "group"), Kind: text("spec", "names", "kind")}
	adds := len(a.kinds[kind]) == 0
	if !adds && !update {
		return a, false
	}
	next := &APIs{Version: a.Version, kinds: maps.Clone(a.kinds), names: maps.Clone(a.names), unanswered: a.unanswered}
	delete(next.kinds, kind)
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any)
	for _, item := range versions {
		declared, _ := item.(map[string]any)
		if name, ok := declared["name"].(string); ok && declared["served"] == true {
			next.add(Resource{kind.WithVersion(name), text("spec", "names", "plural"), text("spec", "scope") == "Namespaced"})
		}
	}
	return next, adds
}

// portableAPIs is what a worker needs of APIs.
type portableAPIs struct {
	Version version.Info
	Kinds   map[schema.GroupKind][]Resource
	Names   map[string]bool
}

// GobEncode implements gob.GobEncoder.
func (a *APIs) GobEncode() ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(portableAPIs{a.Version, a.kinds, a.names})
	return encoded.Bytes(), err
}

// GobDecode implements gob.GobDecoder.
func (a *APIs) GobDecode(encoded []byte) error {
	var portable portableAPIs
	err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&portable)
	a.Version, a.kinds, a.names = portable.Version, portable.Kinds, portable.Names
	return err
}
