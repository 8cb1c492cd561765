package rollout_test

import (
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// This file has the simulation's clusters, and what operations and health checks do on them.

const (
	deploy    = recordv1.SiteChangeKind_SITE_CHANGE_KIND_DEPLOY
	runTests  = recordv1.SiteChangeKind_SITE_CHANGE_KIND_TEST
	heal      = recordv1.SiteChangeKind_SITE_CHANGE_KIND_HEAL
	uninstall = recordv1.SiteChangeKind_SITE_CHANGE_KIND_UNINSTALL

	healthy  = kdumgrv1.Condition_CONDITION_HEALTHY
	degraded = kdumgrv1.Condition_CONDITION_DEGRADED
	missing  = kdumgrv1.Condition_CONDITION_MISSING
	offline  = kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE
)

// cluster is a cluster as it really is.
type cluster struct {
	id                           kdu.ClusterID
	labels                       labels
	registered, online, degraded bool
	release                      release
	restarts                     []time.Time
	// connection and observed are what the monitor last saw.
	connection *kdumgrv1.Connection
	observed   *kdumgrv1.Observed
}

// setLabel removes the label if value is empty.
func (c *cluster) setLabel(key, value string) {
	c.labels = maps.Clone(c.labels)
	c.labels[key] = value
	if value == "" {
		delete(c.labels, key)
	}
}

func (c *cluster) probe(now time.Time) {
	if c.online {
		c.connection = &kdumgrv1.Connection{State: kdumgrv1.ConnectionState_CONNECTION_STATE_ONLINE, LastSeenTime: timestamppb.New(now)}
	} else {
		c.connection = &kdumgrv1.Connection{State: offline, LastSeenTime: c.connection.GetLastSeenTime()}
	}
}

func (c *cluster) check(now time.Time) *rollout.Check {
	check := &rollout.Check{Time: now, Reachable: true, Condition: healthy, Restarts: int32(len(c.restarts))}
	switch {
	case !c.online:
		return &rollout.Check{Time: now}
	case c.release == release{}:
		check.Condition = missing
	case c.degraded:
		check.Condition = degraded
	}
	return check
}

// operation is the work on one change. Its outcome has no Result while it runs.
type operation struct {
	change  *recordv1.SiteChange
	ends    time.Time
	outcome rollout.Outcome
	// refused means that the store has no record of the operation, so that the next server tries to start it again.
	refused bool
}

func (h *history) startOperation(change *recordv1.SiteChange) *operation {
	c, op := h.cluster(change.GetClusterId()), &operation{change: change}
	h.checker.operationStarts(change)
	switch {
	case h.now.Sub(change.GetTime().AsTime()) > time.Minute, !c.registered, h.hasFault(5):
		op.refused, op.outcome.Result = true, rollout.NotStarted
	case !c.online:
		op.refused, op.outcome.Result = true, rollout.Offline
	default:
		op.ends = h.now.Add(pick(h.random, time.Second, time.Second, 20*time.Second, 3*time.Minute))
	}
	return op
}

func (h *history) endOperation(change *recordv1.SiteChange) rollout.Outcome {
	c := h.cluster(change.GetClusterId())
	if h.hasFault(3) {
		c.online = false
		h.log("%s goes offline", c.id)
	}
	switch kind := change.GetKind(); {
	case kind == deploy:
		return h.endDeployment(c, change)
	case !c.online:
		if kind == uninstall {
			c.release = pick(h.random, c.release, release{})
		}
		return rollout.Outcome{Result: rollout.Dropped, Wrote: true}
	case h.hasFault(5), kind == runTests && c.release.flaw == failsTests:
		return rollout.Outcome{Result: rollout.Failed, Wrote: true}
	case kind == uninstall:
		c.release = release{}
	case kind == heal:
		c.observed = nil
	}
	return rollout.Outcome{Result: rollout.Succeeded, Wrote: true}
}

func (h *history) endDeployment(c *cluster, change *recordv1.SiteChange) rollout.Outcome {
	inputs := change.GetInputs()
	target := release{content: h.checker.revision(change.GetRevision()).content, hasOverride: len(inputs.GetOverrides()) > 0}
	if len(inputs.GetLabelValues()) > 0 {
		target.n3 = inputs.GetLabelValues()[0]
	}
	changed := target != c.release
	switch {
	case !c.online, changed && target.flaw == cutsOff && h.faultFactor > 0:
		c.online, c.release = false, pick(h.random, c.release, target)
		return rollout.Outcome{Result: rollout.Dropped, Wrote: true, Changed: changed}
	case h.hasFault(2):
		return rollout.Outcome{Result: rollout.Failed}
	case target.flaw == neverReady || h.hasFault(2):
		return rollout.Outcome{Result: rollout.Failed, Wrote: true, Changed: changed}
	}
	c.release, c.degraded = target, false
	return rollout.Outcome{Result: rollout.Succeeded, Wrote: changed, Changed: changed}
}
