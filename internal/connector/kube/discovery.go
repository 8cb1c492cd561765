package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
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
	var core, named rootDocument
	var reading errgroup.Group
	reading.Go(func() (err error) {
		core, named, err = c.getRoots(ctx, cached)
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
	if core.notModified {
		// This is the usual case: in one round trip, the cluster has confirmed that the cached APIs are current.
		apis := *cached
		apis.Version = info
		return &apis, nil
	}
	apis := aggregatedAPIs(core, named)
	apis.Version = info
	if unread := slices.Concat(core.groupVersions, named.groupVersions); len(unread) > 0 {
		return apis, c.readEachGroup(ctx, apis, unread, cached)
	}
	return apis, nil
}

// aggregatedAPIs returns the APIs that the two documents describe in full.
func aggregatedAPIs(core, named rootDocument) *APIs {
	complete := core.groups != nil && named.groups != nil
	etags, sums := discoveryETags{core: core.etag, named: named.etag}, [2][sha256.Size]byte{core.sum, named.sum}
	if shared, found := sharedAPIs.Get(sums); found {
		shared.etags = etags
		return &shared
	}
	apis := &APIs{kinds: map[schema.GroupKind][]Resource{}, names: map[string]bool{}, failedGroups: map[string]bool{}}
	document := apidiscoveryv2.APIGroupDiscoveryList{Items: slices.Concat(core.groups, named.groups)}
	groups, lists, failed := discovery.SplitGroupsAndResources(document)
	for i := range groups.Groups {
		apis.addGroup(&groups.Groups[i])
	}
	for groupVersion := range failed {
		apis.failedGroups[groupVersion.Group] = true
	}
	for groupVersion, list := range lists {
		apis.addResources(groupVersion, list.APIResources)
	}
	if complete {
		apis.etags = etags
		const bytesPerName = 300
		sharedAPIs.Put(sums, *apis, kdu.Bytes(bytesPerName*len(apis.names)))
	}
	return apis
}

func (a *APIs) addGroup(group *metav1.APIGroup) {
	for _, served := range group.Versions {
		a.names[served.GroupVersion] = true
	}
}

func (a *APIs) addResources(groupVersion schema.GroupVersion, resources []metav1.APIResource) {
	for _, resource := range resources {
		a.names[groupVersion.String()+"/"+resource.Kind] = true
		if isSubresource := strings.Contains(resource.Name, "/"); !isSubresource {
			a.add(Resource{groupVersion.WithKind(resource.Kind), resource.Name, resource.Namespaced})
		}
	}
}
