package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/clusters"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/events"
	"github.com/kdumgr/kdumgr/internal/fleet"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/replica"
	"github.com/kdumgr/kdumgr/internal/server"
	"github.com/kdumgr/kdumgr/internal/stack"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	"github.com/kdumgr/kdumgr/internal/webhook"
)

// maxRecoveryInterval is the longest time between two searches for revisions that were left pending.
const maxRecoveryInterval = 5 * time.Second

// serviceSettings configure the parts behind the gRPC server.
type serviceSettings struct {
	Operations       operation.Settings
	Catalog          catalog.Settings
	KubeconfigPolicy connector.KubeconfigPolicy
	// Directory has the present roles of those who have created subscriptions or have applied fleets.
	Directory auth.Directory
	// Renderers is how many worker processes there may be.
	Renderers int
	// CachedClusters is how many clusters keep their clients.
	CachedClusters int
	MemoryBudget   kdu.Bytes
	// DefaultHelm is the engine for new releases.
	DefaultHelm kdu.HelmVersion
	// CredentialsRetention is how long a caller's own credentials are kept after their last use.
	CredentialsRetention time.Duration
	// MonitorInterval is the time between two checks of a cluster, or 0 for no checks.
	MonitorInterval time.Duration
	// ServesMetrics is whether Prometheus can scrape this server.
	ServesMetrics bool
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
	replicas := newReplicaSet(s, records)
	checks := monitor.New(monitor.Settings{Interval: s.MonitorInterval, IsBusy: runner.IsWorking, Metrics: metrics},
		records, clients, replicas, log)
	instances := lifecycle.New(records, files, clients, charts, runner, checks)
	eventLog := events.NewLog(records, s.Operations.Retention)
	webhooks := webhook.New(records, eventLog, replicas, s.Directory, s.Catalog.Egress)
	fleets := fleet.New(fleet.Parts{
		Store: records, Files: files, Catalog: charts, Lifecycle: instances, Operations: runner, Monitor: checks, Replicas: replicas,
		Directory: s.Directory, Log: log,
	})
	services := server.Services{
		Store:      records,
		Operations: runner,
		Catalog:    charts,
		Instances:  instances,
		Clusters:   clusters.New(access, clients, charts, instances, runner, checks, log),
		Stacks:     stack.New(instances, records, runner),
		Fleets:     fleets,
		Monitor:    checks,
		Events:     eventLog,
		Webhooks:   webhooks,
		CheckRoom:  stores.checkRoom,
		Stop: func() {
			runner.Close()
			webhooks.Close()
			renderers.Close()
			leave(replicas)
		},
	}
	metrics.MonitorInterval.Set(s.MonitorInterval.Seconds())
	reportTotals(metrics, replicas, checks, webhooks)

	runner.Register(services.Instances.Handlers())
	runner.Register(services.Clusters.Handlers())
	runner.Register(services.Stacks.Handlers())
	runner.Start()
	runner.Every(min(s.Operations.LeaseTTL, maxRecoveryInterval), instances.RecoverPendingReleases)
	runner.Every(replicas.HeartbeatInterval(), replicas.Heartbeat)
	if s.MonitorInterval > 0 {
		runner.Every(s.MonitorInterval, checks.Run)
	}
	runner.Every(events.Pause, eventLog.Publish)
	runner.Every(events.Pause, eventLog.Poll)
	runner.Every(webhook.Pause, webhooks.Assign)
	runner.Every(time.Second, fleets.Run)
	runner.Every(time.Hour, records.SweepFleetSpecs)
	runner.Every(time.Second, records.RecordCurrentKey)
	runner.Every(time.Second, adjustGarbageCollector)
	runner.Every(charts.SweepInterval(), charts.SweepCharts)
	runner.Every(access.SweepInterval(), services.Clusters.SweepCredentials)
	return services
}

// newReplicaSet returns the set in which this server takes its share of the background work.
func newReplicaSet(s serviceSettings, records *store.Store) *replica.Set {
	tasks := []replica.Task{fleet.Task}
	if s.ServesMetrics {
		tasks = append(tasks, totalsTask)
	}
	if s.MonitorInterval == 0 {
		return replica.NewSet(records, s.Operations.LeaseTTL, tasks...)
	}
	// Another server must take the checks over before their results expire.
	const minTTL = 3 * time.Second
	return replica.NewSet(records, min(s.Operations.LeaseTTL, max(s.MonitorInterval, minTTL)), append(tasks, monitor.Task)...)
}

// leave hands this server's share of the background work over. If the store does not answer, the others wait for the heartbeat's end.
func leave(replicas *replica.Set) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = replicas.Leave(ctx)
}
