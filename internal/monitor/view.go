package monitor

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// expiryIntervals is the age, in intervals, at which a check no longer counts.
const expiryIntervals = 3

// View is the last checks of some clusters, as of one moment. An instance's record has what was seen at its last change. Whether
// that still holds depends on its cluster's last round, so that a quiet round, or a dead cluster, costs one write.
type View struct {
	checks   store.Checks
	interval time.Duration
	now      time.Time
}

// ViewOf returns the view of the given clusters.
func (m *Monitor) ViewOf(ctx context.Context, ids ...kdu.ClusterID) (View, error) {
	checks, err := m.store.ChecksOf(ctx, ids...)
	return View{checks: checks, interval: m.settings.Interval, now: time.Now()}, err
}

// ViewOfAll returns the view of every cluster.
func (m *Monitor) ViewOfAll(ctx context.Context) (View, error) {
	checks, err := m.store.AllChecks(ctx)
	return View{checks: checks, interval: m.settings.Interval, now: time.Now()}, err
}

// Connection returns a cluster's connection, or nil if the cluster has not been probed.
func (v View) Connection(id kdu.ClusterID) *kdumgrv1.Connection { return v.checks[id].GetConnection() }

// Observed returns what is known now of a recorded instance. It returns nil for one that was uninstalled.
func (v View) Observed(instance *kdumgrv1.Instance) *kdumgrv1.Observed {
	check, observed := v.checks[kdu.ClusterID(instance.GetClusterId())], proto.CloneOf(instance.GetObserved())
	if observed == nil && instance.GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED {
		return nil
	}
	if observed == nil {
		observed = unchecked(instance)
	} else if check.GetRoundTime().AsTime().After(observed.GetCheckTime().AsTime()) {
		observed.CheckTime = check.GetRoundTime()
	}
	checkTime, connection := observed.GetCheckTime().AsTime(), check.GetConnection()
	switch {
	case IsDown(connection) && !checkTime.After(connection.GetCheckTime().AsTime()):
		observed.Condition, observed.Message = unknown, connection.GetMessage()
	case observed.GetCheckTime() == nil:
		observed.Condition, observed.Message = unknown, "the instance has not been checked yet"
	case v.hasExpired(checkTime) && check == nil:
		observed.Condition, observed.Message = unknown, "the cluster is not monitored, or has not been checked yet"
	case v.hasExpired(checkTime):
		observed.Condition, observed.Message = unknown, "the last check is more than three monitoring intervals old"
	}
	return observed
}

func (v View) hasExpired(checkTime time.Time) bool {
	return v.interval > 0 && v.now.Sub(checkTime) > expiryIntervals*v.interval
}

// mayMakeUnknown reports whether a cluster's instances may be unknown although their records say something else, or nothing.
func (v View) mayMakeUnknown(id kdu.ClusterID) bool {
	check := v.checks[id]
	return IsDown(check.GetConnection()) || check.GetRoundTime() == nil || v.hasExpired(check.GetRoundTime().AsTime())
}
