package connector

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Cluster is one Kubernetes cluster.
type Cluster struct {
	client   *kube.Client
	workshop Renderer
	memory   memory
	// sensitive has the keys that Knowing was given.
	sensitive []string
}

// WithSensitiveKeys returns the cluster for one release, in whose values the keys are sensitive. Its records say
// so too, but only until Helm rewrites them.
func (c *Cluster) WithSensitiveKeys(sensitive []string) *Cluster {
	return &Cluster{c.client, c.workshop, c.memory, sensitive}
}

// CheckKubeconfigSize refuses a kubeconfig that is too large to be kept.
func CheckKubeconfigSize(text string) error { return kubeconfig.CheckSize(text) }

// Dial returns a cluster that need not be registered, for the caller to close.
func (c *Connector) Dial(ctx context.Context, id kdu.ClusterID, access Access) (*Cluster, error) {
	client := kube.New(id, func(context.Context) (Access, error) { return access, nil }, c.reach)
	if err := client.Refresh(ctx); err != nil {
		return nil, err
	}
	return &Cluster{client: client, memory: c.memory}, nil
}

// Close drops the connections of a cluster from Dial.
func (c *Cluster) Close() { c.client.Close() }

// ClusterInfo are what a probe learns.
type ClusterInfo struct {
	Version string
	// KubeSystemUID tells the cluster from others. It is empty if the credentials may not read it.
	KubeSystemUID string
	// Expiry is zero if the credentials do not say when they expire.
	Expiry time.Time
}

// Probe checks that the cluster answers and knows the credentials.
func (c *Cluster) Probe(ctx context.Context) (ClusterInfo, error) {
	// Anybody may ask for the version, but only a known user what the cluster serves.
	apis, err := c.client.Discover(ctx)
	if err != nil {
		return ClusterInfo{}, err
	}
	facts := ClusterInfo{Version: apis.Version.GitVersion, Expiry: c.client.Config().Expiry}
	system, err := c.client.Get(ctx, kube.Ref{Resource: kube.Namespaces, Name: "kube-system"})
	if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
		return ClusterInfo{}, err
	}
	if system != nil {
		facts.KubeSystemUID = string(system.GetUID())
	}
	return facts, nil
}

// KubeconfigForFileStore returns the kubeconfig as it goes into the file store.
func (c *Cluster) KubeconfigForFileStore() ([]byte, error) { return c.client.Config().ForFileStore() }

// DefaultNamespace returns the kubeconfig's namespace, else "default".
func (c *Cluster) DefaultNamespace() string { return c.client.Config().Namespace }

// NamespacesWith returns the namespaces that have a Helm release of the name. Credentials that may
// not look into all namespaces look into their own.
func (c *Cluster) NamespacesWith(ctx context.Context, name string) ([]string, error) {
	namespaces, err := storage.Namespaces(ctx, c.client, "", name)
	if kdu.Is(err, kdu.ClusterForbidden) {
		return storage.Namespaces(ctx, c.client, c.DefaultNamespace(), name)
	}
	return namespaces, err
}
