// Package connector is kdumgr's only way to Helm and Kubernetes. It plans changes to releases and
// carries out their steps; package lifecycle puts the steps in order. No Helm or Kubernetes type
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
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxClients is how many clusters keep their connection and discovery between calls.
const maxClients = 128

// Access is a kubeconfig with InitCluster's overrides.
type Access = kubeconfig.Access

// KubeconfigPolicy is what the operator lets kubeconfigs do.
type KubeconfigPolicy = kube.KubeconfigPolicy

// NewKubeconfigPolicy takes the text of --allow-exec, which may be empty.
func NewKubeconfigPolicy(policy egress.Policy, programs []byte) (KubeconfigPolicy, error) {
	allowed, err := execplugin.ParseAllowlist(programs)
	return KubeconfigPolicy{Egress: policy, ExecPlugins: allowed}, err
}

// AccessSource returns a registered cluster's current access.
type AccessSource func(context.Context, kdu.ClusterID) (Access, error)

// Connector reaches the registered clusters. It is safe for concurrent use.
type Connector struct {
	source    AccessSource
	workers   *RenderPool
	reach     KubeconfigPolicy
	memory    memory
	contacted func(id kdu.ClusterID, answered bool, expiry time.Time)

	mu      sync.Mutex
	clients *simplelru.LRU[kdu.ClusterID, *kube.Client]
}

// New returns a connector that reads kubeconfigs from source, again and again while it uses them.
// contacted hears how each request to a registered cluster went, and when its credentials expire if they say.
func New(source AccessSource, workers *RenderPool, reach KubeconfigPolicy, contacted func(id kdu.ClusterID, answered bool, expiry time.Time)) *Connector {
	// The only error is for a size below one.
	clients, _ := simplelru.NewLRU(maxClients, func(_ kdu.ClusterID, client *kube.Client) { client.Close() })
	return &Connector{source: source, workers: workers, reach: reach, memory: newMemory(), contacted: contacted, clients: clients}
}

// SilenceLibraries turns off the process-wide loggers of Helm and client-go. Helm prints chart
// values to its own, and those may be secret.
func SilenceLibraries() {
	log.SetOutput(io.Discard)
	klog.SetLogger(logr.Discard())
}

// Cluster returns a registered cluster, without contacting it.
func (c *Connector) Cluster(ctx context.Context, id kdu.ClusterID) (*Cluster, error) {
	c.mu.Lock()
	client, known := c.clients.Get(id)
	c.mu.Unlock()
	if !known {
		client = kube.New(id, func(ctx context.Context) (Access, error) { return c.source(ctx, id) }, c.reach)
		client.Contacted = func(answered bool) { c.contacted(id, answered, client.Config().Expiry) }
	}
	if err := client.Refresh(ctx); err != nil {
		return nil, err
	}
	if !known {
		client = c.keep(id, client)
	}
	return &Cluster{client: client, workshop: c.workers.For(id), memory: c.memory}, nil
}

// keep returns the cluster's one client: this new one, unless another call was faster.
func (c *Connector) keep(id kdu.ClusterID, client *kube.Client) *kube.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := c.clients.Get(id); ok {
		return first
	}
	c.clients.Add(id, client)
	return client
}

// Disconnect drops this replica's connection to a cluster that is no longer registered.
func (c *Connector) Disconnect(id kdu.ClusterID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients.Remove(id)
}

// ReloadKubeconfig makes this replica use a cluster's new kubeconfig at once.
func (c *Connector) ReloadKubeconfig(ctx context.Context, id kdu.ClusterID) {
	c.mu.Lock()
	client, known := c.clients.Peek(id)
	c.mu.Unlock()
	if known {
		// If this fails, the next call tries again.
		_ = client.Reload(ctx)
	}
}
