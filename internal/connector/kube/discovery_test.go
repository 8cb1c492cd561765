package kube

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	versionJSON = `{"gitVersion": "v1.34.0"}`
	coreGroup   = `{"metadata": {}, "versions": [{"version": "v1", "resources": [
		{"resource": "pods", "scope": "Namespaced", "responseKind": {"version": "v1", "kind": "Pod"}}]}]}`
	appsGroup = `{"metadata": {"name": "apps"}, "versions": [{"version": "v1", "resources": [
		{"resource": "deployments", "scope": "Namespaced", "responseKind": {"group": "apps", "version": "v1", "kind": "Deployment"},
		 "subresources": [{"subresource": "scale", "responseKind": {"group": "autoscaling", "version": "v1", "kind": "Scale"}}]}]}]}`
	staleGroup = `{"metadata": {"name": "metrics.k8s.io"}, "versions": [{"version": "v1beta1", "freshness": "Stale"}]}`
)

// aggregatedDiscovery serves the discovery of Kubernetes 1.30 and later, with ETags.
type aggregatedDiscovery struct {
	// groups is the content of /apis.
	groups atomic.Pointer[string]
	// downloads counts the responses that were not "304 Not Modified".
	downloads atomic.Int32
}

func serveAggregated(t *testing.T, groups string) (*Client, *requestLog, *aggregatedDiscovery) {
	t.Helper()
	server := &aggregatedDiscovery{}
	server.groups.Store(&groups)
	client, log := newTestClient(t, server.ServeHTTP)
	return client, log, server
}

func (d *aggregatedDiscovery) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/version" {
		_, _ = io.WriteString(w, versionJSON)
		return
	}
	groups := map[string]string{"/api": coreGroup, "/apis": *d.groups.Load()}[r.URL.Path]
	etag := fmt.Sprintf(`"%d"`, len(groups))
	if r.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	d.downloads.Add(1)
	w.Header().Set("ETag", etag)
	w.Header().Set("Content-Type", discovery.AcceptV2)
	_, _ = fmt.Fprintf(w, `{"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": [%s]}`, groups)
}

func TestAggregatedDiscoveryTakesThreeRequests(t *testing.T) {
	client, log, _ := serveAggregated(t, appsGroup+","+staleGroup)
	require.Nil(t, client.CachedAPIs())
	apis, err := client.Discover(t.Context())
	require.NoError(t, err)

	require.ElementsMatch(t, []string{"/version", "/api", "/apis"}, log.take())
	require.Same(t, apis, client.CachedAPIs())
	require.Equal(t, "v1.34.0", apis.Version.GitVersion)
	require.Equal(t, []Resource{Deployments, Pods}, apis.Namespaced(), "a subresource is not a kind")
	require.Contains(t, apis.Names(), "apps/v1/Scale", "Helm lists the kinds of subresources")
	require.True(t, apis.DiscoveryFailed("metrics.k8s.io"))
	require.False(t, apis.DiscoveryFailed("apps"))
}

func TestDiscoveryDownloadsAgainOnlyAfterAChange(t *testing.T) {
	client, _, server := serveAggregated(t, staleGroup)
	for range 2 {
		apis, err := client.Discover(t.Context())
		require.NoError(t, err)
		require.Equal(t, []Resource{Pods}, apis.Namespaced())
		require.EqualValues(t, 2, server.downloads.Load())
	}

	server.groups.Store(new(appsGroup))
	apis, err := client.Discover(t.Context())
	require.NoError(t, err)
	require.Equal(t, []Resource{Deployments, Pods}, apis.Namespaced())
}

func TestOldClusterIsDiscoveredGroupByGroup(t *testing.T) {
	documents := map[string]string{
		"/version": versionJSON,
		"/api":     `{"kind": "APIVersions", "versions": ["v1"]}`,
		"/apis": `{"kind": "APIGroupList", "groups": [
			{"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]},
			{"name": "metrics.k8s.io", "versions": [{"groupVersion": "metrics.k8s.io/v1beta1", "version": "v1beta1"}]}]}`,
		"/api/v1":       `{"groupVersion": "v1", "resources": [{"name": "pods", "kind": "Pod", "namespaced": true}]}`,
		"/apis/apps/v1": `{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment", "namespaced": true}]}`,
	}
	client, _ := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		if documents[r.URL.Path] == "" {
			writeStatus(w, statusError(503, "service unavailable"))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, documents[r.URL.Path])
	})
	apis, err := client.Discover(t.Context())
	require.NoError(t, err)
	require.Equal(t, []Resource{Deployments, Pods}, apis.Namespaced())
	require.True(t, apis.DiscoveryFailed("metrics.k8s.io"))
}

func TestFailedDiscoveryNamesTheLikelyMistake(t *testing.T) {
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		reason   kdu.Reason
		contains string
	}{
		"another web server": {http.NotFound, kdu.ClusterUnreachable, "Kubernetes API server"},
		"a login page": {
			func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
			kdu.ClusterUnreachable, "Kubernetes API server",
		},
		"anonymous user": {
			func(w http.ResponseWriter, _ *http.Request) { writeStatus(w, statusError(403, "forbidden")) },
			kdu.ClusterForbidden, "credentials",
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := newTestClient(t, c.handler)
			_, err := client.Discover(t.Context())
			require.ErrorContains(t, err, c.contains)
			require.Equal(t, c.reason, kdu.AsError(err).Reason)
		})
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	client, log := newTestClient(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) })
	_, err := client.Version(t.Context())
	require.True(t, kdu.Is(err, kdu.ClusterUnreachable), err)
	require.Equal(t, []string{"/version"}, log.take())
}

func TestBetaOfAggregatedDiscoveryIsUsed(t *testing.T) {
	client, log := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/version":
			_, _ = io.WriteString(w, `{"gitVersion": "v1.29.4"}`)
		case strings.Contains(r.Header.Get("Accept"), "g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"):
			_, _ = fmt.Fprintf(w, `{"apiVersion": "apidiscovery.k8s.io/v2beta1", "kind": "APIGroupDiscoveryList", "items": [%s]}`,
				map[string]string{"/api": coreGroup, "/apis": appsGroup}[r.URL.Path])
		default:
			http.NotFound(w, r)
		}
	})
	apis, err := client.Discover(t.Context())
	require.NoError(t, err)
	require.Equal(t, []Resource{Deployments, Pods}, apis.Namespaced())
	require.Len(t, log.take(), 3)
}
