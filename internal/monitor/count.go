package monitor

import (
	"cmp"
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Count counts all instances and clusters as the lists would show them now. It asks no cluster.
func (m *Monitor) Count(ctx context.Context) (telemetry.MonitorTotals, error) {
	view, err := m.ViewOfAll(ctx)
	if err != nil {
		return telemetry.MonitorTotals{}, err
	}
	clusters, err := m.store.AllClusters(ctx)
	if err != nil {
		return telemetry.MonitorTotals{}, err
	}
	totals := telemetry.MonitorTotals{Instances: map[kdumgrv1.Condition]int{}, Clusters: map[kdumgrv1.ConnectionState]int{}}
	for _, record := range clusters {
		totals.Clusters[view.Connection(kdu.ClusterID(record.GetCluster().GetId())).GetState()]++
		if IsMonitored(record) {
			totals.OldestCheckAge = max(totals.OldestCheckAge, view.checkAge(record.GetCluster()))
		}
	}
	for instance, err := range m.store.InstanceSummaries(ctx) {
		if err != nil {
			return telemetry.MonitorTotals{}, err
		}
		observed := view.Observed(instance)
		if observed != nil {
			totals.Instances[observed.GetCondition()]++
		}
		if observed.GetDrifted() {
			totals.DriftedInstances++
		}
	}
	return totals, nil
}

// checkAge returns how long ago monitoring last did all that it can for a cluster. For a cluster that is down, that is a probe. So
// a dead cluster has a low age while monitoring works, and a growing one once monitoring has stopped.
func (v View) checkAge(cluster *kdumgrv1.Cluster) time.Duration {
	check := v.checks[kdu.ClusterID(cluster.GetId())]
	last := cmp.Or(check.GetRoundTime(), cluster.GetCreateTime())
	if IsDown(check.GetConnection()) {
		last = check.GetConnection().GetCheckTime()
	}
	// A record that only a newer server can read has no time.
	if last == nil {
		return 0
	}
	return v.now.Sub(last.AsTime())
}
