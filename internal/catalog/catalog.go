// Package catalog gets the charts and values that requests name, from repositories, registries, URLs and the
// file store. It also manages the repositories, and serves the calls that only read or render a chart.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/store"
)

// Settings come from the server's flags.
type Settings struct {
	// StableURL is the URL of the built-in repository, stable.
	StableURL string
	Limits    kdu.Limits
	Egress    egress.Policy
	// Memory is for the files that a request needs in memory whole. It may be nil.
	Memory *memory.Pool
	// ChartRetention is how long an archive that nothing needs is kept. Zero means for ever.
	ChartRetention time.Duration
}

// Check refuses settings that cannot work.
func (s Settings) Check() error {
	if _, err := parseRepositoryURL(s.StableURL, nil); err != nil {
		return fmt.Errorf("--stable-repo-url %w", err)
	}
	if s.ChartRetention != 0 && s.ChartRetention < time.Second {
		return errors.New("--chart-retention must be 1s or more, or 0 to keep all charts")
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
	// ownSourcesOnly hides what others have provided: the added repositories, OSM's repositories and packages, and the
	// cluster's stored charts.
	ownSourcesOnly bool
	// usedClusterSource is set once the request has used a repository or a stored chart that only its cluster may use.
	usedClusterSource bool
	// osmListErr is set if OSM's list of repositories for the cluster cannot be parsed.
	osmListErr error
	// memory and discards are what Close gives back.
	memory   *memory.Reservation
	discards []func()
}

// For returns a new scope. The cluster must be registered, or empty. The caller must close the scope.
func (c *Catalog) For(cluster kdu.ClusterID) *Scope {
	return &Scope{Catalog: c, Cluster: cluster, renderer: c.renderPool.For(cluster), memory: c.Memory.NewReservation()}
}

// ForCredentials returns a new scope for a request that may run with its caller's own credentials. Such a caller needs no role on the
// cluster, so the request gains nothing that belongs to the cluster or to all callers.
func (c *Catalog) ForCredentials(cluster kdu.ClusterID, credentials kdu.CredentialsID) *Scope {
	scope := c.For(cluster)
	scope.ownSourcesOnly = credentials != kdu.ClusterCredentials
	return scope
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

// Close discards what the scope has downloaded or received. Its charts cannot be read afterwards.
func (s *Scope) Close() {
	for _, discard := range s.discards {
		discard()
	}
	s.discards = nil
	s.memory.Release()
}

// spool keeps content until the scope is closed.
func (s *Scope) spool(ctx context.Context, content io.Reader) (*kdu.Blob, error) {
	blob, discard, err := s.files.Spool(ctx, content)
	if err != nil {
		return nil, err
	}
	s.discards = append(s.discards, discard)
	return blob, nil
}

// reserve takes the memory for files of a size, which are copied a few times on their way to a worker process and back.
func (s *Scope) reserve(ctx context.Context, size kdu.Bytes) error {
	const copies = 4
	return s.memory.Add(ctx, copies*size)
}

// load returns a blob's content, within the memory budget.
func (s *Scope) load(ctx context.Context, blob *kdu.Blob) ([]byte, error) {
	if err := s.reserve(ctx, blob.Size); err != nil {
		return nil, err
	}
	return blob.ReadAll(ctx)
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
