package kube

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// oldDiscovery serves the discovery of Kubernetes 1.26 and earlier, with a built-in group and an aggregated one.
type oldDiscovery struct {
	upgraded, metricsHang atomic.Bool
}

func (d *oldDiscovery) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	document := map[string]string{
		"/version": `{"gitVersion": "v1.25.3"}`,
		"/api":     `{"kind": "APIVersions", "versions": ["v1"]}`,
		"/apis": `{"kind": "APIGroupList", "groups": [{"name": "apps", "versions": [{"groupVersion": "apps/v1"}]},
			{"name": "metrics.k8s.io", "versions": [{"groupVersion": "metrics.k8s.io/v1"}]}]}`,
		"/api/v1":                 `{"resources": [{"name": "pods", "kind": "Pod", "namespaced": true}]}`,
		"/apis/apps/v1":           `{"resources": [{"name": "deployments", "kind": "Deployment"}, {"name": "deployments/scale", "kind": "Scale"}]}`,
		"/apis/metrics.k8s.io/v1": `{"resources": [{"name": "nodes", "kind": "NodeMetrics"}]}`,
	}[r.URL.Path]
	if d.upgraded.Load() {
		document = strings.Replace(document, "v1.25.3", "v1.26.0", 1)
	}
	if d.metricsHang.Load() && strings.Contains(r.URL.Path, "metrics") {
		<-r.Context().Done()
		return
	}
	_, _ = io.WriteString(w, document)
}

func timeDiscovery(t *testing.T, client *Client) (*APIs, time.Duration) {
	t.Helper()
	start := time.Now()
	apis, err := client.Discover(t.Context())
	require.NoError(t, err)
	return apis, time.Since(start)
}

func TestBuiltInGroupsAreReadAgainOnlyAfterAnUpgradeOrSomeMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &oldDiscovery{}
		server := newPipeServer(t, cluster.ServeHTTP)
		first, _ := timeDiscovery(t, server.client)
		require.Len(t, server.log.take(), 6)

		second, _ := timeDiscovery(t, server.client)
		require.ElementsMatch(t, []string{"/version", "/api", "/apis", "/apis/metrics.k8s.io/v1"}, server.log.take())
		require.Equal(t, first.Names(), second.Names())
		require.Equal(t, first.kinds, second.kinds)

		cluster.upgraded.Store(true)
		timeDiscovery(t, server.client)
		require.Len(t, server.log.take(), 6)

		time.Sleep(groupReadsMaxAge)
		timeDiscovery(t, server.client)
		require.Len(t, server.log.take(), 6)
	})
}

func TestHangingGroupIsAwaitedInFullOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &oldDiscovery{}
		cluster.metricsHang.Store(true)
		client := newPipeServer(t, cluster.ServeHTTP).client
		client.Contacted = func(answered bool) {
			if !answered {
				t.Error("a group that hangs was taken for a cluster that is down")
			}
		}
		for _, want := range []time.Duration{8 * time.Second, time.Second, time.Second} {
			apis, took := timeDiscovery(t, client)
			require.Equal(t, want, took)
			require.True(t, apis.DiscoveryFailed("metrics.k8s.io"))
			require.True(t, apis.Serves("apps/v1/Deployment"))
		}

		cluster.metricsHang.Store(false)
		apis, _ := timeDiscovery(t, client)
		require.False(t, apis.DiscoveryFailed("metrics.k8s.io"))
		require.True(t, apis.Serves("metrics.k8s.io/v1/NodeMetrics"))
	})
}
