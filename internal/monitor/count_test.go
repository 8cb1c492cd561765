package monitor

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestCountsFollowTheAgeOfTheChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records, err := store.OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
		require.NoError(t, err)
		defer func() { require.NoError(t, records.Close()) }()
		m := New(Settings{Interval: time.Minute}, records, nil, nil, nil)
		register := func(id string, needsCredentials bool) *recordv1.Cluster {
			record := &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: id, CreateTime: timestamppb.Now(), NeedsCredentials: needsCredentials}}
			require.NoError(t, records.CreateCluster(t.Context(), record))
			return record
		}
		observe := func(cluster kdu.ClusterID) {
			require.NoError(t, records.PutInstance(t.Context(), &recordv1.Instance{Instance: &kdumgrv1.Instance{
				ClusterId: string(cluster), Namespace: "core", Name: "amf", Observed: &kdumgrv1.Observed{Condition: healthy, CheckTime: timestamppb.Now()},
			}}))
		}
		requireCount := func(healthyCount int, age time.Duration) telemetry.MonitorTotals {
			t.Helper()
			totals, err := m.Count(t.Context())
			require.NoError(t, err)
			require.Equal(t, []int{healthyCount, 3 - healthyCount}, []int{totals.Instances[healthy], totals.Instances[unknown]})
			require.Equal(t, age, totals.OldestCheckAge)
			return totals
		}
		living, dead := register("living", false), register("dead", false)
		register("unmonitored", true)
		for _, id := range []kdu.ClusterID{"living", "dead", "unmonitored"} {
			observe(id)
		}
		time.Sleep(time.Hour)
		requireCount(0, time.Hour)

		require.NoError(t, m.saveProbe(t.Context(), dead, probeResult{at: time.Now(), state: offline}, nil))
		time.Sleep(time.Second)
		require.NoError(t, m.saveProbe(t.Context(), living, probeResult{at: time.Now(), state: online}, timestamppb.Now()))
		require.Equal(t, map[kdumgrv1.ConnectionState]int{online: 1, offline: 1, kdumgrv1.ConnectionState_CONNECTION_STATE_UNSPECIFIED: 1},
			requireCount(1, time.Second).Clusters)

		// Monitoring has stopped. A Status refreshes its instance, but does not hide that.
		time.Sleep(time.Hour)
		observe("unmonitored")
		observe("living")
		requireCount(2, time.Hour+time.Second)
	})
}
