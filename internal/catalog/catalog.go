// Package catalog gets the charts and values that requests name, from repositories, registries, URLs and the
// file store. It also manages the repositories, and serves the calls that only read or render a chart.
package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
)

// Settings come from the server's flags.
type Settings struct {
	// StableURL is the URL of the built-in repository, stable.
	StableURL string
	Limits    kdu.Limits
	Egress    egress.Policy
}

// Check refuses settings that cannot work.
func (s Settings) Check() error {
	if _, err := parseRepositoryURL(s.StableURL, nil); err != nil {
		return fmt.Errorf("--stable-repo-url %w", err)
	}
	return s.Limits.Check()
}

// Catalog is a server's repositories and stored charts. It is safe for concurrent use.
type Catalog struct {
	Settings
	store      *store.Store
	files      *fsync.Store
	renderPool *connector.RenderPool
	clusters   *connector.Connector
	client     *remote.Client
	indexes    *indexCache
}

// New returns a catalog over the stores. It contacts no repository.
func New(settings Settings, records *store.Store, files *fsync.Store, renderPool *connector.RenderPool,
	clusters *connector.Connector,
) *Catalog {
	client := remote.NewClient(settings.Limits, settings.Egress)
	return &Catalog{
		Settings: settings, store: records, files: files, renderPool: renderPool, clusters: clusters,
		client: client, indexes: newIndexCache(client, settings.Limits),
	}
}

// Scope is the part of the catalog that one request may use: the global repositories, the caller's stored
// charts, and the repositories and stored charts of the request's cluster. It is not safe for concurrent use.
type Scope struct {
	*Catalog
	// Cluster is empty for a request that names no cluster.
	Cluster kdu.ClusterID
	// Warnings collects the request's warnings.
	Warnings []string

	renderer connector.Renderer
	// usedClusterSource is set once the request has used a repository or a stored chart that only its cluster may use.
	usedClusterSource bool
	// osmListErr is set if OSM's list of repositories for the cluster cannot be parsed.
	osmListErr error
}

// For returns a new scope. The cluster must be registered, or empty.
func (c *Catalog) For(cluster kdu.ClusterID) *Scope {
	return &Scope{Catalog: c, Cluster: cluster, renderer: c.renderPool.For(cluster)}
}

// Open returns a new scope for a request's cluster_id, which may be empty. It refuses a cluster that is not registered.
func (c *Catalog) Open(ctx context.Context, clusterID string) (*Scope, error) {
	if clusterID == "" {
		return c.For(""), nil
	}
	cluster, err := kdu.ParseClusterID(clusterID)
	if err != nil {
		return nil, err
	}
	if _, err := c.store.Cluster(ctx, cluster); err != nil {
		return nil, err
	}
	return c.For(cluster), nil
}

func (s *Scope) warn(text string) {
	if !slices.Contains(s.Warnings, text) {
		s.Warnings = append(s.Warnings, text)
	}
}

// RemoveCluster removes a cluster's repositories and its access to stored charts, because another cluster
// may be registered with the same id later.
func (c *Catalog) RemoveCluster(ctx context.Context, cluster kdu.ClusterID) error {
	records, err := c.store.RepositoriesOf(ctx, cluster)
	if err != nil {
		return err
	}
	for _, record := range records {
		err := c.store.DeleteRepository(ctx, cluster, record.GetRepository().GetName())
		if err != nil && !kdu.Is(err, kdu.RepositoryNotFound) {
			return err
		}
	}
	return c.store.RemoveChartReader(ctx, store.ClusterReader(cluster))
}
