package connector

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const maxClients = 20

// newConnector returns a connector whose clusters have the namespaces in the map. No cluster is contacted.
func newConnector(t *testing.T, namespaces map[kdu.ClusterID]string) *Connector {
	t.Helper()
	source := func(_ context.Context, id kdu.ClusterID, _ kdu.CredentialsID) (Access, error) {
		namespace, registered := namespaces[id]
		if !registered {
			return Access{}, kdu.Errorf(kdu.ClusterNotFound, "no cluster %s", id)
		}
		return Access{Kubeconfig: `{apiVersion: v1, kind: Config, current-context: c,
 clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}], users: [{name: c, user: {token: t}}],
 contexts: [{name: c, context: {cluster: c, user: c, namespace: ` + namespace + `}}]}`}, nil
	}
	renderers := NewRenderPool(1, kdu.DefaultLimits())
	t.Cleanup(renderers.Close)
	return New(source, renderers, KubeconfigPolicy{}, maxClients, func(kdu.ClusterID, bool, time.Time) {})
}

func TestClientIsSharedAndFollowsANewKubeconfig(t *testing.T) {
	namespaces := map[kdu.ClusterID]string{"edge1": "before"}
	c := newConnector(t, namespaces)
	first, err := c.Cluster(t.Context(), "edge1", kdu.ClusterCredentials)
	require.NoError(t, err)
	second, err := c.Cluster(t.Context(), "edge1", kdu.ClusterCredentials)
	require.NoError(t, err)
	require.Same(t, first.releases.Client, second.releases.Client)

	retrying := first.WithRetry(&RetryPolicy{})
	namespaces["edge1"] = "after"
	c.ReloadKubeconfig(t.Context(), "edge1")
	require.Equal(t, "after", retrying.DefaultNamespace(), "an operation's copy shares the connection")

	delete(namespaces, "edge1")
	c.Disconnect("edge1")
	_, err = c.Cluster(t.Context(), "edge1", kdu.ClusterCredentials)
	require.True(t, kdu.Is(err, kdu.ClusterNotFound), err)
	require.Zero(t, c.clients.Len(), "an unregistered cluster gets no client")
}

func TestClientsAreBounded(t *testing.T) {
	namespaces := map[kdu.ClusterID]string{}
	c := newConnector(t, namespaces)
	for i := range maxClients + 5 {
		id := kdu.ClusterID(fmt.Sprint("edge", i))
		namespaces[id] = "core"
		_, err := c.Cluster(t.Context(), id, kdu.ClusterCredentials)
		require.NoError(t, err)
	}
	require.Equal(t, maxClients, c.clients.Len())
}
