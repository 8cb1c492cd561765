// Package connector is kdumgr's only way to Helm and Kubernetes, and a facade over its sub-packages.
// It plans changes to releases and carries out their steps. Package lifecycle puts the steps in order
// and saves their results; the connector knows nothing of kdumgr's records. No Helm or Kubernetes type
// leaves it.
package connector

import (
	"context"
	"io"
	"log"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/klog/v2"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// AccessSource returns a registered cluster's current kubeconfig and overrides.
type AccessSource func(context.Context, kdu.ClusterID) (Access, error)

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
	clients *simplelru.LRU[kdu.ClusterID, *kube.Client]
}

// New returns a connector. It reads a cluster's kubeconfig from source again every few seconds while
// the cluster is in use, so that it notices new credentials. maxClients is how many clusters keep their
// connection and their discovery between calls.
func New(source AccessSource, renderers *RenderPool, policy KubeconfigPolicy, maxClients int, onContact ContactObserver) *Connector {
	// NewLRU fails only for a size below one.
	clients, _ := simplelru.NewLRU(maxClients, func(_ kdu.ClusterID, client *kube.Client) { client.Close() })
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

// SilenceLibraries turns off the process-wide loggers of Helm and client-go. Helm logs chart values,
// and those may be secret.
func SilenceLibraries() {
	log.SetOutput(io.Discard)
	klog.SetLogger(logr.Discard())
}

// Cluster returns a registered cluster, without contacting it.
func (c *Connector) Cluster(ctx context.Context, id kdu.ClusterID) (*Cluster, error) {
	client, err := c.client(ctx, id)
	if err != nil {
		return nil, err
	}
	return &Cluster{release.Cluster{Client: client, Renderer: c.renderers.For(id), Cache: c.releases}}, nil
}

// client returns the cluster's one client, with a recent kubeconfig.
func (c *Connector) client(ctx context.Context, id kdu.ClusterID) (*kube.Client, error) {
	c.mu.Lock()
	cached, ok := c.clients.Get(id)
	c.mu.Unlock()
	if ok {
		return cached, cached.Refresh(ctx)
	}

	client := kube.New(id, func(ctx context.Context) (Access, error) { return c.source(ctx, id) }, c.policy)
	client.Contacted = func(answered bool) { c.onContact(id, answered, client.Config().Expiry) }
	if err := client.Refresh(ctx); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached, ok := c.clients.Get(id); ok {
		// A concurrent call was faster.
		return cached, nil
	}
	c.clients.Add(id, client)
	return client, nil
}

// Dial returns a cluster that need not be registered. It cannot render charts. The caller must close it.
func (c *Connector) Dial(ctx context.Context, id kdu.ClusterID, access Access) (*Cluster, error) {
	client := kube.New(id, func(context.Context) (Access, error) { return access, nil }, c.policy)
	if err := client.Refresh(ctx); err != nil {
		return nil, err
	}
	return &Cluster{release.Cluster{Client: client, Cache: c.releases}}, nil
}

// Disconnect drops this server's client for a cluster that is no longer registered.
func (c *Connector) Disconnect(id kdu.ClusterID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients.Remove(id)
}

// ReloadKubeconfig makes this server use a cluster's new kubeconfig at once.
func (c *Connector) ReloadKubeconfig(ctx context.Context, id kdu.ClusterID) {
	c.mu.Lock()
	client, ok := c.clients.Peek(id)
	c.mu.Unlock()
	if ok {
		// If this fails, the next call to the cluster tries again.
		_ = client.Reload(ctx)
	}
}
