package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/monitor"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// finalCheckTimeout keeps a cluster that has stopped answering from delaying the end of an operation for long.
const finalCheckTimeout = 5 * time.Second

// inProgress is the observation of a release that the operation is still changing.
func (c *change) inProgress() connector.Observation {
	return c.assume(kdumgrv1.Condition_CONDITION_PROGRESSING, fmt.Sprintf("operation %s is changing the instance", c.run.ID()))
}

// assume returns an observation that takes no request.
func (c *change) assume(condition kdumgrv1.Condition, message string) connector.Observation {
	running := cmp.Or(c.release.Deployed(), c.release.Newest())
	return connector.Observation{
		Condition: condition, Message: message, Newest: c.release.Newest(),
		Revision: running.Number, ChartVersion: c.release.Describe(running, true).GetChartVersion(),
	}
}

// finalObservation returns the release's condition at the end of the operation. An operation that has written all the objects has
// just seen them, so the cluster is asked again only after the others, and before an alarm is ended.
func (c *change) finalObservation(ctx context.Context, verbErr error) connector.Observation {
	p, reported := c.forward(), c.instanceRecord.GetReported()
	wroteAll := verbErr == nil && !p.GetNarrow() && c.release.OwnRevision(p.GetRevision()) == c.release.Deployed() && p.GetPhase() == phaseEnd
	switch {
	case !c.release.Installed():
		return monitor.ObservationOf(kdu.Errorf(kdu.InstanceNotFound, "the release was uninstalled"))
	case wroteAll && c.options.GetSkipWait():
		seen := c.assume(kdumgrv1.Condition_CONDITION_PROGRESSING, "the operation did not wait for the objects to be ready")
		seen.DriftKnown = true
		return seen
	case wroteAll && reported.GetCondition() != kdumgrv1.Condition_CONDITION_DEGRADED && !reported.GetDrifted():
		seen := c.assume(kdumgrv1.Condition_CONDITION_HEALTHY, "")
		seen.DriftKnown = true
		return seen
	case c.needsRecovery() || c.run.Abandoned() || kdu.Is(verbErr, kdu.ClusterUnreachable):
		return c.assume(kdumgrv1.Condition_CONDITION_UNKNOWN, fmt.Sprintf("operation %s ended without seeing the release", c.run.ID()))
	}
	seen := c.check(ctx)
	if seen.Revision == 0 && seen.Condition == kdumgrv1.Condition_CONDITION_UNKNOWN {
		// The check has failed, but the operation knows which revision it has left.
		left := c.assume(seen.Condition, seen.Message)
		seen.Revision, seen.ChartVersion = left.Revision, left.ChartVersion
	}
	return seen
}

func (c *change) check(ctx context.Context) connector.Observation {
	ctx, cancel := context.WithTimeout(ctx, finalCheckTimeout)
	defer cancel()
	defer c.run.AwaitCluster()()
	cluster, err := c.service.connector.Cluster(ctx, c.target.Cluster, c.credentials)
	if err != nil {
		return monitor.ObservationOf(err)
	}
	record := &recordv1.Instance{
		Instance: instanceWithoutRevision(c.target, kdumgrv1.InstanceState_INSTANCE_STATE_UNSPECIFIED),
		Reported: c.instanceRecord.GetReported(), SensitiveKeys: c.release.SensitiveKeys(),
	}
	seen, err := monitor.Check(ctx, cluster, record)
	if err != nil {
		return monitor.ObservationOf(kdu.FromContextError(ctx, err, "checking the release"))
	}
	return seen
}

// saveObservation stores an observation, and nothing else, in the record of an instance that has one.
func (c *change) saveObservation(ctx context.Context, seen connector.Observation) error {
	return c.service.store.UpdateInstance(ctx, c.target, func(record *recordv1.Instance) ([]*recordv1.Event, bool) {
		if record.GetInstance() == nil {
			return nil, false
		}
		return c.service.monitor.Apply(record, seen, c.run.Record.GetOperation()), true
	})
}

// refresh stores what a Status has found out about a recorded instance, and returns the result. It returns nil if the Status says
// nothing about the instance.
func (s *Service) refresh(ctx context.Context, found located, seen *connector.Observation, statusErr error) *kdumgrv1.Observed {
	if statusErr != nil {
		seen = new(monitor.ObservationOf(statusErr))
	}
	if seen == nil || ctx.Err() != nil {
		return nil
	}
	// What a caller's own credentials cannot see, the cluster's may.
	if seen.Condition == kdumgrv1.Condition_CONDITION_UNKNOWN && found.credentials != kdu.ClusterCredentials {
		return nil
	}
	return s.monitor.Refresh(ctx, found.record, *seen)
}
