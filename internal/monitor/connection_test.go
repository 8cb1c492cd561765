package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestOnlineOnlyEverFollowsOffline(t *testing.T) {
	check, at := &recordv1.ClusterCheck{Connection: &kdumgrv1.Connection{}}, time.Now().Add(-time.Hour)
	var types []string
	for _, state := range []kdumgrv1.ConnectionState{online, online, offline, unauthorized, offline, online, unauthorized, online} {
		at = at.Add(time.Minute)
		for _, event := range applyProbe(check, probeResult{at: at, state: state}) {
			types = append(types, event.GetEvent().GetType())
		}
		require.Equal(t, state == online, check.GetConnection().GetLastSeenTime().AsTime().Equal(at))
	}
	require.Equal(t, []string{"cluster.offline", "cluster.online", "cluster.offline", "cluster.online"}, types)

	require.Empty(t, applyProbe(check, probeResult{at: at.Add(-time.Second), state: offline}), "the probe began before the last one")
	require.Equal(t, online, check.GetConnection().GetState())
}

func TestInstanceIsUnknownWhileItsClusterIsDownOrItsCheckIsOld(t *testing.T) {
	now := time.Now()
	ago := func(minutes time.Duration) *timestamppb.Timestamp {
		return timestamppb.New(now.Add(-minutes * time.Minute))
	}
	down := &kdumgrv1.Connection{State: offline, CheckTime: ago(1)}
	for name, c := range map[string]struct {
		seen     *timestamppb.Timestamp
		check    *recordv1.ClusterCheck
		interval time.Duration
		want     kdumgrv1.Condition
	}{
		"a round has confirmed it":      {ago(60), &recordv1.ClusterCheck{RoundTime: ago(2)}, time.Minute, healthy},
		"the round is old":              {ago(60), &recordv1.ClusterCheck{RoundTime: ago(4)}, time.Minute, unknown},
		"there is no interval":          {ago(60), nil, 0, healthy},
		"the cluster is down":           {ago(2), &recordv1.ClusterCheck{RoundTime: ago(2), Connection: down}, time.Minute, unknown},
		"a Status has reached it since": {ago(0), &recordv1.ClusterCheck{Connection: down}, time.Minute, healthy},
	} {
		view := View{checks: store.Checks{"edge1": c.check}, interval: c.interval, now: now}
		observed := view.Observed(&kdumgrv1.Instance{ClusterId: "edge1", Observed: &kdumgrv1.Observed{Condition: healthy, ChartVersion: "2", CheckTime: c.seen}})
		assert.Equal(t, c.want, observed.GetCondition(), name)
		assert.Equal(t, "2", observed.GetChartVersion(), name)
		assert.True(t, c.want == healthy || view.mayMakeUnknown("edge1"), name)
	}
}
