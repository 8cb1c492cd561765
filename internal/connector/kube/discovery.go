package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Version asks the cluster for its Kubernetes version.
func (c *Client) Version(ctx context.Context) (version.Info, error) {
	var body []byte
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
		body, err = s.rest.Get().AbsPath("/version").MaxRetries(0).DoRaw(ctx)
		return err
	})
	if apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) {
		return version.Info{}, errNotKubernetes
	}
	if err != nil {
		return version.Info{}, err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil || info.GitVersion == "" {
		return version.Info{}, errNotKubernetes
	}
	return info, nil
}

// CachedAPIs returns the last result of Discover, or nil.
func (c *Client) CachedAPIs() *APIs { return c.session.Load().apis.Load() }

// Discover asks the cluster which APIs it serves now. Callers that arrive during a discovery wait for it to end,
// and then share the next one, so that no result is older than its call.
func (c *Client) Discover(ctx context.Context) (*APIs, error) {
	// Waiting for another caller's discovery is waiting for the cluster too.
	defer c.retryPolicy.beginRequest()()
	calledAt := time.Now()
	select {
	case c.discoveryLock <- struct{}{}:
		defer func() { <-c.discoveryLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	current := c.session.Load()
	cached := current.apis.Load()
	if cached != nil && cached.requestedAt.After(calledAt) {
		return cached, nil
	}
	requestedAt := time.Now()
	apis, err := c.readVersionAndAPIs(ctx, cached)
	if kdu.Is(err, kdu.ClusterForbidden) {
		return nil, kdu.Errorf(kdu.ClusterForbidden,
			"%s forbids API discovery, which is open to every authenticated user: does the kubeconfig have credentials?", c.name())
	}
	if err != nil {
		return nil, err
	}
	apis.requestedAt = requestedAt
	current.apis.Store(apis)
	return apis, nil
}

// readVersionAndAPIs reads both concurrently. If both fail it returns the version's error, which is the clearer one.
func (c *Client) readVersionAndAPIs(ctx context.Context, cached *APIs) (*APIs, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var apis *APIs
	var reading errgroup.Group
	reading.Go(func() (err error) {
		apis, err = c.readAPIs(ctx, cached)
		return err
	})
	info, err := c.Version(ctx)
	if err != nil {
		cancel()
		_ = reading.Wait()
		return nil, err
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	apis.Version = info
	return apis, nil
}

// readAPIs usually takes one round trip, in which the cluster confirms that the cached APIs are current. cached may be nil.
func (c *Client) readAPIs(ctx context.Context, cached *APIs) (*APIs, error) {
	var etags discoveryETags
	if cached != nil {
		etags = cached.etags
	}
	core, named, err := c.getAggregated(ctx, etags)
	if err != nil {
		return nil, err
	}
	if core.notModified && named.notModified {
		return new(*cached), nil
	}
	if core.notModified || named.notModified {
		// The cached APIs cannot be split into the two documents, so download both.
		return c.readAPIs(ctx, nil)
	}

	apis := &APIs{kinds: map[schema.GroupKind][]Resource{}, names: map[string]bool{}, failedGroups: map[string]bool{}}
	if core.groups == nil || named.groups == nil {
		// Before Kubernetes 1.30, discovery takes a request for each group.
		return apis, c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error { return apis.readEachGroup(ctx, s.discovery) })
	}
	apis.etags = discoveryETags{core: core.etag, named: named.etag}
	sums := [2][sha256.Size]byte{core.sum, named.sum}
	if shared, found := sharedAPIs.Get(sums); found {
		shared.etags = apis.etags
		return &shared, nil
	}
	document := apidiscoveryv2.APIGroupDiscoveryList{Items: slices.Concat(core.groups, named.groups)}
	groups, lists, failed := discovery.SplitGroupsAndResources(document)
	for i := range groups.Groups {
		apis.addGroup(&groups.Groups[i])
	}
	if err := apis.addLists(slices.Collect(maps.Values(lists)), failed); err != nil {
		return nil, err
	}
	const bytesPerName = 300
	sharedAPIs.Put(sums, *apis, kdu.Bytes(bytesPerName*len(apis.names)))
	return apis, nil
}

func (a *APIs) readEachGroup(ctx context.Context, client *discovery.DiscoveryClient) error {
	groups, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, client)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return err
	}
	for _, group := range groups {
		a.addGroup(group)
	}
	return a.addLists(lists, failed)
}

func (a *APIs) addGroup(group *metav1.APIGroup) {
	for _, served := range group.Versions {
		a.names[served.GroupVersion] = true
	}
}

func (a *APIs) addLists(lists []*metav1.APIResourceList, failed map[schema.GroupVersion]error) error {
	for groupVersion := range failed {
		a.failedGroups[groupVersion.Group] = true
	}
	for _, list := range lists {
		groupVersion, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return err
		}
		for _, resource := range list.APIResources {
			a.names[list.GroupVersion+"/"+resource.Kind] = true
			if isSubresource := strings.Contains(resource.Name, "/"); !isSubresource {
				a.add(Resource{groupVersion.WithKind(resource.Kind), resource.Name, resource.Namespaced})
			}
		}
	}
	return nil
}
