package monitor

import (
	"context"
	"sync"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The functions in this file are for fleets, which cannot wait for the next round.

// IsOn reports whether this server's clusters get rounds without being asked.
func (m *Monitor) IsOn() bool { return m.settings.Interval > 0 }

// RoundNow gives a cluster a round, unless it is having one.
func (m *Monitor) RoundNow(ctx context.Context, id kdu.ClusterID) {
	var round sync.WaitGroup
	m.startRound(ctx, &round, id)
	round.Wait()
}

// Inspect reads a release, which need not have a record, with its pods. It stores nothing. reachable is false if the cluster has
// also failed a ping, and the observation then says why. An error is the server's own.
func (m *Monitor) Inspect(ctx context.Context, target kdu.Target) (_ connector.Observation, reachable bool, _ error) {
	record, err := m.store.Instance(ctx, target)
	if err != nil && !kdu.Is(err, kdu.InstanceNotFound) {
		return connector.Observation{}, false, err
	}
	cluster, err := m.connector.Cluster(ctx, target.Cluster, kdu.ClusterCredentials)
	if kdu.Is(err, kdu.StoreUnavailable) {
		return connector.Observation{}, false, err
	}
	if err != nil {
		return ObservationOf(err), false, ctx.Err()
	}
	checkCtx, cancel := context.WithTimeout(ctx, minCheckTimeout)
	defer cancel()
	seen, err := cluster.WithSensitiveKeys(record.GetSensitiveKeys()).Check(checkCtx, target, true)
	if err == nil {
		return seen, true, nil
	}
	reachable = kdu.Is(err, kdu.InstanceNotFound) || m.ping(ctx, cluster) == nil
	return ObservationOf(kdu.FromContextError(checkCtx, err, "checking the release")), reachable, ctx.Err()
}
