package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxChecks and maxChecksPerCluster are how many instances a server checks at a time.
	maxChecks           = 64
	maxChecksPerCluster = 4
	// minCheckTimeout leaves time to download a release's history over a thin link, even with a short interval.
	minCheckTimeout = time.Minute
	// yieldShare is the part of an interval for which a round may wait for callers' work: a tenth.
	yieldShare = 10
)

// errClusterLost ends a round whose cluster has stopped answering. The next round's probe reports that.
var errClusterLost = errors.New("the cluster has stopped answering")

// errNotMonitored ends a round before it has begun.
var errNotMonitored = errors.New("the cluster is not monitored")

// round probes a cluster and checks its instances. If nothing has changed, its only write is the time of the round.
func (m *Monitor) round(ctx context.Context, id kdu.ClusterID) error {
	record, err := m.store.Cluster(ctx, id)
	if err != nil {
		return err
	}
	if !IsMonitored(record) {
		return errNotMonitored
	}
	checks, err := m.store.ChecksOf(ctx, id)
	if err != nil {
		return err
	}
	wasDown := IsDown(checks[id].GetConnection())
	m.yield(ctx)
	result, err := m.probe(ctx, record, wasDown)
	if err != nil {
		return err
	}
	result.hadCheck = checks[id] != nil
	// A cluster's return is recorded ahead of what is then found on it.
	if result.state != online || wasDown {
		if err := m.saveProbe(ctx, record, result, nil); err != nil || result.state != online {
			return err
		}
	}
	err = m.checkInstances(ctx, id, result.cluster)
	if errors.Is(err, errClusterLost) {
		return nil
	}
	if err != nil {
		return err
	}
	return m.saveProbe(ctx, record, result, timestamppb.New(result.at))
}

// yield waits while the server is doing callers' work, but not for so long that checks fall behind on a server that is always busy.
func (m *Monitor) yield(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, m.settings.Interval/yieldShare)
	defer cancel()
	// The pauses are random, so that the rounds that have waited do not all go on at once.
	const maxPause = 500 * time.Millisecond
	for m.settings.IsBusy() && ctx.Err() == nil {
		retry.Sleep(ctx, rand.N(maxPause))
	}
}

func (m *Monitor) checkInstances(ctx context.Context, id kdu.ClusterID, cluster *connector.Cluster) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxChecksPerCluster)
	for record, err := range m.store.EachInstance(groupCtx, store.InstanceFilter{Target: kdu.Target{Cluster: id}}) {
		if err != nil {
			return cmp.Or(group.Wait(), err)
		}
		// A record that only a newer server can read is listed without a state.
		if record.GetInstance().GetState() != kdumgrv1.InstanceState_INSTANCE_STATE_UNSPECIFIED {
			record.Revisions = nil
			group.Go(func() error { return m.checkInstance(groupCtx, cluster, record) })
		}
	}
	return group.Wait()
}

func (m *Monitor) checkInstance(ctx context.Context, cluster *connector.Cluster, record *recordv1.Instance) error {
	select {
	case m.checks <- struct{}{}:
		defer func() { <-m.checks }()
	case <-ctx.Done():
		return ctx.Err()
	}
	seen, err := m.observe(ctx, cluster, record)
	if err != nil {
		return err
	}
	before := stateOf(record)
	after, events := before.next(seen, m.damper.forCheck(before))
	if after.sameAs(before) {
		return nil
	}
	return m.saveUnlessOperating(ctx, before, after, events)
}

// observe turns an error that concerns only this instance into the instance's condition.
func (m *Monitor) observe(ctx context.Context, cluster *connector.Cluster, record *recordv1.Instance) (connector.Observation, error) {
	checkCtx, cancel := context.WithTimeout(ctx, max(m.settings.Interval, minCheckTimeout))
	defer cancel()
	seen, err := m.safeCheck(checkCtx, cluster, record)
	if ctx.Err() != nil {
		return seen, ctx.Err()
	}
	if err == nil {
		return seen, nil
	}
	if !kdu.Is(err, kdu.InstanceNotFound) && m.ping(ctx, cluster) != nil {
		return seen, errClusterLost
	}
	return ObservationOf(kdu.FromContextError(checkCtx, err, "checking the release")), nil
}

// safeCheck fails the check, and not the server, if the check panics. Each server that took the cluster over would panic too.
func (m *Monitor) safeCheck(ctx context.Context, cluster *connector.Cluster, record *recordv1.Instance) (_ connector.Observation, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
			m.log.ErrorContext(ctx, "a check has failed", "instance", kdu.TargetOf(record.GetInstance()).Key(), "error", err)
		}
	}()
	return Check(ctx, cluster, record)
}

// Check reads an instance's release and its objects.
func Check(ctx context.Context, cluster *connector.Cluster, record *recordv1.Instance) (connector.Observation, error) {
	// Only its pods tell a workload that has recovered from one that is between two crashes.
	withPods := record.GetReported().GetCondition() == degraded
	return cluster.WithSensitiveKeys(record.GetSensitiveKeys()).Check(ctx, kdu.TargetOf(record.GetInstance()), withPods)
}

// ObservationOf returns what a failure to read a release says about the release. Only a cluster that has answered can say that a
// release is missing.
func ObservationOf(err error) connector.Observation {
	if kdu.Is(err, kdu.InstanceNotFound) {
		const gone = "the release is gone from the cluster"
		return connector.Observation{Condition: missing, Message: gone, Summary: gone}
	}
	if kdu.AsError(err).Reason == kdu.Internal {
		// An unexpected error may quote anything.
		return connector.Observation{Condition: unknown, Message: "the release cannot be read: call Status to see why"}
	}
	return connector.Observation{Condition: unknown, Message: kdu.Shorten(err.Error(), maxMessageBytes)}
}
