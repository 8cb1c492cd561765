package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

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
	var info version.Info
	if apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || err == nil && (json.Unmarshal(body, &info) != nil || info.GitVersion == "") {
		err = errNotKubernetes
	}
	return info, err
}

// CachedAPIs returns the last answer of Discover, or nil.
func (c *Client) CachedAPIs() *APIs { return c.session.Load().apis.Load() }

// Discover asks the cluster what it serves now. Callers that come while it is being asked share the
// next answer.
func (c *Client) Discover(ctx context.Context) (*APIs, error) {
	called := time.Now()
	select {
	case c.discovering <- struct{}{}:
		defer func() { <-c.discovering }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if known := c.CachedAPIs(); known != nil && known.asked.After(called) {
		return known, nil
	}
	return c.discover(ctx)
}

func (c *Client) discover(ctx context.Context) (*APIs, error) {
	asked, session := time.Now(), c.session.Load()
	// All is asked at once. If all fails, the version's error is the most telling.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var apis *APIs
	read := make(chan error, 1)
	go func() {
		var err error
		apis, err = c.readAPIs(ctx, session.apis.Load())
		read <- err
	}()
	version, err := c.Version(ctx)
	if err != nil {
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
	apis.Version, apis.asked = version, asked
	session.apis.Store(apis)
	return apis, nil
}

// readAPIs takes one round trip, in which the cluster mostly only confirms what is known.
func (c *Client) readAPIs(ctx context.Context, known *APIs) (*APIs, error) {
	apis := &APIs{kinds: map[schema.GroupKind][]Resource{}, names: map[string]bool{}, unanswered: map[string]bool{}}
	core, others, err := c.listings(ctx, cmp.Or(known, apis).tags)
	switch {
	case err != nil:
		return nil, err
	case core.unchanged && others.unchanged:
		return new(*known), nil
	case core.unchanged || others.unchanged:
		return c.readAPIs(ctx, nil)
	case core.groups == nil || others.groups == nil:
		// Before Kubernetes 1.30, each group has to be asked.
		return apis, c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error { return apis.readEach(ctx, s.discovery) })
	}
	apis.tags = entityTags{core.tag, others.tag}
	groups, lists, failed := discovery.SplitGroupsAndResources(apidiscoveryv2.APIGroupDiscoveryList{Items: slices.Concat(core.groups, others.groups)})
	for i := range groups.Groups {
		apis.addGroup(&groups.Groups[i])
	}
	return apis, apis.addLists(slices.Collect(maps.Values(lists)), failed)
}

func (a *APIs) readEach(ctx context.Context, client *discovery.DiscoveryClient) error {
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
		a.unanswered[groupVersion.Group] = true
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
