// Package catalog turns the charts and values that requests name into their bytes, wherever those
// are, and keeps the list of repositories.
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

// Settings are a server's choices.
type Settings struct {
	// StableURL is that of the repository which exists without being added.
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

// Catalog is safe for concurrent use.
type Catalog struct {
	Settings
	store    *store.Store
	files    *fsync.Store
	workers  *connector.RenderPool
	clusters *connector.Connector
	client   *remote.Client
	indexes  *indexes
}

// New returns a catalog over the stores. It contacts no repository.
func New(settings Settings, records *store.Store, files *fsync.Store, workers *connector.RenderPool, clusters *connector.Connector) *Catalog {
	client := remote.NewClient(settings.Limits, settings.Egress)
	return &Catalog{Settings: settings, store: records, files: files, workers: workers, clusters: clusters, client: client, indexes: newIndexes(client, settings.Limits)}
}

// View is the catalog as one call sees it: with its cluster's repositories and kept charts, if it has a cluster.
type View struct {
	*Catalog
	Cluster  kdu.ClusterID
	Renderer connector.Renderer
	// Warnings are those of the call so far.
	Warnings []string
	// private is whether the call has used something that only its cluster has.
	private bool
	// osmFault is why OSM's list of repositories cannot be read.
	osmFault error
}

// For returns a view for a cluster that is known to be registered.
func (c *Catalog) For(cluster kdu.ClusterID) *View {
	return &View{Catalog: c, Cluster: cluster, Renderer: c.workers.For(cluster)}
}

// Open returns a view for a request's cluster_id, which may be empty.
func (c *Catalog) Open(ctx context.Context, clusterID string) (*View, error) {
	if clusterID == "" {
		return c.For(""), nil
	}
	cluster, err := kdu.ParseClusterID(clusterID)
	if err == nil {
		_, err = c.store.Cluster(ctx, cluster)
	}
	return c.For(cluster), err
}

func (v *View) warn(text string) {
	if !slices.Contains(v.Warnings, text) {
		v.Warnings = append(v.Warnings, text)
	}
}

// RemoveCluster removes a cluster's repositories and its right to kept charts, as its id may be given to another.
func (c *Catalog) RemoveCluster(ctx context.Context, cluster kdu.ClusterID) error {
	records, err := c.store.RepositoriesOf(ctx, cluster)
	if err != nil {
		return err
	}
	for _, record := range records {
		if err := c.store.DeleteRepository(ctx, cluster, record.GetRepository().GetName()); err != nil && !kdu.Is(err, kdu.RepositoryNotFound) {
			return err
		}
	}
	return c.store.RemoveChartReader(ctx, store.ClusterReader(cluster))
}
