package render

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
)

// Lookup serves the template function of that name. It returns the object, or without a name the
// list of them; nil if there is none.
type Lookup func(cluster.Ref) (*cluster.Object, error)

// lookupProvider adapts a Lookup to the client that Helm's engine wants.
type lookupProvider struct {
	apis   *cluster.APIs
	lookup Lookup
	// fault keeps the cluster's error, which the engine would turn into a template's.
	fault error
}

func (p *lookupProvider) GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	if !p.apis.Serves(apiVersion) {
		return nil, false, fmt.Errorf("the cluster does not serve %s", apiVersion)
	}
	resource, _ := p.apis.Find(schema.FromAPIVersionAndKind(apiVersion, kind))
	return lookupClient{provider: p, ref: cluster.Ref{Resource: resource}}, resource.Namespaced, nil
}

// lookupClient has the three methods that the engine calls.
type lookupClient struct {
	dynamic.ResourceInterface
	provider *lookupProvider
	ref      cluster.Ref
}

func (c lookupClient) Namespace(namespace string) dynamic.ResourceInterface {
	c.ref.Namespace = namespace
	return c
}

func (c lookupClient) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*cluster.Object, error) {
	c.ref.Name = name
	for _, segment := range []string{c.ref.Namespace, name} {
		if faults := content.IsPathSegmentName(segment); len(faults) > 0 {
			return nil, fmt.Errorf("the name %q %s", segment, faults[0])
		}
	}
	var found *cluster.Object
	// As in Helm, an unknown kind in a known API version has no objects.
	if c.ref.Resource.Plural != "" && (c.ref.Namespace != "" || name == "" || !c.ref.Resource.Namespaced) {
		found, c.provider.fault = c.provider.lookup(c.ref)
	}
	if found == nil {
		found = &cluster.Object{Object: map[string]any{}}
	}
	return found, c.provider.fault
}

func (c lookupClient) List(ctx context.Context, _ metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	found, err := c.Get(ctx, "", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if !found.IsList() {
		return nil, apierrors.NewNotFound(schema.GroupResource{}, "")
	}
	return found.ToList()
}
