package main

import (
	"log/slog"
	"time"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/clusters"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/server"
	"github.com/kdumgr/kdumgr/internal/stack"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// maxRecoveryInterval is the longest time between two searches for revisions that were left pending.
const maxRecoveryInterval = 5 * time.Second

// serviceSettings configure the parts behind the gRPC server.
type serviceSettings struct {
	Operations       operation.Settings
	Catalog          catalog.Settings
	KubeconfigPolicy connector.KubeconfigPolicy
	// Renderers is how many worker processes there may be.
	Renderers int
	// CachedClusters is how many clusters keep their clients.
	CachedClusters int
	MemoryBudget   kdu.Bytes
	// DefaultHelm is the engine for new releases.
	DefaultHelm kdu.HelmVersion
	// CredentialsRetention is how long a caller's own credentials are kept after their last use.
	CredentialsRetention time.Duration
}

// startServices connects the server's parts, and starts to resume the operations that other servers have left.
func startServices(s serviceSettings, stores *stores, budget memory.Budget, log *slog.Logger, metrics *telemetry.Metrics,
) server.Services {
	records, files := stores.records, stores.files
	s.Catalog.Memory, s.Operations.Memory, s.Operations.CheckRoom = budget.Files, budget.Operations, stores.checkRoom
	renderers := connector.NewRenderPool(s.Renderers, s.Catalog.Limits)
	renderers.DefaultHelm = s.DefaultHelm
	access := clusters.NewAccess(records, files, s.CredentialsRetention)
	clients := connector.New(access.Read, renderers, s.KubeconfigPolicy, s.CachedClusters, metrics.Clusters.Contacted)
	charts := catalog.New(s.Catalog, records, files, renderers, clients)
	runner := operation.New(s.Operations, records, log, metrics)
	renderers.Share(budget, runner.Load)
	instances := lifecycle.New(records, files, clients, charts, runner)
	services := server.Services{
		Store:      records,
		Operations: runner,
		Catalog:    charts,
		Instances:  instances,
		Clusters:   clusters.New(access, clients, charts, instances, runner, log),
		Stacks:     stack.New(instances, records, runner),
		CheckRoom:  stores.checkRoom,
		Stop: func() {
			runner.Close()
			renderers.Close()
		},
	}

	runner.Register(services.Instances.Handlers())
	runner.Register(services.Clusters.Handlers())
	runner.Register(services.Stacks.Handlers())
	runner.Start()
	runner.Every(min(s.Operations.LeaseTTL, maxRecoveryInterval), instances.RecoverPendingReleases)
	runner.Every(time.Second, records.RecordCurrentKey)
	runner.Every(time.Second, adjustGarbageCollector)
	runner.Every(charts.SweepInterval(), charts.SweepCharts)
	runner.Every(access.SweepInterval(), services.Clusters.SweepCredentials)
	return services
}
