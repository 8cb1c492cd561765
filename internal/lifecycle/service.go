// Package lifecycle says what each call does, step by step: a verb a file. A change is checked, then
// accepted as an operation, whose handler works from the operation's record alone.
package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Service manages clusters and the instances on them. It is safe for concurrent use.
type Service struct {
	store       *store.Store
	files       *fsync.Store
	connector   *connector.Connector
	catalog     *catalog.Catalog
	workers     *connector.RenderPool
	operations  *operation.Runner
	settleEvery time.Duration
}

// Settings are a server's choices.
type Settings struct {
	Operations operation.Settings
	Catalog    catalog.Settings
	Reach      connector.KubeconfigPolicy
	// Renderers is how many worker processes there may be.
	Renderers int
}

// New returns a service over the stores. It does nothing until Start.
func New(settings Settings, records *store.Store, files *fsync.Store, log *slog.Logger, metrics *telemetry.Metrics) *Service {
	s := &Service{store: records, files: files, workers: connector.NewRenderPool(settings.Renderers, settings.Catalog.Limits)}
	s.connector = connector.New(s.access, s.workers, settings.Reach, metrics.Clusters.Contacted)
	s.catalog = catalog.New(settings.Catalog, records, files, s.workers)
	s.operations = operation.New(settings.Operations, records, operation.Handlers{
		kdumgrv1.OperationKind_OPERATION_KIND_INIT_CLUSTER:  s.initCluster,
		kdumgrv1.OperationKind_OPERATION_KIND_INSTALL:       s.install,
		kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE:       s.upgrade,
		kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL:     s.uninstall,
		kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK:      s.rollback,
		kdumgrv1.OperationKind_OPERATION_KIND_SCALE:         s.scale,
		kdumgrv1.OperationKind_OPERATION_KIND_HEAL:          s.heal,
		kdumgrv1.OperationKind_OPERATION_KIND_TEST:          s.test,
		kdumgrv1.OperationKind_OPERATION_KIND_ADOPT:         s.adopt,
		kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER: s.resetCluster,
	}, log, metrics)
	s.settleEvery = min(settings.Operations.LeaseTTL, 5*time.Second)
	return s
}

// Start resumes the operations that others have left, now and from now on.
func (s *Service) Start() {
	s.operations.Start()
	s.operations.Every(s.settleEvery, s.settleAll)
}

// Operations returns the runner of the service's operations.
func (s *Service) Operations() *operation.Runner { return s.operations }

// Catalog returns the service's repositories and charts.
func (s *Service) Catalog() *catalog.Catalog { return s.catalog }

// Close refuses new changes, and hands the running ones over.
func (s *Service) Close() {
	s.operations.Close()
	s.workers.Close()
}

// access reads a registered cluster's kubeconfig and overrides.
func (s *Service) access(ctx context.Context, id kdu.ClusterID) (connector.Access, error) {
	record, err := s.store.Cluster(ctx, id)
	if err != nil {
		return connector.Access{}, err
	}
	kubeconfig, err := s.files.Kubeconfig(ctx, id)
	return accessOf(record.GetCluster(), string(kubeconfig)), err
}

func accessOf(cluster *kdumgrv1.Cluster, kubeconfig string) connector.Access {
	return connector.Access{
		Kubeconfig: kubeconfig, Context: cluster.GetContext(), Server: cluster.GetServer(), TLSServerName: cluster.GetTlsServerName(),
	}
}
