// Package clusters registers clusters, keeps their kubeconfigs, and unregisters them again.
package clusters

import (
	"context"
	"log/slog"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// uninstaller is the part of lifecycle.Service that a reset needs.
type uninstaller interface {
	SubmitChildUninstall(context.Context, lifecycle.Child, kdu.Target, *kdumgrv1.Options) (kdu.OperationID, error)
	DryRunUninstall(context.Context, *recordv1.Member, kdu.Target) ([]*kdumgrv1.Change, []string, error)
}

// Service registers and unregisters clusters. It is safe for concurrent use.
type Service struct {
	store      *store.Store
	files      *fsync.Store
	connector  *connector.Connector
	catalog    *catalog.Catalog
	lifecycle  uninstaller
	operations *operation.Runner
	access     *Access
	monitor    *monitor.Monitor
	log        *slog.Logger
}

// New returns a service that submits its operations to the runner. The runner must be given its Handlers.
func New(access *Access, clients *connector.Connector, charts *catalog.Catalog,
	instances *lifecycle.Service, runner *operation.Runner, checks *monitor.Monitor, log *slog.Logger,
) *Service {
	runner.RegisterParents(kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER)
	return &Service{
		store: access.store, files: access.files, access: access, connector: clients, catalog: charts, lifecycle: instances, operations: runner,
		monitor: checks, log: log,
	}
}

// Handlers returns the functions that carry out the service's operations.
func (s *Service) Handlers() operation.Handlers {
	return operation.Handlers{
		kdumgrv1.OperationKind_OPERATION_KIND_INIT_CLUSTER:  s.runInit,
		kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER: s.runReset,
	}
}

// resultOf returns the cluster in an operation's record. Until the operation has read or written it, it has only its id.
func resultOf(record *recordv1.Operation) *kdumgrv1.Cluster {
	if cluster := record.GetCluster(); cluster != nil {
		return cluster
	}
	return &kdumgrv1.Cluster{Id: record.GetOperation().GetClusterId()}
}

// logIfUnsupported tells the server's operator of a cluster that is older than kdumgr supports.
func (s *Service) logIfUnsupported(ctx context.Context, id kdu.ClusterID, info connector.ClusterInfo) {
	if info.VersionWarning != "" {
		s.log.WarnContext(ctx, info.VersionWarning, "cluster", id)
	}
}

func accessOf(cluster *kdumgrv1.Cluster, kubeconfig string) connector.Access {
	return connector.Access{
		Kubeconfig: kubeconfig, Context: cluster.GetContext(), Server: cluster.GetServer(), TLSServerName: cluster.GetTlsServerName(),
	}
}
