package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// APIs is what a cluster served at one moment. It does not change.
type APIs struct {
	Version version.Info

	asked time.Time
	kinds map[schema.GroupKind][]Resource
	// names has each "group/version" and "group/version/Kind".
	names map[string]bool
	// unanswered has the groups whose own API server did not say what it serves.
	unanswered map[string]bool
}

// Version asks the cluster for its Kubernetes version.
func (c *Client) Version(ctx context.Context) (version.Info, error) {
	var body []byte
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
		body, err = s.rest.Get().AbsPath("/version").MaxRetries(0).DoRaw(ctx)
		return err
	})
	var info version.Info
	if apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || err == nil && (json.Unmarshal(body, &info) != nil || info.GitVersion == "") {
		err = errNotKubernetes
	}
	return info, err
}

// KnownAPIs returns the last answer of Discover, or nil.
func (c *Client) KnownAPIs() *APIs { return c.session.Load().apis.Load() }

// Discover asks the cluster what it serves now. The answer is long, so callers that come while it is
// being asked share the next one.
func (c *Client) Discover(ctx context.Context) (*APIs, error) {
	called := time.Now()
	select {
	case c.discovering <- struct{}{}:
		defer func() { <-c.discovering }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if known := c.KnownAPIs(); known != nil && known.asked.After(called) {
		return known, nil
	}
	return c.discover(ctx)
}

func (c *Client) discover(ctx context.Context) (*APIs, error) {
	apis := &APIs{asked: time.Now(), kinds: map[schema.GroupKind][]Resource{}, names: map[string]bool{}, unanswered: map[string]bool{}}
	asked := c.session.Load()
	// Both are asked at once. If both fail, the version's error is the more telling.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read := make(chan error, 1)
	go func() {
		read <- c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error { return apis.read(ctx, s.discovery) })
	}()
	var err error
	if apis.Version, err = c.Version(ctx); err != nil {
		cancel()
	}
	err = cmp.Or(err, <-read)
	if kdu.Is(err, kdu.ClusterForbidden) {
		return nil, kdu.Errorf(kdu.ClusterForbidden,
			"cluster %q forbids asking what it serves, which any known user may: does the kubeconfig have credentials?", c.id)
	}
	if err != nil {
		return nil, err
	}
	asked.apis.Store(apis)
	return apis, nil
}

func (a *APIs) read(ctx context.Context, client *discovery.DiscoveryClient) error {
	groups, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, client)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return err
	}
	for groupVersion := range failed {
		a.unanswered[groupVersion.Group] = true
	}
	for _, group := range groups {
		for _, served := range group.Versions {
			a.names[served.GroupVersion] = true
		}
	}
	for _, list := range lists {
		groupVersion, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return err
		}
		for _, resource := range list.APIResources {
			a.names[list.GroupVersion+"/"+resource.Kind] = true
			if !strings.Contains(resource.Name, "/") {
				a.add(Resource{groupVersion.WithKind(resource.Kind), resource.Name, resource.Namespaced})
			}
		}
	}
	return nil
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

// Unanswered reports whether the group exists and its kinds are unknown.
func (a *APIs) Unanswered(group string) bool { return a.unanswered[group] }

// With returns the APIs as they will be once a CRD is created or, with update, updated, and whether it adds a kind.
func (a *APIs) With(crd *Object, update bool) (*APIs, bool) {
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
