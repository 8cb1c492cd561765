package render

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// LookupHandler returns the server's side of the template function `lookup`, for one render. read must
// return the object, or a list if the ref has no name, or nil if nothing is found.
func LookupHandler(read func(kube.Ref) (*kube.Object, error)) func(question string) ([]byte, error) {
	lookups := 0
	return func(question string) ([]byte, error) {
		lookups++
		if lookups > maxLookups {
			return nil, kdu.Errorf(kdu.LimitExceeded, "the chart looks up more objects than the limit of %d", maxLookups)
		}
		var ref kube.Ref
		if err := json.Unmarshal([]byte(question), &ref); err != nil {
			return nil, err
		}
		found, err := read(ref)
		if err != nil {
			return nil, fmt.Errorf("the chart's lookup failed: %w", err)
		}
		if found == nil {
			return []byte("{}"), nil
		}
		return json.Marshal(found.Object)
	}
}

// maxLookups limits the requests that a chart can cause. The render time limit does not, because it excludes lookups.
const maxLookups = 1000

// lookupProvider is the worker process's side of `lookup`. It implements Helm's engine.ClientProvider by asking the server.
type lookupProvider struct {
	apis *kube.APIs
	ask  func(question string) []byte
	// answers caches the server's answers as JSON, because a template may modify a decoded object.
	answers map[kube.Ref][]byte
}

func (p *lookupProvider) read(ref kube.Ref, into *kube.Object) error {
	if p.answers[ref] == nil {
		question, err := json.Marshal(ref)
		if err != nil {
			return err
		}
		p.answers[ref] = p.ask(string(question))
	}
	return json.Unmarshal(p.answers[ref], &into.Object)
}

func (p *lookupProvider) GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	if !p.apis.Serves(apiVersion) {
		return nil, false, fmt.Errorf("the cluster does not serve %s", apiVersion)
	}
	resource, _ := p.apis.Find(schema.FromAPIVersionAndKind(apiVersion, kind))
	return lookupClient{provider: p, ref: kube.Ref{Resource: resource}}, resource.Namespaced, nil
}

// lookupClient implements only the three methods that Helm's engine calls.
type lookupClient struct {
	dynamic.ResourceInterface
	provider *lookupProvider
	ref      kube.Ref
}

func (c lookupClient) Namespace(namespace string) dynamic.ResourceInterface {
	c.ref.Namespace = namespace
	return c
}

func (c lookupClient) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*kube.Object, error) {
	c.ref.Name = name
	for _, segment := range []string{c.ref.Namespace, name} {
		if problems := content.IsPathSegmentName(segment); len(problems) > 0 {
			return nil, fmt.Errorf("the name %q %s", segment, problems[0])
		}
	}
	found := &kube.Object{Object: map[string]any{}}
	// As in Helm, a lookup finds nothing for an unknown kind in a known API version, or for a name without its namespace.
	unknownKind := c.ref.Resource.Plural == ""
	lacksNamespace := c.ref.Resource.Namespaced && c.ref.Namespace == "" && name != ""
	if unknownKind || lacksNamespace {
		return found, nil
	}
	return found, c.provider.read(c.ref, found)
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
