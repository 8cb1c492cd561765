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

// APIs is the result of a discovery: the API versions and kinds that a cluster serves. It is immutable.
type APIs struct {
	Version version.Info

	// requestedAt is when the discovery began.
	requestedAt time.Time
	// etags is set if the cluster has aggregated discovery.
	etags discoveryETags
	kinds map[schema.GroupKind][]Resource
	// names has each "group/version" and "group/version/Kind".
	names map[string]bool
	// failedGroups has the groups whose discovery failed, usually because their aggregated API server is down.
	failedGroups map[string]bool
	// groupReads is set if the cluster has no aggregated discovery.
	groupReads groupReads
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

// Versions returns a Resource for each served version of the kind.
func (a *APIs) Versions(kind schema.GroupKind) []Resource { return a.kinds[kind] }

// Namespaced returns one version of each namespaced kind, sorted by kind and group.
func (a *APIs) Namespaced() (resources []Resource) {
	for _, versions := range a.kinds {
		if len(versions) > 0 && versions[0].Namespaced {
			resources = append(resources, versions[0])
		}
	}
	slices.SortFunc(resources, func(a, b Resource) int { return cmp.Compare(a.GroupKind().String(), b.GroupKind().String()) })
	return resources
}

// Find returns the Resource of a kind, if the cluster serves exactly that version.
func (a *APIs) Find(kind schema.GroupVersionKind) (Resource, bool) {
	for _, resource := range a.kinds[kind.GroupKind()] {
		if resource.Version == kind.Version {
			return resource, true
		}
	}
	return Resource{}, false
}

// DiscoveryFailed reports whether the group exists but its kinds could not be discovered.
func (a *APIs) DiscoveryFailed(group string) bool { return a.failedGroups[group] }

// WithCRD returns the APIs as they will be once a CRD is installed, and whether the CRD adds a kind.
// If the cluster serves the kind already, the CRD replaces its versions only if update is set.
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
	next := &APIs{Version: a.Version, kinds: maps.Clone(a.kinds), names: maps.Clone(a.names), failedGroups: a.failedGroups}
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

// encodedAPIs is the part of APIs that is sent to a worker process.
type encodedAPIs struct {
	Version version.Info
	Kinds   map[schema.GroupKind][]Resource
	Names   map[string]bool
}

// GobEncode implements gob.GobEncoder.
func (a *APIs) GobEncode() ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(encodedAPIs{a.Version, a.kinds, a.names})
	return encoded.Bytes(), err
}

// GobDecode implements gob.GobDecoder.
func (a *APIs) GobDecode(encoded []byte) error {
	var decoded encodedAPIs
	err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&decoded)
	a.Version, a.kinds, a.names = decoded.Version, decoded.Kinds, decoded.Names
	return err
}
