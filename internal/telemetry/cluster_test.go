package telemetry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	reachableMetric = "kdumgr_cluster_reachable"
	expiryMetric    = "kdumgr_cluster_credentials_expiry_timestamp_seconds"
)

// scrape returns the values of a gauge or counter by the value of its first label.
func scrape(t *testing.T, metrics *Metrics, name string) map[string]float64 {
	t.Helper()
	families, err := metrics.Registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			values[series.GetLabel()[0].GetValue()] = series.GetGauge().GetValue() + series.GetCounter().GetValue()
		}
	}
	return values
}

func metricsFor(cluster *kdumgrv1.Cluster) *Metrics {
	return NewMetrics(func(context.Context) ([]*recordv1.Cluster, error) {
		return []*recordv1.Cluster{{Cluster: cluster}}, nil
	})
}

func TestClusterMetricsShowTheLatestRequestOrRegistration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &kdumgrv1.Cluster{
			Id: "edge", UpdateTime: timestamppb.Now(), CredentialsExpireTime: &timestamppb.Timestamp{Seconds: 1000},
		}
		metrics := metricsFor(cluster)
		requireMetrics := func(reachable, expiry float64) {
			t.Helper()
			require.Equal(t, map[string]float64{"edge": reachable}, scrape(t, metrics, reachableMetric))
			require.Equal(t, map[string]float64{"edge": expiry}, scrape(t, metrics, expiryMetric))
		}
		requireMetrics(1, 1000)

		time.Sleep(time.Second)
		metrics.Clusters.Contacted("edge", false, time.Unix(2000, 0))
		metrics.Clusters.Contacted("unregistered", true, time.Unix(3000, 0))
		requireMetrics(0, 2000)

		time.Sleep(time.Second)
		cluster.UpdateTime = timestamppb.Now()
		requireMetrics(1, 1000)
	})
}

func TestCredentialsWithoutAnExpiryHaveNoSeries(t *testing.T) {
	metrics := metricsFor(&kdumgrv1.Cluster{Id: "edge"})
	require.Empty(t, scrape(t, metrics, expiryMetric))
	metrics.Clusters.Contacted("edge", true, time.Time{})
	require.Empty(t, scrape(t, metrics, expiryMetric))
}

func TestOtherMetricsAreServedWhileTheStoreHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		metrics := NewMetrics(func(ctx context.Context) ([]*recordv1.Cluster, error) {
			<-ctx.Done()
			return nil, errors.New("no answer")
		})
		require.Empty(t, scrape(t, metrics, reachableMetric))
		require.Equal(t, map[string]float64{"handed_over": 0, "lease_lapsed": 0}, scrape(t, metrics, "kdumgr_takeovers_total"))
	})
}
