// Package connector is kdumgr's only way to Helm and Kubernetes, and a facade over its sub-packages.
// It plans changes to releases and carries out their steps. Package lifecycle puts the steps in order
// and saves their results; the connector knows nothing of kdumgr's records. No Helm or Kubernetes type
// leaves it.
package connector

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// AccessSource returns the current kubeconfig and overrides for a cluster and one set of credentials.
type AccessSource func(context.Context, kdu.ClusterID, kdu.CredentialsID) (Access, error)

// clientKey names a client. Calls with different credentials never share one.
type clientKey struct {
	cluster     kdu.ClusterID
	credentials kdu.CredentialsID
}

// ContactObserver is told whether a cluster answered a request, and when its credentials expire. The
// time is zero if the credentials do not say.
type ContactObserver func(id kdu.ClusterID, answered bool, credentialsExpire time.Time)

// Connector holds the clients of the registered clusters. It is safe for concurrent use.
type Connector struct {
	source    AccessSource
	renderers *RenderPool
	policy    KubeconfigPolicy
	onContact ContactObserver
	releases  release.Cache

	mu      sync.Mutex
	clients *simplelru.LRU[clientKey, *kube.Client]
}

// New returns a connector. It reads a cluster's kubeconfig from source again every few seconds while
// the cluster is in use, so that it notices new credentials. maxClients is how many clusters keep their
// connection and their discovery between calls.
func New(source AccessSource, renderers *RenderPool, policy KubeconfigPolicy, maxClients int, onContact ContactObserver) *Connector {
	// NewLRU fails only for a size below one.
	clients, _ := simplelru.NewLRU(maxClients, func(_ clientKey, client *kube.Client) { client.Close() })
	return &Connector{
		source: source, renderers: renderers, policy: policy, onContact: onContact, releases: release.NewCache(), clients: clients,
	}
}

// NewKubeconfigPolicy returns the policy for an egress policy and the text of --allow-exec, which may be empty.
func NewKubeconfigPolicy(network egress.Policy, allowExec []byte) (KubeconfigPolicy, error) {
	plugins, err := execplugin.ParseAllowlist(allowExec)
	if err != nil {
		return KubeconfigPolicy{}, err
	}
	return KubeconfigPolicy{Egress: network, ExecPlugins: plugins}, nil
}

// Cluster returns a recorded cluster whose requests use the credentials. It does not contact the cluster.
func (c *Connector) Cluster(ctx context.Context, id kdu.ClusterID, credentials kdu.CredentialsID) (*Cluster, error) {
	client, err := c.client(ctx, clientKey{id, credentials})
	if err != nil {
		return nil, err
	}
	return &Cluster{release.Cluster{Client: client, Renderer: c.renderers.For(id), Cache: c.releases}}, nil
}

// client returns the key's one client, with a recent kubeconfig.
func (c *Connector) client(ctx context.Context, key clientKey) (*kube.Client, error) {
	c.mu.Lock()
	cached, ok := c.clients.Get(key)
	c.mu.Unlock()
	if ok {
		return cached, cached.Refresh(ctx)
	}

	source := func(ctx context.Context) (Access, error) { return c.source(ctx, key.cluster, key.credentials) }
	client := kube.New(key.cluster, source, c.policy)
	// A caller's credentials say nothing about those of the cluster, and may lead to another address.
	client.HasCallersCredentials = key.credentials != kdu.ClusterCredentials
	if !client.HasCallersCredentials {
		client.Contacted = func(answered bool) { c.onContact(key.cluster, answered, client.Config().Expiry) }
	}
	if err := client.Refresh(ctx); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached, ok := c.clients.Get(key); ok {
		// A concurrent call was faster.
		return cached, nil
	}
	c.clients.Add(key, client)
	return client, nil
}

// Dial returns a cluster that need not be registered. id is empty for a caller's own kubeconfig. The cluster cannot
// render charts, and the caller must close it.
func (c *Connector) Dial(ctx context.Context, id kdu.ClusterID, access Access) (*Cluster, error) {
	client := kube.New(id, func(context.Context) (Access, error) { return access, nil }, c.policy)
	client.HasCallersCredentials = id == ""
	if err := client.Refresh(ctx); err != nil {
		return nil, err
	}
	return &Cluster{release.Cluster{Client: client, Cache: c.releases}}, nil
}

// Disconnect drops this server's client for a cluster that is no longer registered.
func (c *Connector) Disconnect(id kdu.ClusterID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients.Remove(clientKey{cluster: id})
}

// DropIdleCredentials drops the clients with callers' credentials that have not been used since a time.
func (c *Connector) DropIdleCredentials(since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.clients.Keys() {
		if client, _ := c.clients.Peek(key); key.credentials != kdu.ClusterCredentials && client.LoadTime().Before(since) {
			c.clients.Remove(key)
		}
	}
}

// ReloadKubeconfig makes this server use a cluster's new kubeconfig at once.
func (c *Connector) ReloadKubeconfig(ctx context.Context, id kdu.ClusterID) {
	c.mu.Lock()
	client, ok := c.clients.Peek(clientKey{cluster: id})
	c.mu.Unlock()
	if ok {
		// If this fails, the next call to the cluster tries again.
		_ = client.Reload(ctx)
	}
}
